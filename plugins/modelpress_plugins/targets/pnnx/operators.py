"""The pnnx operator graph: a list of operators, producers first, joined by operands."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from modelpress.api import Array, Node, Value

INPUT, OUTPUT, ATTRIBUTE = "pnnx.Input", "pnnx.Output", "pnnx.Attribute"
EXPRESSION = "pnnx.Expression"

ITSELF = "self"
"""In a `moduleop`'s body, the name of an operator whose path is the module's own."""

TO_THE_END = 2**31 - 1
"""The largest parameter. As a slice's bound it means none."""


class Malformed(ValueError):
    """An invalid operator or line. Whoever catches it adds where it came from."""


@dataclass(eq=False)
class Operand:
    name: str
    shape: tuple[int | None, ...] | None = None
    """None for a list, a tuple or a number. A dynamic dimension is None."""
    dtype: str | None = None
    value: Value | None = None
    """The graph's value that it stands for. Files do not keep it."""


@dataclass(eq=False)
class Operator:
    type: str
    name: str
    inputs: list[Operand] = field(default_factory=list)
    outputs: list[Operand] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Array] = field(default_factory=dict)
    keys: dict[int, str] = field(default_factory=dict)
    """Argument names of inputs, by position."""
    nodes: list[Node] = field(default_factory=list)
    """The graph's nodes that it completes. Files do not keep them."""
    body: list[Operator] | None = None
    """What a `moduleop` computes. Its tensors are the body's, under `body_key`."""


def body_key(operator: Operator, key: str) -> str:
    """What a `moduleop` calls a tensor of an operator in its body."""
    if operator.type == ATTRIBUTE:
        return operator.name
    return key if operator.name == ITSELF else f"{operator.name}.{key}"
