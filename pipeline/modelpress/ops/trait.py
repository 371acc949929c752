"""An op's declaration: its arguments, its categories and what it computes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from modelpress.errors import StageError
from modelpress.host.declarations import Stage
from modelpress.host.registry import implementation, registry
from modelpress.ir.graph import Node
from modelpress.ir.types import TensorType

TAGS = (
    "activation",
    "attention",
    "elementwise",
    "expansion",
    "pooling",
    "product",
    "rearrangement",
    "recurrent",
    "rounding",
    "weighted",
)
"""`Trait.tags` says what each one means."""


@dataclass(frozen=True)
class Trait:
    """What an op means. Each function takes the node's arguments by name."""

    name: str
    """The op's name in a graph. For a torch operator, `namespace::name[.overload]`."""
    kernel: Callable[..., Any]
    """Computes the op on torch tensors, and writes to none of them."""
    reference: Callable[..., Any] | None = None
    """Computes the op on NumPy arrays. It must not call torch, so that it shares nothing with the
    source or a build. Without it, the NumPy backend runs the kernel."""
    infer: Callable[..., TensorType | Sequence[TensorType]] | None = None
    """Gets the arguments as they stand in the graph, and returns a `TensorType`, or a list for
    several outputs. It answers None for a size that it cannot know, and raises `ValueError` for
    arguments that cannot work. Without it, types come from running the kernel on stand-ins."""
    macs: Callable[..., int] | None = None
    """Counts multiply-accumulates, from the output's shape and then the arguments, with shapes in
    place of tensors."""
    arguments: Mapping[str, str] | None = field(default=None, hash=False)
    """The kind of each argument, by name. Every node of the op is checked against it.

    A kind is `tensor`, `tensors` (a list), `literal` (a number, string or list, with no tensor in
    it) or `size` (a number or a list of them, of which each may be a value of rank 0). A `?` after
    it allows None, and a final `=` allows the argument to be left out.
    """
    tags: Collection[str] = field(default=(), hash=False)
    """The op's categories, by which passes handle ops that they do not know by name.

    - `elementwise`: it has one output, each element of which depends only on the same position of
      the tensor arguments, broadcast against each other.
    - `activation`: a nonlinearity, as between two layers.
    - `pooling`: a maximum or mean over windows in the axes after batch and channels.
    - `rearrangement`: each element of its outputs is a copy of one of the input's.
    - `expansion`: its one output repeats a few elements, so a large one is never stored.
    - `rounding`: its one output is its `input` as a lower precision would hold it.
    - `product`: a convolution or matrix product.
    - `weighted`: a product with a `weight` whose first axis counts channels.
    - `attention`, `recurrent`: a whole layer of that kind.

    An op tagged `activation`, `pooling` or `rearrangement` takes its data as `input` or `self`.
    """


class UnsupportedOp(StageError):
    """A target cannot express a node. The message names the op, the layer and the way out."""

    def __init__(self, target: str, node: Node, reason: str, way_out: str | None = None) -> None:
        op = node.op if "::" in node.op else f"aten::{node.op}"
        if not way_out:
            others = " or ".join(_other_targets(target, node))
            offer = f", or use the {others} target" if others else ""
            way_out = f"Cut the model before that layer{offer}."
        super().__init__(
            f"{target} cannot express {op} (layer '{node.layer}'): {reason}.\n{way_out}"
        )


def _other_targets(target: str, node: Node) -> Iterator[str]:
    """The recommended ones that can express the node's graph."""
    for stage in registry().declared(Stage):
        if stage.gives == "build" and stage.recommended and stage.name != target:
            test = stage.can_build
            if test is None or node.block is None or implementation(test)(node.block.graph):
                yield stage.name
