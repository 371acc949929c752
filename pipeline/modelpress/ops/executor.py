"""Running a graph, on the torch kernels or on the NumPy references."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, Literal

import numpy as np

from modelpress.errors import InputError, StageError, describe
from modelpress.ir.graph import Block, Graph, Node, Value, map_values
from modelpress.ir.types import Array, TensorType
from modelpress.ops.registry import trait
from modelpress.ops.schedule import ScheduledNode, schedule

Observer = Callable[[Value, Array], Array | None]


class NodeError(StageError):
    """A node failed to run. The message names its op and layer."""


def execute(
    graph: Graph,
    inputs: Sequence[Array],
    *,
    backend: Literal["torch", "numpy"] = "torch",
    observe: Observer | None = None,
) -> list[Array]:
    """Run the graph and return its outputs. A value is freed after its last use.

    `observe` sees each graph input and each tensor that a node makes, nested blocks included. If
    it returns an array, the run goes on with that one instead. It must not write to what it sees.
    On the numpy backend it sees only the result of a convolution fused with what follows it.
    """
    arrays = [np.asarray(array) for array in inputs]
    _check_inputs(graph, arrays)
    run = {"torch": _TorchRun, "numpy": _NumpyRun}[backend](observe)
    with run.mode():
        for value, array in zip(graph.inputs, arrays, strict=True):
            run.store(value, run.from_numpy(array))
        outputs = run.block(graph)
    # An output may be a view of a weight or an input, which the caller must not be able to change.
    return [_copy(run.to_numpy(output)) for output in outputs]


def run_node(node: Node, tensors: Mapping[Value, Any]) -> list[Any]:
    """Run one node, blocks and all, on the torch kernels. Constants need not be in `tensors`."""
    return _TorchRun(None, tensors).step(ScheduledNode.of(node))


def ops_without_reference(graph: Graph) -> list[str]:
    """The ops that run on their torch kernels even on the numpy backend."""
    ops = {node.op for node in graph.walk() if not node.blocks}
    return sorted(op for op in ops if trait(op).reference is None)


def _copy(output: Any) -> Any:
    return list(map(_copy, output)) if isinstance(output, list) else np.array(output, order="C")


def _check_inputs(graph: Graph, arrays: Sequence[Array]) -> None:
    """Fixed sizes are folded into the graph, so other sizes could give wrong numbers quietly."""
    if len(arrays) != len(graph.inputs):
        raise InputError(f"the graph takes {len(graph.inputs)} inputs, and got {len(arrays)}.")
    for value, array in zip(graph.inputs, arrays, strict=True):
        sizes = zip(value.shape, array.shape, strict=False)
        fits = all(dim == size for dim, size in sizes if isinstance(dim, int))
        if not fits or (value.dtype, value.rank) != (array.dtype.name, array.ndim):
            raise InputError(
                f"the input '{value.name}' must be {value.type}, and is {TensorType.of(array)}."
            )


class _Run:
    """The values of one run, and the control flow that both backends share."""

    fuses = False

    def __init__(self, observe: Observer | None, given: Mapping[Value, Any] | None = None) -> None:
        self.observe = observe
        self.given = {} if given is None else given
        self.live: dict[Value, Any] = {}
        self.schedules: dict[Block, list[tuple[ScheduledNode, list[Value]]]] = {}

    def mode(self) -> Any:
        raise NotImplementedError

    def from_numpy(self, item: Any) -> Any:
        return item

    def to_numpy(self, item: Any) -> Any:
        return item

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        raise NotImplementedError

    def read(self, value: Value) -> Any:
        if value in self.live:
            return self.live[value]
        if value.data is None or value in self.given:
            return self.given[value]
        return self.from_numpy(value.data)

    def store(self, value: Value, item: Any) -> None:
        if self.observe is not None and not value.type.sequence:
            replacement = self.observe(value, self.to_numpy(item))
            if replacement is not None:
                item = self.from_numpy(np.asarray(replacement))
        self.live[value] = item

    def block(self, block: Block) -> list[Any]:
        if block not in self.schedules:
            self.schedules[block] = schedule(block, fuse=self.fuses)
        for step, finished in self.schedules[block]:
            for value, item in zip(step.outputs, self.step(step), strict=True):
                self.store(value, item)
            for value in finished:
                del self.live[value]
        outputs = [self.read(value) for value in block.outputs]
        for value in block.outputs:
            if value.producer is not None and value.producer.block is block:
                self.live.pop(value, None)
        return outputs

    def step(self, step: ScheduledNode) -> list[Any]:
        node = step.node
        args = map_values(step.args, self.read)
        if node.op == "if":
            return self.block(node.blocks[0 if args["condition"] else 1])
        if node.op == "loop":
            return self.loop(node.blocks[0], args["count"], args["condition"], args["carried"])
        try:
            results = self.call(step, args)
            if len(results) != len(step.outputs):
                raise ValueError(f"it gave {len(results)} outputs instead of {len(step.outputs)}")
        except Exception as error:
            raise NodeError(
                f"{node.op} (layer '{node.layer}') failed: {describe(error)}"
            ) from error
        return results

    def loop(self, body: Block, limit: Any, condition: Any, carried: list[Any]) -> list[Any]:
        for index in count() if limit is None else range(int(limit)):
            if condition is not None and not condition:
                break
            counter = self.from_numpy(np.array(index, np.int64))
            self.live.update(zip(body.inputs, [counter, *carried], strict=True))
            condition, *carried = self.block(body)
        return carried


def _as_outputs(result: Any, outputs: Sequence[Value]) -> list[Any]:
    is_sequence = len(outputs) == 1 and outputs[0].type.sequence
    return list(result) if isinstance(result, list | tuple) and not is_sequence else [result]


class _TorchRun(_Run):
    def __init__(self, observe: Observer | None, given: Mapping[Value, Any] | None = None) -> None:
        from modelpress.ops import tensors

        super().__init__(observe, given)
        self.tensors = tensors

    def mode(self) -> Any:
        return self.tensors.torch.no_grad()

    def from_numpy(self, item: Any) -> Any:
        return self.tensors.to_torch(item)

    def to_numpy(self, item: Any) -> Any:
        return self.tensors.to_numpy(item)

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        return _as_outputs(trait(step.node.op).kernel(**args), step.outputs)


class _NumpyRun(_Run):
    fuses = True

    def mode(self) -> Any:
        return np.errstate(all="ignore")  # As in torch, infinity and NaN are values like any other.

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        found = trait(step.node.op)
        if found.reference is None:
            from modelpress.ops.tensors import to_numpy, to_torch

            result = to_numpy(found.kernel(**{name: to_torch(arg) for name, arg in args.items()}))
        else:
            result = found.reference(**args)
        results = _as_outputs(result, step.outputs)
        return [item if isinstance(item, list) else np.asarray(item) for item in results]
