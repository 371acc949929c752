"""How each op is written in C. modelpress's docs/graph.md lists the ops and their arguments."""

import math

from modelpress.api import Node

from .program import Program, require


def linear(c: Program, node: Node) -> None:
    x, weight = node["input"], node["weight"]
    c.call("linear", node.output, x, weight, node["bias"], math.prod(x.shape[:-1]), *weight.shape)


def convolution(c: Program, node: Node) -> None:
    x, weight, y = node["input"], node["weight"], node.output
    require(node, x.rank == 4 and not node["transposed"], "it has only plain 2-D convolutions")
    window = [*weight.shape[2:], *node["stride"], *node["padding"], *node["dilation"]]
    c.call("conv2d", y, x, weight, node["bias"], *x.shape, *y.shape[1:], *window, node["groups"])


def max_pool(c: Program, node: Node) -> None:
    x, y = node["input"], node.output
    require(node, x.rank == 4, "it pools only in 2-D")
    window = [*node["kernel_size"], *node["stride"], *node["padding"], *node["dilation"]]
    c.call("max_pool2d", y, x, math.prod(x.shape[:2]), *x.shape[2:], *y.shape[2:], *window)


def adaptive_avg_pool(c: Program, node: Node) -> None:
    x = node["input"]
    require(node, set(node["output_size"]) == {1}, "it averages only over whole planes")
    c.call("row_means", node.output, x, math.prod(x.shape[:2]), math.prod(x.shape[2:]))


RULES = {
    "linear": linear,
    "convolution": convolution,
    "max_pool": max_pool,
    "adaptive_avg_pool": adaptive_avg_pool,
    "relu": lambda c, node: c.each(node, "x < 0 ? 0 : x", x=node["input"]),
    "add": lambda c, node: c.each(node, "x + y", x=node["input"], y=node["other"]),
    "reshape": lambda c, node: c.each(node, "x", x=node["input"]),
}
