"""A graph as one straight-line Python function, so that a node costs little more than its kernel.

The source holds only names made up here. Whatever comes from the build is an object in the
function's globals, never text.
"""

import traceback
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

import torch

from modelpress.api import Block, Graph, Node, StageError, Value, describe
from modelpress_plugins.targets.mkldnn.dialect import PREPACK
from modelpress_plugins.targets.mkldnn.runtime.binding import BoundKernel
from modelpress_plugins.targets.mkldnn.runtime.primitives.descriptions import WiredOp
from modelpress_plugins.targets.mkldnn.runtime.primitives.segment import Segment

_FILE = "<mkldnn build>"


class GeneratedFunction:
    """It keeps no reference to the graph, so weights are freed once they are prepacked."""

    def __init__(self, graph: Graph, bind: Callable[[Node], BoundKernel]) -> None:
        writer = _Writer(bind)
        writer.line(0, f"def run({writer.targets(graph.inputs)}):")
        writer.block(graph, 1)
        writer.line(1, f"return {writer.read(graph.outputs)}")
        exec(compile("\n".join(writer.lines), _FILE, "exec"), writer.globals)
        self._run, self._places = writer.globals.pop("run"), writer.places

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        try:
            return self._run(*inputs)
        except Exception as error:  # Kernels share no base class.
            frames = traceback.extract_tb(error.__traceback__)
            line = next((frame.lineno for frame in frames if frame.filename == _FILE), None)
            place = self._places.get(line or 0, "the build")
            raise StageError(f"{place} failed: {describe(error)}") from error


def as_list(result: Any) -> Any:
    return result if isinstance(result, list | tuple) else [result]


def _indices(limit: Any) -> Iterator[torch.Tensor]:
    return map(torch.tensor, count() if limit is None else range(int(limit)))


def _reads(node: Node) -> Iterator[Value]:
    yield from node.inputs
    for block in node.blocks:
        yield from block.outputs
        for inner in block.nodes:
            yield from _reads(inner)


class _Writer:
    def __init__(self, bind: Callable[[Node], BoundKernel]) -> None:
        self.bind = bind
        self.lines: list[str] = []
        self.places: dict[int, str] = {}
        self.globals: dict[str, Any] = {"as_list": as_list, "indices": _indices}
        self._names: dict[Value, str] = {}

    def line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)

    def held(self, item: Any) -> str:
        name = f"g{len(self.globals)}"
        self.globals[name] = item
        return name

    def read(self, item: Any) -> str:
        if isinstance(item, list):
            return f"[{', '.join(map(self.read, item))}]"
        if not isinstance(item, Value):
            return self.held(item)
        if item not in self._names:
            constant = item.data is not None
            name = self.held(torch.from_numpy(item.data)) if constant else f"v{len(self._names)}"
            self._names[item] = name
        return self._names[item]

    def targets(self, values: Sequence[Value]) -> str:
        return "".join(f"{self.read(value)}, " for value in values)

    def assign(self, depth: int, values: Sequence[Value], items: list[Any]) -> None:
        self.line(depth, f"({self.targets(values)}) = {self.read(items)}")

    def block(self, block: Block, depth: int) -> None:
        nodes = [node for node in block.nodes if node.op != PREPACK]
        last_use: dict[Value, Node] = {}
        for node in nodes:
            last_use.update((value, node) for value in _reads(node) if value in last_use)
            last_use.update((value, node) for value in node.outputs)
        finished: dict[Node, list[Value]] = {}
        for value in block.outputs:
            last_use.pop(value, None)
        for value, node in last_use.items():
            finished.setdefault(node, []).append(value)
        calls = {node: self.bind(node) for node in nodes if not node.blocks}

        def has_step(node: Node) -> bool:
            return node in calls and calls[node].step is not None

        for stepped, group in groupby(nodes, has_step):
            neighbours = list(group)
            inner = depth
            if stepped and len(neighbours) > 1:
                dead = [value for node in neighbours for value in finished.get(node, ())]
                self.segment({node: calls[node] for node in neighbours}, dead, depth)
                inner += 1
            for node in neighbours:
                if node in calls:
                    self.call(node, calls[node], inner)
                else:
                    {"if": self.branch, "loop": self.loop}[node.op](node, inner)
                self.delete(inner, finished.get(node, []))

    def delete(self, depth: int, values: Sequence[Value]) -> None:
        if values:
            self.line(depth, f"del {self.targets(values)}")

    def segment(self, calls: dict[Node, BoundKernel], dead: list[Value], depth: int) -> None:
        """It ends with `else:`, for the same nodes one by one, where the segment declines."""
        made = [node.output for node in calls]
        read = dict.fromkeys(value for call in calls.values() for value in call.operands)
        inputs = [value for value in read if value not in made]
        outputs = [value for value in made if value not in dead]
        index = {value: place for place, value in enumerate([*inputs, *made])}
        steps = [
            WiredOp(call.step, [index[value] for value in call.operands])
            for call in calls.values()
            if call.step
        ]
        segment = self.held(Segment(steps, [index[value] for value in outputs]))
        checks = dict.fromkeys(check for call in calls.values() for check in call.checks)
        holds = "".join(f"{self.held(test)}({self.read(value)}) and " for test, value in checks)
        self.line(depth, f"if {holds}(results := {segment}({self.targets(inputs)})) is not None:")
        first, *_, last = calls
        self.places[len(self.lines)] = f"the layers from '{first.layer}' to '{last.layer}'"
        self.line(depth + 1, f"({self.targets(outputs)}) = results")
        self.line(depth + 1, "del results")
        self.delete(depth + 1, [value for value in dead if value not in made])
        self.line(depth, "else:")

    def call(self, node: Node, bound: BoundKernel, depth: int) -> None:
        function, operands, named, *_ = bound
        pairs = ", ".join(f"{self.held(name)}: {self.read(item)}" for name, item in named.items())
        call = f"{self.held(function)}({self.targets(operands)}{f'**{{{pairs}}}' if named else ''})"
        if operands or [value.type.sequence for value in node.outputs] == [True]:
            self.line(depth, f"{self.read(node.output)} = {call}")
        else:
            self.line(depth, f"({self.targets(node.outputs)}) = as_list({call})")
        self.places[len(self.lines)] = f"{node.op} (layer '{node.layer}')"

    def branch(self, node: Node, depth: int) -> None:
        headers = f"if {self.read(node['condition'])}:", "else:"
        for header, block in zip(headers, node.blocks, strict=True):
            self.line(depth, header)
            self.block(block, depth + 1)
            self.assign(depth + 1, node.outputs, block.outputs)

    def loop(self, node: Node, depth: int) -> None:
        (body,) = node.blocks
        index, *carried = body.inputs
        going = Value("going", index.type)
        condition = True if node["condition"] is None else node["condition"]
        self.assign(depth, [going, *carried], [condition, *node["carried"]])
        self.line(depth, f"for {self.read(index)} in indices({self.read(node['count'])}):")
        self.line(depth + 1, f"if not {self.read(going)}: break")
        self.block(body, depth + 1)
        self.assign(depth + 1, [going, *carried], body.outputs)
        self.assign(depth, node.outputs, carried)
