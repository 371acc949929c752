"""The layers that ncnn runs faster in float on x86.

An int8 layer rounds each input and scales each result in passes of their own. Its products take
about a third of the float ones' time, which pays for that only if each result sums enough of them.
"""

import math
from collections.abc import Iterator

from modelpress.api import Graph, Node, is_quantized, macs_by_node
from modelpress_plugins.targets.ncnn.int8 import has_rows

FEWEST_TERMS = 64
"""In the sum for one result. With 16, int8 takes 1.8 times as long as float."""

FEWEST_TERMS_ON_ROWS = 128
"""A linear layer on several rows also searches each for its range."""

FEWEST_WINOGRAD_CHANNELS = 32
"""A 3x3 convolution of stride 1 spends more on transforms, which int8 does not speed up."""

FEWEST_LAYER_MACS = 50_000
"""A smaller layer's time is that of its calls, and an int8 layer makes more of them."""


def slower_in_int8(graph: Graph, batch: str | None) -> Iterator[Node]:
    """`batch` is the dimension whose samples run one by one."""
    for node, macs in macs_by_node(graph).items():
        if is_quantized(node) and (macs < FEWEST_LAYER_MACS or _is_thin(node, batch)):
            yield node


def _is_thin(node: Node, batch: str | None) -> bool:
    _, channels, *kernel = node["weight"].shape
    if node.op == "linear":
        return channels < (FEWEST_TERMS_ON_ROWS if has_rows(node, batch) else FEWEST_TERMS)
    is_winograd = kernel == [3, 3] and {*node["stride"], *node["dilation"]} == {1}
    # Depthwise int8 takes up to four times as long, and other groups become a layer each.
    if node["groups"] > 1 or (is_winograd and channels < FEWEST_WINOGRAD_CHANNELS):
        return True
    return bool(channels * math.prod(kernel) < FEWEST_TERMS)
