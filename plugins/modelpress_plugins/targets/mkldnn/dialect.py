"""The ops that a build's graph has beside the canonical ones.

A graph has no dtype for bfloat16: such a constant is its int16 bits, and such a value keeps the
type float32 between a `TO_BF16` and a `TO_FLOAT`.
"""

from collections.abc import Mapping
from typing import Any

from modelpress.api import Node

PREPACK = "mkldnn::prepack"
"""A convolution's or linear layer's weights and geometry. It becomes a constant at load."""
RUN = "mkldnn::run"
"""post_op(binary(layer(input), other)), written over `other` if `in_place`.

A uint8 result is first multiplied by `output_gains`, one for each channel, if there are any.
"""
STORED_WEIGHT = "mkldnn::stored_weight"
"""A float32 weight as integers of `bits` bits, with their scales. It becomes a constant at load."""
QUANTIZE = "mkldnn::quantize"
"""To uint8. The input is first multiplied by `gains`, if there are any, along their first axis."""
DEQUANTIZE = "mkldnn::dequantize"
TO_BF16 = "mkldnn::to_bf16"
TO_FLOAT = "mkldnn::to_float"
REORDER = "mkldnn::reorder"
"""The same tensor, laid out in memory as the tag `format` says."""

NARROWING = (QUANTIZE, TO_BF16)
WIDENING = (DEQUANTIZE, TO_FLOAT)


def prepack_of(run: Node) -> Node:
    prepack: Node = run["packed"].producer
    return prepack


def layer_args(node: Node) -> Mapping[str, Any]:
    """A layer's weights and geometry, before or after it is split into prepack and run."""
    return prepack_of(node).args if node.op == RUN else node.args
