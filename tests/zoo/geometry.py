"""Pooling, padding, resizing and slicing: the ops whose edges converters get wrong."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import case, variants

LINE, VOLUME = [1, 3, 11], [1, 2, 5, 7, 6]

for rank, shape in [(1, LINE), (2, [1, 3, 9, 10]), (3, VOLUME)]:
    Max, Avg = getattr(nn, f"MaxPool{rank}d"), getattr(nn, f"AvgPool{rank}d")
    variants(
        f"max_pool{rank}d",
        "pooling",
        lambda Max=Max, rank=rank: [
            Max(2),
            Max(3, 2, 1),
            Max(2, 2, ceil_mode=True),
            Max(3, 2, 1, ceil_mode=True),
            Max(2, 2, 1, ceil_mode=True),  # At odd sizes the last window starts in the padding.
            Max(1, 3, ceil_mode=True),
            Max((3, 2, 4)[:rank], (1, 3, 2)[:rank], (1, 0, 2)[:rank]),
        ],
        shape,
    )
    variants(
        f"avg_pool{rank}d",
        "pooling",
        lambda Avg=Avg, rank=rank: [
            Avg(2),
            Avg(2, 2, ceil_mode=True),
            *(
                Avg(size, 2, 1, ceil_mode=ceil, count_include_pad=include)
                for size, ceil in [(3, False), (3, True), (2, True)]
                for include in (False, True)
            ),
            Avg((3, 2, 4)[:rank], (1, 3, 2)[:rank], (1, 0, 2)[:rank], ceil_mode=True),
        ],
        shape,
    )
    variants(
        f"adaptive_pool{rank}d",
        "pooling",
        lambda rank=rank: [
            getattr(nn, f"Adaptive{how}Pool{rank}d")(size)
            for how in ("Avg", "Max")
            for size in (1, (4, 5, 3)[:rank], (3, 2, 2)[:rank], (13, None, 1)[:rank])
        ],
        shape,
    )
    variants(
        f"pad{rank}d",
        "padding",
        lambda rank=rank: [
            getattr(nn, f"ConstantPad{rank}d")((1, 2, 0, 3, 2, 0)[: 2 * rank], -1.5),
            *(
                getattr(nn, f"{mode}Pad{rank}d")((2, 1, 0, 3, 1, 2)[: 2 * rank])
                for mode in ("Zero", "Reflection", "Replication")
            ),
        ],
        shape,
    )

variants(
    "max_pool_dilated",
    "pooling",
    lambda: [nn.MaxPool2d(2, 1, dilation=2), nn.MaxPool2d(3, 2, 1, (2, 1), ceil_mode=True)],
)
variants(
    "avg_pool_divisor",
    "pooling",
    lambda: [
        nn.AvgPool2d(2, divisor_override=3),
        nn.AvgPool2d((3, 4), 2, 1, ceil_mode=True, divisor_override=5),
    ],
)
variants("lp_pool", "pooling", lambda: [nn.LPPool2d(2, 2), nn.LPPool2d(2, 3, 2, ceil_mode=True)])


@case("max_pool_indices", "pooling")
def _(x):
    return F.max_pool2d(x, 3, 2, 1, return_indices=True)


@case("pad_circular", "padding")
def _(x):
    return (
        F.pad(x, (2, 1, 0, 3), "circular"),
        F.pad(x[:, :, 0], (1, 3), "circular"),
        F.pad(x[:, None], (1, 0, 2, 1, 1, 1), "circular"),
    )


@case("pad_negative", "padding")
def _(x):
    return (
        F.pad(x, (-1, 2, 1, -2), value=0.5),
        F.pad(x, (-2, -1)),
        F.pad(x, (-1, 2, 2, -1), "reflect"),
        F.pad(x, (2, -3, -1, 1), "replicate"),
    )


@case("pad_channels", "padding")
def _(x):
    return F.pad(x, (0, 0, 0, 0, 1, 2)), F.pad(x, (1, 0, 0, 2, 2, 0), value=2.0)


variants(
    "pad_then_window",
    "padding",
    lambda: [
        nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 4, 3, 2)),
        nn.Sequential(nn.ConstantPad2d(1, 0.7), nn.Conv2d(3, 4, 3, padding=1)),
        nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2)),
        nn.Sequential(nn.ZeroPad2d(1), nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    ],
)
variants(
    "conv_padding_modes",
    "padding",
    lambda: [
        *(
            nn.Conv2d(3, 4, (2, 3), padding=padding, padding_mode=mode)
            for mode in ("reflect", "replicate", "circular")
            for padding in ((2, 1), "same")
        ),
        nn.Conv2d(3, 4, (4, 2), padding="same", dilation=(1, 3)),
        nn.Conv2d(3, 4, 3, padding="valid"),
    ],
)


def resized(x, mode, **settings):
    """Whole, fractional and mixed factors, and sizes, both up and down."""
    rank = x.dim() - 2
    return (
        *(
            F.interpolate(x, scale_factor=factor, mode=mode, **settings)
            for factor in (2.0, 1.7, 0.6, (0.5, 2.5, 1.0)[:rank])
        ),
        *(
            F.interpolate(x, size=size[:rank], mode=mode, **settings)
            for size in ((14, 17, 9), (4, 5, 3), (1, 13, 6))
        ),
        F.interpolate(x, scale_factor=1.7, mode=mode, recompute_scale_factor=True, **settings),
    )


for name, mode, shape in [
    ("nearest1d", "nearest", LINE),
    ("nearest2d", "nearest", [1, 3, 9, 11]),
    ("nearest3d", "nearest", VOLUME),
    ("nearest_exact", "nearest-exact", [1, 3, 9, 11]),
    ("area", "area", [1, 3, 9, 11]),
]:
    case(f"resize_{name}", "resize", shape)(lambda x, mode=mode: resized(x, mode))

for mode, shape in [
    ("linear", LINE),
    ("bilinear", [1, 3, 9, 11]),
    ("bicubic", [1, 3, 9, 11]),
    ("trilinear", VOLUME),
]:
    case(f"resize_{mode}", "resize", shape)(
        lambda x, mode=mode: resized(x, mode) + resized(x, mode, align_corners=True)
    )


@case("resize_antialias", "resize")
def _(x):
    return resized(x, "bilinear", antialias=True) + resized(x, "bicubic", antialias=True)


@case("pixel_shuffle", "resize", [1, 12, 4, 6])
def _(x):
    return F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 3)


@case("slice_bounds", "slicing")
def _(x):
    return (
        x[:, 1:],
        x[:, :, -4:-1, 2:100],
        x[..., -100:-3],
        x[:, 1],
        x[..., -1],
        x[:, None, :2, 3],
        x.narrow(3, -5, 3),
        x[0],
    )


@case("slice_steps", "slicing")
def _(x):
    return x[..., ::2, 1::2], x[:, ::2], x[:, :, 1:-1:3], x[..., -7::4]


@case("split_chunk_unbind", "slicing")
def _(x):
    return (
        *x.chunk(2, 1),
        *x.chunk(4, 2),  # Nine rows make three chunks, not four.
        *x.split(4, -1),
        *x.split([2, 7], 2),
        *x.unbind(1),
        *x.tensor_split(4, 2),
    )


@case("flip_roll", "slicing")
def _(x):
    return x.flip(3), x.flip(1, 2), x.roll(2, 3), x.roll((-1, 13), (1, 2)), x.roll(5)


@case("index_constant", "slicing")
def _(x):
    return x[:, [2, 0, 1]], x[..., [-1, 3, 3]], x.index_select(2, torch.tensor([8, 0, 4]))


@case("index_advanced", "slicing")
def _(x):
    rows, columns = torch.tensor([[0], [-2]]), torch.tensor([1, 5, 10])
    return x[:, :, rows, columns], x[:, torch.tensor([2, 0, 1]), :, columns]


@case("gather", "slicing")
def _(x):
    return x.gather(1, x.argmax(1, keepdim=True)), x.gather(3, x[:, :2, :5].argmin(3, keepdim=True))


@case("rearrange", "slicing")
def _(x):
    return (
        x.permute(0, 2, 3, 1),
        x.transpose(1, 2).reshape(1, -1, 11),
        x.flatten(1),
        x.flatten(2).unflatten(2, (11, 9)),
        x.unsqueeze(2).squeeze(1).movedim(1, -1),
        torch.cat([x, x[:, :1] * 2], 1),
        torch.cat([x[..., :2], x], -1),
        torch.stack([x, -x], 2),
        x.repeat(1, 2, 1, 3),
        x[:, :1].expand(-1, 4, -1, -1),
    )


@case("repeat_interleave", "slicing")
def _(x):
    return x.repeat_interleave(2, 1), x.repeat_interleave(3, -1)
