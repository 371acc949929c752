"""Activations, arithmetic, broadcasting, reductions, and ops with no canonical form."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import IMAGE, case, variants


@case("activations", "activation")
def _(x):
    x = 3 * x
    return (
        *(f(x) for f in (F.relu, F.relu6, F.sigmoid, F.tanh, F.silu, F.hardswish, F.hardsigmoid)),
        *(f(x) for f in (F.gelu, F.mish, F.softplus, F.selu)),
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.3),
        F.elu(x, 0.7),
        F.hardtanh(x, -2, 0.5),
        x.clamp(min=-1),
        x.clamp(max=0.2),
        x.softmax(1),
        x.softmax(-1),
        x.log_softmax(2),
    )


@case("rare_activations", "activation")
def _(x):
    return (
        *(f(x) for f in (F.logsigmoid, F.softsign, F.tanhshrink, F.softshrink, F.hardshrink)),
        F.celu(x, 0.5),
        F.softplus(x, 2, 1),
        F.threshold(x, 0.1, -2),
        F.glu(x[..., :10]),
    )


@case("prelu", "activation")
class Slopes(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.each = nn.PReLU(), nn.PReLU(3)
        nn.init.normal_(self.each.weight)

    def forward(self, x):
        return self.shared(x), self.each(x), self.each(x.mean((2, 3)))


@case("arithmetic", "activation")
def _(x):
    positive = x.abs() + 0.5
    return (
        *(f(x) for f in (torch.neg, torch.exp, torch.sin, torch.cos, torch.erf, torch.square)),
        *(f(positive) for f in (torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal)),
        1 - x,
        2 / positive,
        x**3,
        positive**-0.3,
        2**x,
        torch.sub(x, positive, alpha=3),
        torch.maximum(x, -x / 2),
        torch.minimum(x, positive - 1),
    )


@case("rounding", "activation")
def _(x):
    x = 4 * x
    return (
        *(f(x) for f in (torch.floor, torch.ceil, torch.trunc, torch.sign)),
        (x.floor() / 2).round(),  # Halves go to the even neighbour.
        x % 2,
        x.fmod(2),
        x // 2,
        torch.div(x, -2, rounding_mode="trunc"),
    )


@case("broadcast_inputs", "broadcasting", IMAGE, [1, 3, 1, 1], [1, 1, 9, 1], [1, 11])
def _(x, channels, rows, columns):
    return x * channels, rows - x, channels + rows, x / (columns.abs() + 1), rows * columns


@case("broadcast_constants", "broadcasting", [1, 4, 4, 4])
class BroadcastConstants(nn.Module):
    """Every axis has the same size, so only the right alignment gives the right numbers."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        shapes = [(), (4,), (4, 1), (4, 1, 1), (1, 4, 1, 4), (4, 4)]
        self.constants = nn.ParameterList(torch.randn(shape) for shape in shapes)

    def forward(self, x):
        return tuple(
            result for c in self.constants for result in (self.conv(x) * c, c + self.conv(x))
        )


@case("masks", "broadcasting")
def _(x):
    mask = x > 0.1
    return (
        torch.where(mask, x, x.flip(1)),
        x.masked_fill(x[:, :1] < 0, -2.0),
        x * (mask & ~(x >= 1)),
        mask.float(),
        mask,
    )


@case("reductions", "reduction")
def _(x):
    return (
        x.mean((2, 3)),
        x.mean(1, keepdim=True),
        x.sum(-1),
        x.sum((1, 3), keepdim=True),
        x.amax((2, 3), keepdim=True),
        x.amin(2),
        x.max(1).values,
        x - x.mean(),
    )


@case("statistics", "reduction")
def _(x):
    return (
        x.var((2, 3)),
        x.var(1, unbiased=False, keepdim=True),
        x.std(-1),
        x.logsumexp(1),
        x.prod(1),
        x.cumsum(2),
    )


@case("arg_reductions", "reduction")
def _(x):
    return x.argmax(1), x.argmin(-1, keepdim=True), *x.min(2), *x.topk(3), x.sum(), (x > 1).any(1)


@case("grid_sample", "fallback", IMAGE, [1, 4, 5, 2])
def _(x, grid):
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


@case("sort", "fallback")
def _(x):
    return tuple(x.sort(-1, descending=True))


@case("scatter", "fallback")
def _(x):
    return x.scatter(1, x.argmax(1, keepdim=True), -x[:, :1])


@case("atan2", "fallback")
def _(x):
    return torch.atan2(x, x.flip(3))


variants("unfold", "fallback", lambda: [nn.Unfold((2, 3), padding=1, stride=2)])
