"""TorchScript's operators on lists and dictionaries, whose elements may be tensors or sizes.

A list's content is a Python list, `Pieces`, or a tensor whose value is a sequence. So adding lists
of integers joins their elements at import, and unpacking one reads each size by itself.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from modelpress.aten.calls.dispatch import Dispatcher
from modelpress.aten.control_flow import blocks
from modelpress.aten.dynamic_splits import Pieces
from modelpress.aten.emitting.scalars import Scalar, compute
from modelpress.aten.errors import Inexpressible, Raised
from modelpress.aten.mutation.memory import Box, Tensor
from modelpress.aten.rules.shape import stack


def _content(item: Any) -> Any:
    return item.content if isinstance(item, Box) else item


def _static(item: Any) -> Any:
    content = _content(item)
    if isinstance(content, Tensor | Pieces):
        raise Inexpressible(
            "the list's length depends on the input. Such a list can only be appended to, "
            "indexed, measured, unpacked, concatenated and stacked"
        )
    return list(content) if isinstance(content, tuple) else content


def materialize(calls: Dispatcher, content: Any) -> Any:
    """Turn `Pieces` into a sequence, by a loop."""
    if not isinstance(content, Pieces):
        return content
    box = Box(calls.journal, [])

    def body(index: Any, carried: list[Any]) -> tuple[bool, list[Any]]:
        append(calls, box, content.piece(index))
        return True, []

    blocks.loop(calls, content.count, True, [], body)
    return box.content


def length(calls: Dispatcher, item: Any) -> Any:
    content = _content(item)
    if isinstance(content, Tensor):
        return Scalar(calls.g, calls.g.op("sequence_length", input=content.value))
    return content.count if isinstance(content, Pieces) else len(content)


def element(calls: Dispatcher, item: Any, index: Any) -> Any:
    g, content = calls.g, _content(item)
    if isinstance(content, Pieces):
        is_plain = isinstance(index, int) and index >= 0
        return content.piece(index if is_plain else index % content.count)
    if isinstance(content, Tensor):
        # A list gives back the very tensors that were put in it.
        found = g.op("sequence_get", input=content.value, index=index)
        return calls.tensor(found).aliasing(content.place.storage)
    if not isinstance(index, Scalar):
        try:
            return content[index]
        except LookupError as error:
            raise Raised(f"{type(error).__name__}: {error}") from error
    if not content:
        raise Raised("IndexError: the list is empty")
    if all(isinstance(part, int | float | Scalar) for part in content):
        return Scalar(g, g.select(stack(g, list(map(g.tensor, content)), 0), 0, index))
    return _choose(calls, list(content), index % len(content))


def _choose(calls: Dispatcher, options: list[Any], index: Any, first: int = 0) -> Any:
    if first == len(options) - 1:
        return options[first]
    return blocks.branch(
        calls,
        compute("eq", index, first),
        lambda: options[first],
        lambda: _choose(calls, options, index, first + 1),
    )


def unpack(calls: Dispatcher, item: Any, count: int) -> list[Any]:
    content = _content(item)
    if isinstance(content, Pieces):
        return content.unpack(count)
    if isinstance(content, Tensor):
        return [element(calls, content, index) for index in range(count)]
    if len(content) != count:
        raise Raised(f"expected {count} elements in a list, and found {len(content)}")
    return list(content)


def append(calls: Dispatcher, box: Box, item: Any) -> Box:
    content = materialize(calls, box.content)
    if isinstance(content, Tensor):
        longer = calls.g.op("sequence_append", input=content.value, tensor=item.value)
        box.set(calls.tensor(longer).aliasing(content.place.storage, item.place.storage))
    else:
        box.set([*content, item])
    return box


def _every(conditions: list[Any]) -> Any:
    open_ones = [condition for condition in conditions if condition is not True]
    if any(condition is False for condition in open_ones):
        return False
    return functools.reduce(functools.partial(compute, "logical_and"), open_ones or [True])


def _not_every(conditions: list[Any]) -> Any:
    return compute("logical_not", _every(conditions))


def _matches(first: list[Any], second: Any) -> list[Any]:
    """What must hold for two lists to be equal."""
    if len(first) != len(second := _static(second)):
        return [False]
    return [compute("eq", *pair) for pair in zip(first, second, strict=True)]


def _reader(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda calls, item, *args: function(_static(item), *args)


def _writer(method: Callable[..., Any], gives_self: bool = False) -> Callable[..., Any]:
    def write(calls: Dispatcher, box: Box, *args: Any) -> Any:
        content = _static(box).copy()
        result = method(content, *args)
        box.set(content)
        return box if gives_self else result

    return write


def _extend(content: list[Any], other: Any) -> None:
    content.extend(_static(other))


def _fold(op: str) -> Callable[..., Any]:
    return _reader(lambda items: functools.reduce(functools.partial(compute, op), items))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "len": length,
    "__getitem__": element,
    "append": append,
    "list": lambda calls, item: _content(item),
    "copy": lambda calls, item: _content(item),
    "dict": _reader(dict),
    "add": _reader(lambda first, second: first + _static(second)),
    "mul": _reader(operator.mul),
    "slice": _reader(lambda items, start, end, step: items[start:end:step]),
    "eq": _reader(lambda first, second: _every(_matches(first, second))),
    "ne": _reader(lambda first, second: _not_every(_matches(first, second))),
    "__contains__": _reader(lambda items, x: _not_every([compute("ne", i, x) for i in items])),
    "Bool": lambda calls, item: compute("gt", length(calls, item), 0),
    "all": _reader(_every),
    "any": _reader(lambda items: _not_every([compute("logical_not", i) for i in items])),
    "sum": _reader(sum),
    "max": _fold("maximum"),
    "min": _fold("minimum"),
    "list_with_default": _reader(list),
    "Size": _reader(list),
    "keys": _reader(list),
    "values": _reader(lambda mapping: list(mapping.values())),
    "items": _reader(lambda mapping: list(mapping.items())),
    "get": _reader(dict.get),
    "_set_item": _writer(operator.setitem, gives_self=True),
    "add_": _writer(_extend, gives_self=True),
    "extend": _writer(_extend),
    "insert": _writer(list.insert),
    "reverse": _writer(list.reverse),
    "sort": _writer(lambda items, reverse: items.sort(reverse=reverse)),
    "Delete": _writer(operator.delitem),
    "pop": _writer(lambda content, *args: content.pop(*args)),
    "clear": _writer(lambda content: content.clear()),
    "setdefault": _writer(dict.setdefault),
    "update": _writer(lambda content, other: content.update(_static(other))),
}
"""By name, for operators whose first argument is a list or a dictionary."""
