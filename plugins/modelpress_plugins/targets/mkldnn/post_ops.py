"""What oneDNN can apply to a layer's result while it is still in registers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Site(NamedTuple):
    """The layer that a post-op would join."""

    kind: str
    """`linear`, `convolution` or `transposed`."""
    precision: str
    rank: int
    groups: int


Filter = Callable[..., str | None]
"""Given the site and the op's arguments, why it cannot be fused there, or None if it can."""


def anywhere(site: Site, *_: Any) -> str | None:
    if site.precision == "int8" and site.kind == "convolution" and site.rank == 5:
        return "a 3-D int8 convolution takes no post-op"
    return None


def float_only(site: Site, *_: Any) -> str | None:
    return "the int8 kernels lack it" if site.precision == "int8" else None


def not_int8_conv(site: Site, *_: Any) -> str | None:
    return None if site.kind == "linear" else float_only(site)


def ordered_bounds(site: Site, low: float | None, high: float | None) -> str | None:
    if low is not None and high is not None and not low <= high:
        return "oneDNN needs the lower bound first"
    return anywhere(site)


def _slope(slope: float) -> list[float]:
    return [float(slope)]


def _bounds(low: float | None, high: float | None) -> list[float]:
    return [-math.inf if low is None else float(low), math.inf if high is None else float(high)]


@dataclass(frozen=True)
class PostOp:
    attr: str
    """Its name in torch's oneDNN operators."""
    eltwise: str
    """Its algorithm in oneDNN's C interface, after `dnnl_eltwise_`."""
    arguments: Sequence[str] = ()
    """The canonical op's arguments, in the order in which the functions below take them."""
    scalars: Callable[..., list[float]] = lambda *_: []
    algorithm: Callable[..., str] = lambda *_: ""
    filter: Filter = anywhere
    constants: Sequence[float] = ()
    """The C interface's alpha and beta, where torch's operators fill them in themselves."""


POST_OPS = {
    "relu": PostOp("relu", "relu"),
    "leaky_relu": PostOp("leaky_relu", "relu", ["negative_slope"], _slope, filter=not_int8_conv),
    "clamp": PostOp("hardtanh", "clip", ["min", "max"], _bounds, filter=ordered_bounds),
    "sigmoid": PostOp("sigmoid", "logistic", filter=float_only),
    "tanh": PostOp("tanh", "tanh", filter=not_int8_conv),
    "gelu": PostOp("gelu", "gelu_erf", ["approximate"], algorithm=str, filter=not_int8_conv),
    "silu": PostOp("swish", "swish", constants=[1.0]),
    "hardswish": PostOp("hardswish", "hardswish", constants=[1 / 6, 0.5]),
    "hardsigmoid": PostOp("hardsigmoid", "hardsigmoid", filter=float_only, constants=[1 / 6, 0.5]),
}

AFTER_BINARY = {"add": ("relu",), "mul": ()}
"""The binary post-ops, and the unary ones that may follow each."""


def binary_filter(site: Site, op: str, result: Sequence[int], other: Sequence[int]) -> str | None:
    """Why an operand that `rules.binary_valid` accepts is still not fused, or None."""
    if site.kind == "transposed":
        return "a transposed convolution takes no binary post-op"
    if site.precision == "int8" and op != "add":
        return "the int8 kernels lack it"
    if site.precision != "int8" and site.groups > 1:
        return "torch would run it after a grouped convolution anyway"
    if tuple(other) != tuple(result) and not takes_broadcast(site, other):
        return "only a float convolution has a fast kernel for a broadcast, and only by channel"
    return anywhere(site)


def takes_broadcast(site: Site, other: Sequence[int]) -> bool:
    by_channel = len(other) == site.rank and all(size == 1 for size in (*other[:1], *other[2:]))
    return by_channel and site.kind == "convolution" and site.precision != "int8"
