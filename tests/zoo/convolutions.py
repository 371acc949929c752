"""Convolutions, what is fused around them, and normalization."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import add, case, variants

SHAPES = {1: [1, 4, 11], 2: [1, 4, 9, 10], 3: [1, 4, 5, 7, 6]}


def convolutions(rank):
    Conv, Norm = getattr(nn, f"Conv{rank}d"), getattr(nn, f"BatchNorm{rank}d")
    return [
        Conv(4, 5, 1, bias=False),
        Conv(4, 6, (3, 2, 1)[:rank], (2, 1, 3)[:rank], (1, 2, 0)[:rank]),
        Conv(4, 6, 3, padding=1, dilation=(2, 1, 2)[:rank], groups=2),
        Conv(4, 8, 3, 2, 1, groups=4),
        Conv(4, 3, 2, padding="same"),
        nn.Sequential(Conv(4, 4, 3, padding=1, groups=4, bias=False), Norm(4), nn.ReLU()),
    ]


def transposed(rank):
    Conv, Norm = getattr(nn, f"ConvTranspose{rank}d"), getattr(nn, f"BatchNorm{rank}d")
    return [
        Conv(4, 3, 2, 2, bias=False),
        Conv(4, 5, (3, 2, 4)[:rank], (3, 2, 1)[:rank], (1, 0, 2)[:rank], (2, 1, 0)[:rank]),
        Conv(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
        nn.Sequential(Conv(4, 4, 4, 2, 1, groups=4), Norm(4), nn.ReLU()),
        nn.Sequential(Conv(4, 4, 1, 2, output_padding=1), Norm(4, affine=False)),
    ]


def norms(rank):
    Batch, Instance = getattr(nn, f"BatchNorm{rank}d"), getattr(nn, f"InstanceNorm{rank}d")
    return [
        Batch(4, eps=0.1),
        Batch(4, affine=False),
        Instance(4),
        Instance(4, affine=True, eps=0.1),
        Instance(4, affine=True, track_running_stats=True),
        nn.GroupNorm(2, 4, eps=0.1),
        nn.GroupNorm(1, 4, affine=False),
    ]


for rank, shape in SHAPES.items():
    variants(f"conv{rank}d", "convolution", lambda rank=rank: convolutions(rank), shape)
    variants(f"conv_transpose{rank}d", "convolution", lambda rank=rank: transposed(rank), shape)
    variants(f"norm{rank}d", "normalization", lambda rank=rank: norms(rank), shape)

variants(
    "conv_activations",
    "convolution",
    lambda: [
        nn.Sequential(nn.Conv2d(3, 4, 3), activation)
        for activation in (
            nn.ReLU(inplace=True),
            nn.ReLU6(),
            nn.LeakyReLU(0.2),
            nn.Hardtanh(-0.3, 0.4),
            nn.Sigmoid(),
            nn.Tanh(),
            nn.SiLU(),
            nn.Hardswish(),
            nn.Hardsigmoid(),
            nn.GELU(),
            nn.GELU("tanh"),
            nn.Mish(),
        )
    ],
)


@case("residual_network", "convolution", [1, 3, 16, 16])
class ResidualNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*self.unit(3, 8, 3, 1), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.same = nn.Sequential(*self.unit(8, 8, 3, 1), nn.ReLU(True), *self.unit(8, 8, 3, 1))
        self.down = nn.Sequential(*self.unit(8, 16, 3, 2))
        self.shortcut = nn.Sequential(*self.unit(8, 16, 1, 2))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))

    @staticmethod
    def unit(taken, given, size, stride):
        return nn.Conv2d(taken, given, size, stride, size // 2, bias=False), nn.BatchNorm2d(given)

    def forward(self, x):
        x = self.stem(x)
        x = self.same(x).add_(x).relu_()
        return self.head(torch.relu(self.down(x) + self.shortcut(x)))


@case("residual_hazards", "convolution", [1, 4, 6, 7])
class ResidualHazards(nn.Module):
    """Sums that must not be accumulated in place, or folded as a plain add."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(5))

    def forward(self, x):
        kept = self.convs[0](x) + x
        scaled = torch.add(kept, self.convs[1](kept), alpha=0.5)
        doubled = self.convs[2](scaled)
        return (
            kept,
            (doubled + doubled).relu(),
            kept - self.convs[3](x),
            self.convs[4](x).relu() + x,
        )


@case("conv_computed_weight", "convolution", [1, 3, 8, 9], [2, 3, 3, 3])
def _(x, kernel):
    return F.conv2d(x, kernel, padding=1)


add(
    "batch_norm_after_linear",
    "normalization",
    lambda: nn.Sequential(
        # On three dimensions the norm's channels are not the linear layer's outputs.
        nn.Linear(4, 4),
        nn.BatchNorm1d(4),
        nn.Flatten(),
        nn.Linear(16, 5),
        nn.BatchNorm1d(5),
    ),
    [1, 4, 4],
)
add(
    "batch_norm_batch_statistics",
    "normalization",
    lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, track_running_stats=False)),
    [2, 3, 6, 7],
)
variants(
    "layer_norm",
    "normalization",
    lambda: [
        nn.LayerNorm(11),
        nn.LayerNorm(11, eps=0.1, bias=False),
        nn.LayerNorm((9, 11), elementwise_affine=False),
        nn.LayerNorm((3, 9, 11)),
    ],
)
variants(
    "rms_norm",
    "normalization",
    lambda: [nn.RMSNorm(11), nn.RMSNorm((9, 11), eps=0.1, elementwise_affine=False)],
)
variants(
    "local_response_norm",
    "normalization",
    lambda: [nn.LocalResponseNorm(3, alpha=0.5), nn.LocalResponseNorm(2, 0.8, 0.6, 2.0)],
)


@case("vector_norms", "normalization")
def _(x):
    return (
        F.normalize(x),
        F.normalize(x, p=1, dim=-1),
        F.normalize(x.flatten(1)),
        x.norm(dim=(2, 3)),
        F.cosine_similarity(x, x.flip(3)),
    )
