"""One small member of each family, with random weights under which every layer matters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn import functional

WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)
NO_BACKBONE = {"weights_backbone": None}


@dataclass(frozen=True)
class Architecture:
    library: str
    size: Sequence[int] = (64, 64)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> list[int]:
        return [1, 3, *self.size]


def torchvision(*size: int, **options: Any) -> Architecture:
    return Architecture("torchvision", size or (64, 64), options)


def timm(*size: int, **options: Any) -> Architecture:
    return Architecture("timm", size or (64, 64), options)


ARCHITECTURES = {
    "resnet18": torchvision(),
    "squeezenet1_1": torchvision(70, 90),
    "googlenet": torchvision(aux_logits=False, init_weights=False, transform_input=True),
    "inception_v3": torchvision(107, 107, aux_logits=False, init_weights=False),
    "densenet121": torchvision(),
    "mobilenet_v2": torchvision(width_mult=0.5),
    "mobilenet_v3_small": torchvision(),
    "mnasnet0_5": torchvision(),
    "shufflenet_v2_x0_5": torchvision(),
    "efficientnet_b0": torchvision(),
    "regnet_y_400mf": torchvision(),
    "convnext_tiny": torchvision(),
    "swin_t": torchvision(),
    "deeplabv3_mobilenet_v3_large": torchvision(**NO_BACKBONE),
    "lraspp_mobilenet_v3_large": torchvision(72, 56, **NO_BACKBONE),
    "r2plus1d_18": torchvision(4, 32, 32),
    "tf_efficientnet_lite0": timm(65, 72),
    "mixnet_s": timm(),
    "ghostnetv2_100": timm(),
    "rexnet_100": timm(),
    "repvgg_a0": timm(),
    "resnest14d": timm(),
    "skresnet18": timm(),
    "ecaresnet26t": timm(),
    "resnetblur18": timm(),
    "nf_regnet_b0": timm(),
    "dla46_c": timm(),
    "dpn48b": timm(),
    "hrnet_w18_small": timm(),
    "ese_vovnet19b_dw": timm(),
    "convnextv2_atto": timm(),
    "poolformer_s12": timm(),
    "vit_tiny_patch16_224": timm(img_size=64),
    "pvt_v2_b0": timm(),
    "levit_128s": timm(img_size=64),
    "mobilevit_xxs": timm(),
    "xcit_nano_12_p16_224": timm(img_size=64),
    "edgenext_xx_small": timm(),
    "efficientvit_b0": timm(),
    "coatnet_nano_rw_224": timm(img_size=64),
    "gmlp_ti16_224": timm(img_size=64),
}


def create(name: str) -> nn.Module:
    """The model in evaluation mode, the same every time."""
    architecture = ARCHITECTURES[name]
    torch.manual_seed(0)
    if architecture.library == "timm":
        from timm import create_model

        module = create_model(name, **architecture.options)
    else:
        from torchvision.models import get_model

        module = get_model(name, weights=None, **architecture.options)
    enliven(module.eval(), torch.cat([picture(architecture.shape, 100 + i) for i in range(4)]))
    return module


def picture(shape: Sequence[int], seed: int) -> torch.Tensor:
    """Noise with a tint and blobs. Pooling would make all inputs of white noise look alike."""
    generator = torch.Generator().manual_seed(seed)
    layers = [
        functional.interpolate(torch.randn(*shape[:2], *size, generator=generator), shape[2:])
        for size in ([1] * len(shape[2:]), [4] * len(shape[2:]), shape[2:])
    ]
    return torch.stack(layers).sum(0) / 3**0.5


@torch.no_grad()
def enliven(module: nn.Module, batch: torch.Tensor) -> None:
    """Undo what hides faults in a fresh model.

    Residual branches start scaled to zero, biases are zero, normalization is the identity, and the
    signal fades with depth until the output no longer depends on the input.
    """
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.uniform_(-0.2, 0.2)
        elif parameter.min() == parameter.max():
            parameter.uniform_(0.4, 1.0)
    hooks = []
    for layer in module.modules():
        if isinstance(layer, WEIGHTED):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
            hooks.append(layer.register_forward_hook(_scale_to_unit_output))
        elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
            hooks.append(layer.register_forward_pre_hook(_fit_statistics))
    module(batch)
    for hook in hooks:
        hook.remove()
    module.train().eval()  # Some attention layers cache their biases until the mode changes.


def _scale_to_unit_output(layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    layer.weight /= output.std().clamp(0.25, 4)
    return layer.forward(*inputs)


def _fit_statistics(layer: Any, inputs: Any) -> None:
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1)
    # A channel that a few samples leave flat must not be amplified until rounding errors rule.
    variance = variance + 0.2 * variance.mean()
    layer.running_mean.copy_(mean + 0.3 * variance.sqrt() * torch.randn_like(mean))
    layer.running_var.copy_(variance * torch.empty_like(mean).uniform_(0.7, 1.4))
