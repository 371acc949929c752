"""What a branch or a loop's body hands on, compared across paths.

A snapshot is a nest of tuples, lists and dictionaries with a `Leaf` for each tensor and number.
Joining two gives a template. Its varying leaves become the outputs of `if`, or what a loop carries.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import Number, Scalar, dtype_of
from modelpress.aten.errors import Inexpressible
from modelpress.aten.mutation.memory import Box, Storage, Tensor
from modelpress.ir.graph import Value
from modelpress.ir.types import TensorType
from modelpress.ops.dims import join_types

UNSET = object()
"""A variable that has no value on this path, and that the program will not read on it."""


@dataclass(frozen=True)
class Leaf:
    kind: Literal["tensor", "value", "number"]
    type: TensorType
    origin: Any
    """The program's object, or None if it differs between paths."""
    operand: Any = field(default=None, compare=False)
    storages: tuple[Storage, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Boxed:
    origin: Box | None
    content: Any


def snapshot(item: Any) -> Any:
    if isinstance(item, Tensor):
        return Leaf("tensor", item.value.type, item, item.value, (item.place.storage,))
    if isinstance(item, Value):
        return Leaf("value", item.type, item, item)
    if isinstance(item, Number):
        return Leaf("number", TensorType(dtype_of(item), ()), item, item)
    if isinstance(item, Box):
        return Boxed(item, snapshot(item.content))
    return _map(snapshot, item) if isinstance(item, list | tuple | dict) else item


def _map(function: Any, first: Any, *others: Any) -> Any:
    if isinstance(first, dict):
        return {key: function(first[key], *(other[key] for other in others)) for key in first}
    return type(first)(map(function, first, *others))


def _shape_of(nest: Any) -> Any:
    return type(nest), list(nest) if isinstance(nest, dict) else len(nest)


def join(first: Any, second: Any) -> Any:
    if first is UNSET or second is UNSET:
        return _loosen(second if first is UNSET else first)
    if isinstance(first, Boxed) and isinstance(second, Boxed):
        same = first.origin is not None and first.origin is second.origin
        return first if same else Boxed(None, join(first.content, second.content))
    if isinstance(first, Leaf) and isinstance(second, Leaf):
        return _join_leaves(first, second)
    nests = all(isinstance(side, list | tuple | dict) for side in (first, second))
    if nests and _shape_of(first) == _shape_of(second):
        return _map(join, first, second)
    if all(isinstance(side, list | Leaf) for side in (first, second)):
        return _join_as_sequence(first, second)
    if any(isinstance(side, Leaf) and side.kind == "value" for side in (first, second)):
        return None  # A storage that is unknowable on one path.
    if first != second:
        raise _mismatch(_describe(first), _describe(second))
    return first


def _loosen(nest: Any) -> Any:
    if isinstance(nest, Leaf):
        return nest if isinstance(nest.origin, int | float) else replace(nest, origin=None)
    if isinstance(nest, Boxed):
        return Boxed(None, _loosen(nest.content))
    return _map(_loosen, nest) if isinstance(nest, list | tuple | dict) else nest


def _join_leaves(first: Leaf, second: Leaf) -> Leaf:
    if first.origin is not None and (first.origin is second.origin or first == second):
        return first
    kind = first.kind if second.kind == "number" else second.kind
    storages = tuple(dict.fromkeys(first.storages + second.storages))
    return Leaf(kind, _join_types(first.type, second.type), None, None, storages)


def _join_types(first: TensorType, second: TensorType) -> TensorType:
    try:
        return join_types(first, second)
    except ValueError as error:
        raise _mismatch(str(first), str(second)) from error


def _join_as_sequence(*sides: Any) -> Leaf:
    leaves = [leaf for side in sides for leaf in (side if isinstance(side, list) else [side])]
    if not all(isinstance(leaf, Leaf) and leaf.kind == "tensor" for leaf in leaves):
        raise Inexpressible(
            "the length of a list depends on the input, and only a list of tensors can do that"
        )
    type = functools.reduce(_join_types, (replace(leaf.type, sequence=True) for leaf in leaves))
    return Leaf("tensor", type, None, None, tuple(s for leaf in leaves for s in leaf.storages))


def _describe(nest: Any) -> str:
    return str(nest.type) if isinstance(nest, Leaf) else f"{nest!r:.40}"


def _mismatch(first: str, second: str) -> Inexpressible:
    return Inexpressible(
        f"a variable is {first} on one path through a branch or loop that depends on the input, "
        f"and {second} on another. Give it the same dtype and rank on both"
    )


def _varying(template: Any, nest: Any) -> Iterator[tuple[TensorType, Any]]:
    """The type of each varying leaf of the template, and what one path has in its place."""
    if isinstance(template, Leaf) and template.origin is None:
        yield template.type, nest
    elif isinstance(template, Boxed) and template.origin is None:
        yield from _varying(template.content, nest if nest is UNSET else nest.content)
    elif isinstance(template, list | tuple | dict):
        for key in template if isinstance(template, dict) else range(len(template)):
            yield from _varying(template[key], nest if nest is UNSET else nest[key])


def types_of(template: Any) -> list[TensorType]:
    return [type for type, _ in _varying(template, UNSET)]


def flatten(g: Emitter, template: Any, nest: Any) -> list[Value]:
    """The values that one path gives for the template's varying leaves."""
    return [_value(g, type, part) for type, part in _varying(template, nest)]


def _value(g: Emitter, type: TensorType, nest: Any) -> Value:
    if isinstance(nest, Leaf):
        return g.tensor(nest.operand)
    if type.sequence:
        tensors = [] if nest is UNSET else [leaf.operand for leaf in nest]
        return g.op("sequence", tensors=tensors, dtype=type.dtype, rank=len(type.shape))
    sizes = [g.named_sizes[dim] if isinstance(dim, str) else dim or 0 for dim in type.shape]
    return g.full(sizes, 0, type.dtype)


def rebuild(calls: Dispatcher, template: Any, values: Iterator[Value]) -> Any:
    """The program's objects again, with `values` in the varying places."""
    if isinstance(template, Leaf | Boxed) and template.origin is not None:
        return template.origin
    if isinstance(template, Boxed):
        return Box(calls.journal, rebuild(calls, template.content, values))
    if isinstance(template, list | tuple | dict):
        return _map(lambda part: rebuild(calls, part, values), template)
    if not isinstance(template, Leaf):
        return template
    if template.kind != "tensor":
        return next(values) if template.kind == "value" else Scalar(calls.g, next(values))
    return calls.tensor(next(values)).aliasing(*template.storages)
