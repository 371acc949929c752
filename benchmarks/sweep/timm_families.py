"""One small member of each module that timm lists, without its repeated blocks."""

from dataclasses import replace
from typing import Any

from benchmarks.sweep.architectures import Architecture, ImageModel


def member(name: str, side: int = 64, **options: Any) -> ImageModel:
    options = {"num_classes": 40, **options}
    return ImageModel("timm", name, (side, side), options, keeps_repeats=False)


def sized(name: str, side: int = 64, **options: Any) -> ImageModel:
    """A member whose constructor needs the size of the input."""
    return member(name, side, img_size=side, **options)


def whole(name: str, side: int = 64, **options: Any) -> ImageModel:
    """A member that keeps its repeated blocks, as one that concatenates their results must."""
    return replace(member(name, side, **options), keeps_repeats=True)


NARROW = {"embed_dim": 64, "depth": 2, "num_heads": 2}
WIDTHS = (32, 64, 96, 128)

MEMBERS = {
    "beit": sized("beit_base_patch16_224", **NARROW),
    "byoanet": sized("lamhalobotnet50ts_256", 128),
    "byobnet": member("bat_resnext26ts", 256),
    "cait": sized("cait_xxs24_224", **NARROW),
    "coat": sized("coat_tiny", embed_dims=[32] * 4, parallel_depth=1),
    "convit": sized("convit_tiny", depth=3, local_up_to_layer=2),
    "convmixer": member("convmixer_768_32"),
    "convnext": member("convnext_zepto_rms"),
    "cpubone": member("cpubone_nano"),
    "crossvit": member("crossvit_9_240", embed_dim=[32, 64], depth=[[1, 1, 0]] * 2),
    "csatv2": member("csatv2_21m", 256),
    "cspnet": member("cs3darknet_focus_s"),
    "cspnext": member("cspnext_tiny"),
    "davit": member("davit_tiny", embed_dims=WIDTHS, num_heads=(1, 2, 3, 4)),
    "deepseek_vit": member("deepseek_vit_412m", 84, **NARROW),
    "deit": sized("deit_tiny_distilled_patch16_224", **NARROW),
    "densenet": member("densenetblur121d", block_config=(2, 2, 2, 2)),
    "dla": member("dla46x_c"),
    "dpn": member("dpn48b", k_sec=(2, 2, 2, 2)),
    "edgenext": member("edgenext_xx_small"),
    "efficientformer": member("efficientformer_l1", 224, embed_dims=WIDTHS),
    "efficientformer_v2": sized("efficientformerv2_s0"),
    "efficientnet": member("test_efficientnet_evos"),
    "efficientvim": member("efficientvim_m1", 128),
    "efficientvit_mit": member("efficientvit_b0"),
    "efficientvit_msra": sized("efficientvit_m0", 128),
    "emo": member("emo2_1m"),
    "eva": sized("eva02_tiny_patch14_224", 56, **NARROW),
    "fasternet": member("fasternet_t0"),
    "fastvit": member("fastvit_sa12", embed_dims=(32, 64, 128, 256)),
    "focalnet": member("focalnet_tiny_srf"),
    "gcvit": whole("gcvit_xxtiny", 224, embed_dim=16),
    "gemma4_vit": member("gemma4_vit_167m", 96, **NARROW),
    "ghostnet": member("ghostnet_050"),
    "hardcorenas": member("hardcorenas_a"),
    "hgnet": whole("hgnetv2_b0"),
    "hiera": member("hiera_tiny_224", img_size=(64, 64), embed_dim=16),
    "hieradet_sam2": member("sam2_hiera_tiny", embed_dim=16),
    "hrnet": member("hrnet_w18_small"),
    "iformer": member("iformer_t"),
    "inception_next": member("inception_next_atto"),
    "inception_resnet_v2": member("inception_resnet_v2", 107),
    "inception_v3": member("inception_v3", 107),
    "inception_v4": member("inception_v4", 107),
    "lcnetv2": member("lcnetv2_small"),
    "levit": sized("levit_conv_128s", 128),
    "lowformer": member("lowformer_b0"),
    "mambaout": member("test_mambaout"),
    "maxxvit": sized("maxvit_rmlp_pico_rw_256"),
    "metaformer": member("caformer_s18"),
    "mlp_mixer": sized("mixer_s16_224"),
    "mobilenetv3": member("mobilenetv4_hybrid_medium_075"),
    "mobilenetv5": member("mobilenetv5_base", 128, channel_multiplier=0.125),
    "mobilevit": member("mobilevitv2_050"),
    "mvitv2": member("mvitv2_tiny", img_size=(64, 64)),
    "naflexvit": member("naflexvit_base_patch16_map", **NARROW),
    "nasnet": member("nasnetalarge", stem_size=16, num_features=192),
    "nest": sized("nest_tiny"),
    "nextvit": member("nextvit_small", depths=(1, 2, 5, 2)),
    "nfnet": member("test_nfnet"),
    "pit": sized("pit_ti_distilled_224"),
    "pnasnet": member("pnasnet5large"),
    "pvt_v2": member("pvt_v2_b2_li", embed_dims=(16, 32, 80, 128)),
    "qwen3_vit": member("qwen3_vit_88m", **NARROW),
    "rdnet": member("rdnet_tiny", growth_rates=[16] * 7, num_blocks_list=[2] * 7),
    "regnet": member("regnety_002"),
    "repghost": member("repghostnet_050"),
    "repvit": member("repvit_m0_9"),
    "res2net": member("res2net50_26w_4s", layers=[2, 1, 1, 1], channels=(32, 32, 64, 64)),
    "resnest": member("resnest14d", channels=(16, 32, 32, 64)),
    "resnet": member("test_resnet"),
    "resnetv2": member("resnetv2_50x1_bit", channels=(128, 128, 256, 256)),
    "rexnet": member("rexnet_100"),
    "selecsls": member("selecsls42"),
    "senet": member("legacy_seresnet18"),
    "sequencer": member("sequencer2d_s", 56, embed_dims=[32] * 4, hidden_sizes=[8] * 4),
    "shvit": member("shvit_s1", 128),
    "sknet": member("skresnet18", channels=WIDTHS),
    "starnet": member("starnet_s050"),
    "swiftformer": member("swiftformer_xs"),
    "swin_transformer": sized("swin_tiny_patch4_window7_224", embed_dim=24),
    "swin_transformer_v2": sized("swinv2_tiny_window8_256", embed_dim=24),
    "swin_transformer_v2_cr": sized("swinv2_cr_tiny_224", embed_dim=24),
    "tiny_vit": member("tiny_vit_5m_224"),
    "tinynext": member("tinynext_t"),
    "tnt": sized("tnt_s_patch16_224", embed_dim=48, depth=2, qkv_bias=True),
    "tresnet": member("tresnet_m", width_factor=0.25),
    "twins": member("twins_svt_small", embed_dims=[16, 32, 64, 128]),
    "vgg": member("vgg11_bn", mlp_ratio=0.03125),
    "visformer": sized("visformer_tiny", embed_dim=96),
    "vision_transformer": sized("test_vit3"),
    "vision_transformer_hybrid": sized("vit_tiny_r_s16_p8_224", **NARROW),
    "vision_transformer_relpos": sized("test_vit_relpos"),
    "vision_transformer_sam": sized("samvit_base_patch16", global_attn_indexes=[1], **NARROW),
    "vitamin": sized("vitamin_small_224", depth=2),
    "volo": sized("volo_d1_224"),
    "vovnet": whole("ese_vovnet19b_slim_dw"),
    "xception": member("legacy_xception", 71),
    "xception_aligned": member("xception41p"),
    "xcit": sized("xcit_nano_12_p16_224", depth=2),
}


def architectures() -> dict[str, Architecture]:
    """A family that `MEMBERS` lacks is stood for by its first model, at that model's own size."""
    import timm

    def first(family: str) -> ImageModel:
        name = timm.list_models(module=family)[0]
        return member(name, timm.models.get_pretrained_cfg(name).input_size[-1])

    return {f"timm/{name}": MEMBERS.get(name) or first(name) for name in timm.list_modules()}
