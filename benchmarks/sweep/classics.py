"""Well-known image models from torchvision and timm, at their full depth."""

from typing import Any

from benchmarks.sweep.architectures import Architecture, ImageModel

NO_BACKBONE = {"weights_backbone": None}


def torchvision(name: str, *size: int, **options: Any) -> ImageModel:
    return ImageModel("torchvision", name, size or (64, 64), options)


def timm(name: str, *size: int, **options: Any) -> ImageModel:
    return ImageModel("timm", name, size or (64, 64), options)


_MODELS = [
    torchvision("resnet18"),
    torchvision("squeezenet1_1", 70, 90),
    torchvision("googlenet", aux_logits=False, init_weights=False, transform_input=True),
    torchvision("inception_v3", 107, 107, aux_logits=False, init_weights=False),
    torchvision("densenet121"),
    torchvision("mobilenet_v2", width_mult=0.5),
    torchvision("mobilenet_v3_small"),
    torchvision("mnasnet0_5"),
    torchvision("shufflenet_v2_x0_5"),
    torchvision("efficientnet_b0"),
    torchvision("regnet_y_400mf"),
    torchvision("convnext_tiny"),
    torchvision("swin_t"),
    torchvision("deeplabv3_mobilenet_v3_large", **NO_BACKBONE),
    torchvision("lraspp_mobilenet_v3_large", 72, 56, **NO_BACKBONE),
    torchvision("r2plus1d_18", 4, 32, 32),
    timm("tf_efficientnet_lite0", 65, 72),
    timm("mixnet_s"),
    timm("ghostnetv2_100"),
    timm("rexnet_100"),
    timm("repvgg_a0"),
    timm("resnest14d"),
    timm("skresnet18"),
    timm("ecaresnet26t"),
    timm("resnetblur18"),
    timm("nf_regnet_b0"),
    timm("dla46_c"),
    timm("dpn48b"),
    timm("hrnet_w18_small"),
    timm("ese_vovnet19b_dw"),
    timm("convnextv2_atto"),
    timm("poolformer_s12"),
    timm("vit_tiny_patch16_224", img_size=64),
    timm("pvt_v2_b0"),
    timm("levit_128s", img_size=64),
    timm("mobilevit_xxs"),
    timm("xcit_nano_12_p16_224", img_size=64),
    timm("edgenext_xx_small"),
    timm("efficientvit_b0"),
    timm("coatnet_nano_rw_224", img_size=64),
    timm("gmlp_ti16_224", img_size=64),
]


def architectures() -> dict[str, Architecture]:
    return {model.name: model for model in _MODELS}
