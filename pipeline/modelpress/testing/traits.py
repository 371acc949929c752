"""Checks on an op's trait, for one set of arguments."""

import copy
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.errors import StageError
from modelpress.ir.graph import Graph
from modelpress.ir.storage import load_graph, save_graph
from modelpress.ir.types import Array, Dim, TensorType
from modelpress.ir.verify import InvalidGraph
from modelpress.ops.builder import Builder
from modelpress.ops.executor import execute
from modelpress.ops.macs import count_macs
from modelpress.ops.registry import trait
from modelpress.ops.verify import verify
from modelpress.testing.differences import describes, difference, reported_as, require

Arguments = Mapping[str, Any]
Gives = Callable[[Arguments, Array], bool]
"""Whether the op under test gives this output for these arguments."""

_DIMS: dict[str, Callable[[int], Dim]] = {
    "fixed": lambda size: size,
    "named": lambda size: f"n{size}",
    "unknown": lambda size: None,
}


def assert_trait_conforms(op: str, args: Mapping[str, Any], *, tolerance: float = 1e-5) -> None:
    """Raise `AssertionError` unless an installed op's functions agree on these arguments.

    An array stands for a tensor, a list of arrays for several, and a tuple of arrays for one
    `sequence` value. An op named `namespace::name` must also match the torch operator. The
    arguments must be those declared, and the kernel must behave as its tags say.
    """
    __tracebackhide__ = True
    trait(op)  # An unknown op gets a suggestion, and is no fault of a trait.
    graphs = {kind: _one_node(op, args, kind) for kind in _DIMS}
    graph, inputs = graphs["fixed"]
    with reported_as(f"{op} does not take these arguments", InvalidGraph):
        verify(graph)
    expected = _checked_run(graph, inputs, "kernel")
    for typed, _ in graphs.values():
        _check_types(typed, inputs, expected)
    outputs = _flat(expected)
    if trait(op).reference is not None:
        fault = difference(_flat(_checked_run(graph, inputs, "reference")), outputs, tolerance)
        require(not fault, f"the reference of {op} does not match its kernel: {fault}.")

    def gives(changed: Arguments, output: Array) -> bool:
        return not difference(_flat(execute(*_one_node(op, changed, "fixed"))), [output], tolerance)

    for tag in sorted(_TAG_CHECKS.keys() & trait(op).tags):
        holds = _TAG_CHECKS[tag](args, outputs, gives)
        require(holds, f"{op} is tagged '{tag}', and its kernel does not behave so.")
    if "::" in op:
        fault = difference(outputs, _from_torch(op, args), tolerance)
        require(not fault, f"the kernel of {op} does not match the torch operator: {fault}.")
    fault = difference(_flat(execute(_stored(graph), inputs)), outputs, 0)
    require(not fault, f"{op} does not survive the cache: {fault}.")
    with reported_as(f"the macs of {op} fails", Exception):
        macs = count_macs(graph)
    require(macs >= 0, f"the macs of {op} is {macs}.")


def _one_node(op: str, args: Mapping[str, Any], kind: str) -> tuple[Graph, list[Array]]:
    graph, inputs = Graph(), []

    def place(arg: Any) -> Any:
        if isinstance(arg, tuple) and arg and isinstance(arg[0], np.ndarray):
            like = {"dtype": arg[0].dtype.name, "rank": arg[0].ndim}
            return Builder(graph).op("sequence", tensors=place(list(arg)), **like)
        if isinstance(arg, list | tuple):
            return list(map(place, arg))
        if not isinstance(arg, np.ndarray):
            return arg
        inputs.append(arg)
        shape = tuple(map(_DIMS[kind], arg.shape))
        return graph.add_input("input", TensorType(arg.dtype.name, shape))

    placed = {name: place(arg) for name, arg in args.items()}
    with reported_as(f"the types of {op} cannot be inferred for {kind} sizes", Exception):
        graph.outputs = Builder(graph).ops(op, **placed)
    graph.output_names = [f"output_{index}" for index in range(len(graph.outputs))]
    return graph, inputs


def _checked_run(graph: Graph, inputs: Sequence[Array], function: str) -> list[Any]:
    from torch.overrides import TorchFunctionMode

    subject = f"the {function} of {graph.nodes[-1].op}"

    class WithoutTorch(TorchFunctionMode):
        def __torch_function__(self, func: Any, *_: Any, **__: Any) -> Any:
            raise StageError("it calls torch, so it would share a kernel's faults")

    def run(given: Sequence[Array]) -> list[Any]:
        if function == "kernel":
            return execute(graph, given)
        with WithoutTorch():
            return execute(graph, given, backend="numpy")

    given = copy.deepcopy(inputs)
    with reported_as(f"{subject} does not run", StageError):
        first, second = run(given), run(copy.deepcopy(inputs))
    require(not difference(given, inputs, 0), f"{subject} writes to its inputs.")
    require(not difference(_flat(second), _flat(first), 0), f"{subject} is not repeatable.")
    return first


def _check_types(graph: Graph, inputs: Sequence[Array], results: Sequence[Any]) -> None:
    op, sizes = graph.nodes[-1].op, {f"n{n}": n for array in inputs for n in array.shape}
    given = ", ".join(str(value.type) for value in graph.inputs)
    require(len(graph.outputs) == len(results), f"{op} infers another number of outputs.")
    for value, result in zip(graph.outputs, results, strict=True):
        for array in _flat([result]):
            require(
                describes(value.type, array, sizes),
                f"{op} infers {value.type} from {given}, and its kernel gives "
                f"{TensorType.of(array)}. Answer None for a size that the types do not tell.",
            )


def _is_elementwise(args: Arguments, outputs: list[Array], gives: Gives) -> bool:
    """The last position along each axis comes out the same without the others."""

    def last(item: Any, axis: int) -> Any:
        has_axis = isinstance(item, np.ndarray) and item.ndim >= -axis and item.shape[axis] > 0
        return item.take([-1], axis) if has_axis else item

    return len(outputs) == 1 and all(
        gives({name: last(item, axis) for name, item in args.items()}, last(outputs[0], axis))
        for axis in range(-outputs[0].ndim, 0)
    )


def _is_pooling(args: Arguments, outputs: list[Array], gives: Gives) -> bool:
    """A positive factor per channel passes through, which smoothing and pruning rely on."""
    name = "input" if "input" in args else "self"
    if name not in args or args[name].ndim < 3 or outputs[0].shape[:2] != args[name].shape[:2]:
        return False
    data = args[name]
    factors = (1 + np.arange(data.shape[1]) % 2).reshape(-1, *[1] * (data.ndim - 2))
    factors = factors.astype(data.dtype)
    return gives({**args, name: data * factors}, outputs[0] * factors)


def _is_rearrangement(args: Arguments, outputs: list[Array], gives: Gives) -> bool:
    given = [np.ravel(item) for item in _flat(list(args.values())) if isinstance(item, np.ndarray)]
    elements = np.concatenate(given)
    return all((np.isin(output, elements) | np.isnan(output)).all() for output in outputs)


_TAG_CHECKS = {
    "elementwise": _is_elementwise,
    "pooling": _is_pooling,
    "rearrangement": _is_rearrangement,
}
"""The tags by which passes change a graph, so that a wrong one would give wrong numbers."""


def _from_torch(op: str, args: Mapping[str, Any]) -> list[Array]:
    from modelpress.ops.fallback import fallback_trait
    from modelpress.ops.tensors import to_numpy, to_torch

    tensors = {name: to_torch(copy.deepcopy(arg)) for name, arg in args.items()}
    refusal = (
        f"the torch operator {op} refuses these arguments, and importers pass a trait those of "
        "the operator's schema"
    )
    with reported_as(refusal, Exception):
        return to_numpy(fallback_trait(op).kernel(**tensors))


def _stored(graph: Graph) -> Graph:
    with tempfile.TemporaryDirectory() as folder:
        with reported_as(f"{graph.nodes[-1].op} does not survive the cache", StageError, TypeError):
            save_graph(graph, Path(folder))
        return load_graph(Path(folder))


def _flat(results: Sequence[Any]) -> list[Array]:
    return [array for item in results for array in (item if isinstance(item, list) else [item])]
