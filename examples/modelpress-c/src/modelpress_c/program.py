"""The C function that rules add to. Every tensor has its own place in one array of floats."""

import math
from importlib import resources

import numpy as np

from modelpress.api import Graph, Node, StageError, UnsupportedOp, Value


class Program:
    def __init__(self, graph: Graph) -> None:
        constants = [value for value in graph.constants() if value.dtype == "float32"]
        self.weights = b"".join(value.data.astype("<f4").tobytes() for value in constants)
        """What the array starts with."""
        self.size = 0
        self.places: dict[str, tuple[int, tuple[int, ...]]] = {}
        """Each value's offset and shape, by its name."""
        self._lines: list[str] = []
        for value in [*constants, *graph.inputs]:
            self.allocate(value)

    def allocate(self, value: Value) -> None:
        if not fits(value):
            raise StageError(
                f"c holds only float32 tensors of fixed size, and '{value.name}' is {value.type}. "
                "Give fixed sizes in model.inputs, or use the onnx target."
            )
        if value.name not in self.places:
            self.places[value.name] = self.size, value.shape
            self.size += math.prod(value.shape)

    def literal(self, item: Value | float | None) -> str:
        if item is None:
            return "NULL"
        if isinstance(item, Value):
            return f"memory + {self.places[item.name][0]}"
        if isinstance(item, float):
            text = f"{float(np.float32(item))!r}f"
            return text.replace("inff", "INFINITY").replace("nanf", "NAN")
        return str(item)

    def call(self, kernel: str, *arguments: Value | float | None) -> None:
        """Call a function of kernels.c."""
        self._lines.append(f"{kernel}({', '.join(map(self.literal, arguments))});")

    def each(self, node: Node, expression: str, **operands: Value) -> None:
        """Compute each element of the node's output from the operands' elements at its place."""
        count = math.prod(node.output.shape)
        require(
            node,
            all(math.prod(value.shape) == count for value in operands.values()),
            "it does not broadcast",
        )
        reads = " ".join(f"float {x} = ({self.literal(v)})[i];" for x, v in operands.items())
        body = f"{reads} ({self.literal(node.output)})[i] = {expression};"
        self._lines.append(f"for (long i = 0; i < {count}; i++) {{ {body} }}")

    def source(self) -> str:
        kernels = (resources.files(__package__) / "kernels.c").read_text(encoding="utf-8")
        body = "".join(f"    {line}\n" for line in self._lines)
        return f"{kernels}\nvoid model(float *memory) {{\n{body}}}\n"


def fits(value: Value) -> bool:
    return value.dtype == "float32" and value.type.is_static and not value.type.sequence


def require(node: Node, holds: bool, reason: str) -> None:
    if not holds:
        raise UnsupportedOp("c", node, reason)
