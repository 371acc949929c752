"""An op's behaviour, in one place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from modelpress.errors import StageError
from modelpress.ir.graph import Node
from modelpress.ir.types import TensorType


@dataclass(frozen=True)
class Trait:
    """What an op means. Each function takes the node's arguments by name.

    `infer` gets them as they stand in the graph and returns a `TensorType`, or a list for several
    outputs. It answers None for a size that it cannot know, and raises `ValueError` for arguments
    that cannot work. Without it, types are found by running the kernel on stand-in tensors.
    `kernel` gets torch tensors and `reference` NumPy arrays in place of values; the reference
    must not call torch, so that it shares nothing with the source or a build.
    `macs` gets the output's shape first, then the arguments with arrays' shapes for values.
    """

    name: str
    kernel: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    infer: Callable[..., TensorType | Sequence[TensorType]] | None = None
    macs: Callable[..., int] | None = None


class Inferred(NamedTuple):
    """Output types. Unless `validated`, some size is unknown until the op runs."""

    types: list[TensorType]
    validated: bool


class UnsupportedOp(StageError):
    """A target cannot express a node. The message names the op, the layer and the way out."""

    def __init__(self, target: str, node: Node, reason: str, way_out: str | None = None) -> None:
        op = node.op if "::" in node.op else f"aten::{node.op}"
        other = "mkldnn" if target == "onnx" else "onnx"
        way_out = way_out or f"Cut the model before that layer, or use the {other} target."
        super().__init__(
            f"{target} cannot express {op} (layer '{node.layer}'): {reason}.\n{way_out}"
        )
