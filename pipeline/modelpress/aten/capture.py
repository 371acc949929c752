"""What an importer drives: it steps through the source, and `Capture` writes the graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from modelpress.aten import capture_checks, schemas
from modelpress.aten.calls.complex_numbers import Complex, ComplexCalls, involves_complex
from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.control_flow import blocks, containers
from modelpress.aten.control_flow.block_outputs import UNSET
from modelpress.aten.dynamic_splits import Pieces
from modelpress.aten.emitting.emitter import Emitter, unwrapped
from modelpress.aten.emitting.scalars import Number, Scalar
from modelpress.aten.errors import Inexpressible, NoRule, Raised
from modelpress.aten.fx import run_program
from modelpress.aten.learned_scales import keep_learned_scales
from modelpress.aten.mutation.memory import Box, Tensor, unboxed, values_of
from modelpress.aten.padded_encoders import zeros_at_padding
from modelpress.aten.weights import Weights
from modelpress.errors import InputError, StageError, describe
from modelpress.ir.graph import Graph, Value
from modelpress.ir.types import ModuleCall, TensorType
from modelpress.passes.dead_code import remove_dead_code
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model
from modelpress.sources.outputs import flatten_outputs
from modelpress.torch_internals import OpOverload, schema_of, tree_leaves

_StandIn = Tensor | Scalar | Pieces | Complex


class Capture:
    """Turns a run of ATen calls into a graph.

    An importer treats the stand-ins that it gets for tensors, run-time numbers and mutable
    containers as opaque, and passes them back where the source passes the real ones. Calls may
    write in place and through views. Literals, tuples, lists and dictionaries are Python's own.
    """

    UNSET = UNSET
    """Stands for a variable that has no value on this path."""
    ENDLESS = blocks.ENDLESS
    """The count of a loop that only its condition ends."""

    def __init__(
        self, model: AbstractModel, weights: Iterable[tuple[str, torch.Tensor]] | None = None
    ) -> None:
        """`weights` names the source's tensors. Default: a `Model`'s parameters and buffers."""
        self._graph = Graph()
        self._graph.dims = dict(model.dims)
        for spec in model.inputs:
            self._graph.add_input(spec.name, TensorType(spec.dtype, tuple(spec.shape)))
        self._g = Emitter(self._graph)
        self._calls = Dispatcher(self._g)
        if weights is None:
            module = Model.require(model).module
            weights = itertools.chain(module.named_parameters(), module.named_buffers())
        self._weights = Weights(self._calls, weights)
        self._counts: Counter[str] = Counter()
        self.inputs: list[Any] = [self._calls.tensor(value) for value in self._graph.inputs]
        """The stand-ins for the model's inputs."""

    def constant(self, tensor: torch.Tensor) -> Any:
        """The stand-in for one of the source's own tensors."""
        with self.blame("a weight"):
            if tensor.is_complex():
                return Complex(*map(self._weights.tensor, (tensor.real, tensor.imag)))
            return self._weights.tensor(tensor)

    def new_call(self, path: str, cls: str) -> ModuleCall:
        """Number one more call of a module."""
        self._counts[path] += 1
        return ModuleCall(path, cls, self._counts[path] - 1)

    @property
    def scope(self) -> tuple[ModuleCall, ...]:
        """The stack of module calls that new nodes get, outermost first."""
        return self._g.scope

    @contextmanager
    def within(self, scope: Sequence[ModuleCall]) -> Iterator[None]:
        """Give this stack of module calls to the nodes made meanwhile."""
        outer, self._g.scope = self._g.scope, tuple(scope)
        try:
            yield
        finally:
            self._g.scope = outer

    @contextmanager
    def blame(self, what: str) -> Iterator[None]:
        """Turn a failure into a `StageError` that names `what` and the layer."""
        try:
            yield
        except (Raised, StageError, InputError):
            raise
        except Exception as error:
            plain = isinstance(error, Inexpressible | NoRule)
            layer = f" (layer '{self.scope[-1].path}')" if self.scope else ""
            cause = str(error) if plain else describe(error)
            raise StageError(f"cannot import {what}{layer}: {cause.rstrip('.')}.") from error

    def call(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        """Call an overload from `torch.ops`."""
        with self.blame(schema_of(op).name):
            operation = containers.OPERATIONS.get(schemas.base_name(op))
            if operation and args and isinstance(args[0], Box | list | tuple):
                return operation(self._calls, *args)
            bound = unboxed(schemas.bind(op, args, kwargs or {}))
            if not schemas.has_tensors(op) and not _is_symbolic(bound):
                return op(*unboxed(args), **(kwargs or {}))
            if not schema_of(op).returns and not schemas.written(op):
                return None  # A check or a message.
            bound = {name: containers.materialize(self._calls, x) for name, x in bound.items()}
            if involves_complex(op, bound):
                return ComplexCalls(self._calls).call(op, bound)
            return self._calls.call(op, bound)

    def run_fx(
        self,
        program: torch.fx.GraphModule,
        inputs: Sequence[Any],
        higher_order: Callable[[Any, Sequence[Any]], Any],
        scope_of: Callable[[torch.fx.Node], Sequence[ModuleCall]] | None = None,
    ) -> Any:
        """Step through an FX graph. `higher_order(op, args)` gets `cond` and its like."""

        def call(op: Any, args: Any, kwargs: Any) -> Any:
            is_plain = isinstance(op, OpOverload)
            return self.call(op, args, kwargs) if is_plain else higher_order(op, args)

        @contextmanager
        def enter(node: torch.fx.Node) -> Iterator[None]:
            name = getattr(node.target, "__name__", str(node.target))
            with self.within(scope_of(node) if scope_of else self.scope), self.blame(name):
                yield

        return run_program(program, inputs, call, self.constant, enter)

    def box(self, content: Any) -> Any:
        """A list or dictionary that the program may change, from a literal or a call's result."""
        return content if isinstance(content, Box) else Box(self._calls.journal, content)

    def element(self, container: Any, key: Any) -> Any:
        """`container[key]`, where either may be a stand-in."""
        return containers.element(self._calls, container, key)

    def unpack(self, container: Any, count: int) -> list[Any]:
        """The `count` elements of a list or tuple, or of a stand-in for one."""
        return containers.unpack(self._calls, container, count)

    def is_tensor(self, item: Any) -> bool:
        """Whether this is a stand-in for a real-valued tensor."""
        return isinstance(item, Tensor)

    def is_same(self, first: Any, second: Any) -> bool:
        """Whether two of the program's objects are sure to hold the same."""
        return unwrapped(values_of(unboxed(first))) == unwrapped(values_of(unboxed(second)))

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Capture what each side returns, or only one side if the condition is known."""
        with self.blame("a branch"):
            return blocks.branch(self._calls, condition, then, otherwise)

    def loop(self, count: Any, condition: Any, carried: Sequence[Any], body: blocks.Body) -> Any:
        """`body(index, carried)` returns (condition, carried), and may be called many times."""
        with self.blame("a loop"):
            return blocks.loop(self._calls, count, condition, list(carried), body)

    def fail(self, message: str) -> Exception:
        """What to raise where the program raises. `branch` then keeps the other side alone."""
        return Raised(message)

    def dependence(self, item: Any) -> str | None:
        """Whether a tensor depends on the inputs' `data`, only on their `sizes`, or on neither."""
        value = item.value if isinstance(item, Tensor | Scalar) else None
        return None if value is None else capture_checks.dependence(value)

    def borders(self, item: Any) -> list[tuple[str, int]]:
        """The sizes, for `check_dynamic_sizes`, at which a run-time number may differ."""
        return capture_checks.borders_of(item.value, self._graph.dims)

    def finish(self, program: Callable[[], Any], names: Sequence[str] | None = None) -> Graph:
        """Run `program`, and make what it returns the outputs, under `names` if it is flat."""
        try:
            result = program()
        except Raised as error:
            raise StageError(f"the model raises an exception on such inputs: {error}") from error
        with self.blame("the model"):
            pairs = flatten_outputs(unboxed(result), lambda x: isinstance(x, _StandIn | Number))
            self._graph.outputs = [self._output(leaf) for _, leaf in pairs]
            self._graph.output_names = _unique(names or [name for name, _ in pairs])
            changed = self._weights.changed()
            remove_dead_code(self._graph)
            self._weights.refuse_state(changed)
            keep_learned_scales(self._g)
        return self._graph

    def _output(self, leaf: Any) -> Value:
        if isinstance(leaf, Pieces) or (isinstance(leaf, Tensor) and leaf.value.type.sequence):
            raise Inexpressible(
                "it returns a list whose length depends on the input. Stack or concatenate it"
            )
        if isinstance(leaf, Complex):
            raise Inexpressible("it returns a complex tensor. Return `torch.view_as_real` of it")
        return self._g.tensor(values_of(leaf))

    capturable = staticmethod(zeros_at_padding)
    """A context in which to trace or export a Python module."""
    check_repeatable = staticmethod(capture_checks.check_repeatable)
    """Given the model, refuse it if it answers one input in two ways."""
    check_dynamic_sizes = staticmethod(capture_checks.check_dynamic_sizes)
    """Given the model and its graph, refuse the graph if it departs at other input sizes."""


def _is_symbolic(args: dict[str, Any]) -> bool:
    return any(isinstance(item, _StandIn) for item in tree_leaves(args))


def _unique(names: Sequence[str]) -> list[str]:
    """The keys `a_b` and `a` then `b` flatten to one name."""
    taken: dict[str, None] = {}
    for name in names:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)
