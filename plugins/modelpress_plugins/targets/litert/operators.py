"""What a .tflite file holds: operators, and the tensors that they read and write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from modelpress.api import Array, Node

Shape: TypeAlias = tuple[int | None, ...]
"""None is a size that only running tells."""


class Quantization(NamedTuple):
    """real = (integer - zero_point) * scale, with one scale or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int = 0


@dataclass(eq=False)
class Operand:
    """A tensor of the file, with its axes in the order in which they lie in memory."""

    name: str
    dtype: str
    shape: Shape
    data: Array | None = None
    steps: Array | None = None
    """Of quantized weights: for each element of `data`, the step that it is a multiple of."""
    quantization: Quantization | None = None
    producer: Operator | None = field(default=None, repr=False)

    def rearranged(self, move: Callable[[Array], Array]) -> Operand:
        """The constant with its elements moved."""
        assert self.data is not None
        data, steps = move(self.data), None if self.steps is None else move(self.steps)
        return Operand(self.name, self.dtype, data.shape, data, steps)

    def made_by(self, code: str) -> Operator | None:
        return self.producer if self.producer and self.producer.code == code else None


@dataclass(eq=False)
class Operator:
    code: str
    """Its name in the schema's `BuiltinOperator`."""
    inputs: list[Operand]
    outputs: list[Operand]
    node: Node
    """The node that it was written for."""
    options: dict[str, Any] = field(default_factory=dict)
    """The fields of its options table, as the schema's Python classes name them."""

    @property
    def output(self) -> Operand:
        return self.outputs[0]


def without_dead_code(operators: Sequence[Operator], outputs: Sequence[Operand]) -> list[Operator]:
    needed, kept = set(outputs), []
    for operator in reversed(operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]


def sole_readers(
    operators: Sequence[Operator], outputs: Sequence[Operand]
) -> dict[Operand, Operator]:
    """For each tensor that is read just once and is no output, the operator that reads it."""
    readers = defaultdict(list)
    for operator in operators:
        for operand in operator.inputs:
            readers[operand].append(operator)
    return {x: found[0] for x, found in readers.items() if len(found) == 1 and x not in outputs}
