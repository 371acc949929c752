"""Running a graph, on the torch kernels or on the NumPy references."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Literal

import numpy as np

from modelpress.errors import InputError, StageError, describe
from modelpress.ir.graph import Block, Graph, Node, Value, map_values
from modelpress.ir.types import Array, TensorType
from modelpress.ops.devices import torch_device
from modelpress.ops.dims import may_equal
from modelpress.ops.registry import trait
from modelpress.ops.schedule import ScheduledNode, schedule

Observer = Callable[[Value, Array], Array | None]
Tensors = dict[Value, Any]


def execute(
    graph: Graph,
    inputs: Sequence[Array],
    *,
    backend: Literal["torch", "numpy"] = "torch",
    observe: Observer | None = None,
    device: Any = "cpu",
) -> list[Array]:
    """Run the graph on NumPy arrays and return its outputs. A value is freed after its last use.

    `observe` sees each graph input and each tensor that a node makes, nested blocks included. If
    it returns an array, the run goes on with that one instead. It must not write to what it sees.
    On the numpy backend it sees only the result of a convolution fused with what follows it.
    `device` is the torch device on which the torch backend computes.
    """
    if backend not in ("torch", "numpy"):
        raise InputError(f"there is no backend '{backend}'. Choose 'torch' or 'numpy'.")
    if backend == "numpy" and str(device) != "cpu":
        raise InputError(f"the numpy backend cannot run on '{device}'. Use the torch backend.")
    return run_on_arrays(TorchRun(device) if backend == "torch" else _Run(), graph, inputs, observe)


def run_on_arrays(
    run: "_Run", graph: Graph, inputs: Sequence[Array], observe: Observer | None
) -> list[Array]:
    arrays = [np.asarray(array) for array in inputs]
    _check_inputs(graph, arrays)
    run.observe = observe
    with run.mode():
        run.start(graph, arrays)
        outputs = run.block(graph)
    # An output may be a view of a weight or an input, which the caller must not be able to change.
    return [_copy(run.to_numpy(output)) for output in outputs]


def run_node(node: Node, tensors: Mapping[Value, Any]) -> list[Any]:
    """Run one node, blocks and all, on the torch kernels. Constants need not be in `tensors`."""
    return TorchRun(given=tensors).step(ScheduledNode(node, node.args, node.outputs))


class Executor:
    """Runs a graph on torch tensors, on a torch `device`, with gradients unless they are off.

    Constants are copied to the device once. Numbers, such as sizes, stay on the CPU for as long as
    they meet no tensor. Make a new executor after adding or removing nodes.

    Unlike `execute`, it takes a batch of another size than a graph's fixed one, since that often
    works and trains faster. The caller must check that the results are right.
    """

    def __init__(self, graph: Graph, device: Any = "cpu") -> None:
        self.graph = graph
        """The graph that it runs."""
        self._prepared = TorchRun(device)

    def __call__(
        self,
        inputs: Sequence[Any],
        constants: Mapping[Value, Any] | None = None,
        edit: Callable[[Node, Tensors], Tensors] | None = None,
    ) -> list[Any]:
        """Return the outputs, which may share memory with inputs and weights.

        `constants` are tensors to use in place of the graph's, such as weights to train. Before
        each node of the outermost block, `edit(node, live)` gets the live tensors by value, and
        returns those that this node alone is to read instead.
        """
        run = self._start(inputs)
        run.live.update(constants or {})
        for node in run.steps(self.graph):
            run.edited = edit(node, run.live) if edit and node else {}
        return run.tensors.to_device(list(map(run.read, self.graph.outputs)), run.device)

    def steps(self, inputs: Sequence[Any]) -> Iterator[Tensors]:
        """Run a node at a time: yield the live tensors before each node, and after the last.

        A node's constants may be changed just before it runs.
        """
        run = self._start(inputs)
        return (run.live for _ in run.steps(self.graph))

    def _start(self, inputs: Sequence[Any]) -> "TorchRun":
        _check_inputs(self.graph, inputs, first_axis=1)
        run = copy.copy(self._prepared)  # Runs share their schedules and constants.
        run.start(self.graph, inputs)
        return run


def _copy(output: Any) -> Any:
    return list(map(_copy, output)) if isinstance(output, list) else np.array(output, order="C")


def _check_inputs(graph: Graph, inputs: Sequence[Any], first_axis: int = 0) -> None:
    """Fixed sizes are folded into the graph, so other sizes could give wrong numbers quietly."""
    if len(inputs) != len(graph.inputs):
        raise InputError(f"the graph takes {len(graph.inputs)} inputs, and got {len(inputs)}.")
    for value, item in zip(graph.inputs, inputs, strict=True):
        dtype = getattr(item.dtype, "name", str(item.dtype).removeprefix("torch."))
        fits = may_equal(value.shape[first_axis:], item.shape[first_axis:])
        if not fits or (value.dtype, value.rank) != (dtype, item.ndim):
            found = TensorType(dtype, tuple(item.shape))
            raise InputError(f"the input '{value.name}' must be {value.type}, and is {found}.")


class _Run:
    """One run on the NumPy references: its values and its control flow."""

    fuses = True
    observe: Observer | None = None

    def __init__(self, given: Mapping[Value, Any] | None = None) -> None:
        self.given = {} if given is None else given
        self.edited: Tensors = {}
        self.live: Tensors = {}
        self.schedules: dict[Block, list[tuple[ScheduledNode, list[Value]]]] = {}

    def start(self, graph: Graph, inputs: Sequence[Any]) -> None:
        self.live = {}
        for value, item in zip(graph.inputs, inputs, strict=True):
            self.store(value, self.from_numpy(item))

    def mode(self) -> Any:
        return np.errstate(all="ignore")  # As in torch, infinity and NaN are values like any other.

    def from_numpy(self, item: Any) -> Any:
        return item

    def to_numpy(self, item: Any) -> Any:
        return item

    def constant(self, value: Value) -> Any:
        return self.from_numpy(value.data)

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        found = trait(step.node.op)
        if found.reference is None:
            from modelpress.ops.tensors import to_numpy, to_torch

            result = to_numpy(found.kernel(**to_torch(args)))
        else:
            result = found.reference(**args)
        results = _as_outputs(result, step.outputs)
        return [item if isinstance(item, list) else np.asarray(item) for item in results]

    def read(self, value: Value) -> Any:
        if value in self.edited:
            return self.edited[value]
        if value in self.live:
            return self.live[value]
        if value.data is None or value in self.given:
            return self.given[value]
        return self.constant(value)

    def store(self, value: Value, item: Any) -> None:
        if self.observe is not None and not value.type.sequence:
            replacement = self.observe(value, self.to_numpy(item))
            if replacement is not None:
                item = self.from_numpy(np.asarray(replacement))
        self.live[value] = item

    def steps(self, block: Block) -> Iterator[Node | None]:
        """Run the block, yielding each node before it runs, and None at the end."""
        if block not in self.schedules:
            self.schedules[block] = schedule(block, fuse=self.fuses)
        for step, finished in self.schedules[block]:
            yield step.node
            for value, item in zip(step.outputs, self.step(step), strict=True):
                self.store(value, item)
            for value in finished:
                del self.live[value]
        yield None

    def block(self, block: Block) -> list[Any]:
        for _ in self.steps(block):
            pass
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
            raise StageError(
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


class TorchRun(_Run):
    """The same control flow, on the torch kernels."""

    fuses = False

    def __init__(self, device: Any = "cpu", given: Mapping[Value, Any] | None = None) -> None:
        from modelpress.ops import tensors

        super().__init__(given)
        self.tensors = tensors
        self.device = torch_device(device)
        self.copies: dict[Value, tuple[Array | None, Any]] = {}

    def mode(self) -> Any:
        return self.tensors.torch.no_grad()

    def from_numpy(self, item: Any) -> Any:
        tensor = self.tensors.to_torch(item)
        return tensor.to(self.device) if tensor.ndim else tensor

    def to_numpy(self, item: Any) -> Any:
        return self.tensors.to_numpy(item)

    def constant(self, value: Value) -> Any:
        if self.device.type == "cpu":
            return self.from_numpy(value.data)
        if value not in self.copies or self.copies[value][0] is not value.data:
            self.copies[value] = value.data, self.from_numpy(value.data)
        return self.copies[value][1]

    def call(self, step: ScheduledNode, args: dict[str, Any]) -> list[Any]:
        found, tensors = trait(step.node.op), self.tensors
        if self.device.type == "cpu":
            return _as_outputs(found.kernel(**args), step.outputs)
        # Numbers join the other operands, but not sizes: reading one back waits for the device.
        kinds = found.arguments or {}
        operands = [name for name in args if not kinds.get(name, "").startswith("size")]
        if tensors.any_off_cpu([args[name] for name in operands]):
            args |= {name: tensors.to_device(args[name], self.device) for name in operands}
        if not any(value.rank for value in step.outputs):
            return _as_outputs(found.kernel(**args), step.outputs)
        with self.device:
            return tensors.to_device(_as_outputs(found.kernel(**args), step.outputs), self.device)
