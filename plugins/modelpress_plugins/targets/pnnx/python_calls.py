"""Python calls as data, so that the runtime makes exactly the calls that the script spells out."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from modelpress_plugins.targets.pnnx.operators import Operand

ROOTS = {"torch": torch, "F": torch.nn.functional, "nn": torch.nn, "Tensor": torch.Tensor}
INFIX = {
    "add": ("+", operator.add),
    "sub": ("-", operator.sub),
    "mul": ("*", operator.mul),
    "div": ("/", operator.truediv),
    "floor_divide": ("//", operator.floordiv),
    "remainder": ("%", operator.mod),
    "and": ("&", operator.and_),
    "or": ("|", operator.or_),
    "xor": ("^", operator.xor),
}
"""Python's operators, by their names in a `pnnx.Expression`."""
_BUILTINS: dict[str, Callable[..., Any]] = {"int": int, "[]": operator.getitem}
_BUILTINS |= {name: function for name, (_, function) in INFIX.items()}

SELF = "self"
"""The function of a call to the operator's own module."""


@dataclass(frozen=True)
class Name:
    """Something under one of the `ROOTS`. Whoever makes one has checked that it is allowed."""

    path: str


@dataclass(frozen=True)
class Call:
    """Arguments are calls, names, operands, literals, or lists, tuples and slices of those."""

    function: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


def call(function: str, /, *args: Any, **kwargs: Any) -> Call:
    return Call(function, args, kwargs)


def resolve(path: str) -> Any:
    root, _, rest = path.partition(".")
    return operator.attrgetter(rest)(ROOTS[root])


def evaluate(term: Any, live: Mapping[Operand, Any], module: Any = None) -> Any:
    def visit(item: Any) -> Any:
        match item:
            case Operand():
                return live[item]
            case Name():
                return resolve(item.path)
            case Call(name, args, kwargs):
                function = module if name == SELF else _BUILTINS.get(name) or resolve(name)
                return function(*visit(args), **{key: visit(arg) for key, arg in kwargs.items()})
            case list() | tuple():
                return type(item)(map(visit, item))
            case slice():
                return slice(*visit([item.start, item.stop, item.step]))
        return item

    return visit(term)


def render(term: Any, module: str = "") -> str:
    def visit(item: Any) -> str:
        match item:
            case Operand():
                return f"v{item.name}"
            case Name():
                return item.path
            case Call("[]", (subject, index)):
                parts = index if isinstance(index, tuple) else [index]
                return f"{enclosed(subject)}[{', '.join(map(visit, parts))}]"
            case Call(name, args) if name in INFIX:
                return f" {INFIX[name][0]} ".join(map(enclosed, args))
            case Call(name, args, kwargs):
                if name.startswith("Tensor."):
                    name, args = enclosed(args[0]) + name.removeprefix("Tensor"), args[1:]
                words = [*map(visit, args), *(f"{key}={visit(arg)}" for key, arg in kwargs.items())]
                return f"{module if name == SELF else name}({', '.join(words)})"
            case list():
                return f"[{', '.join(map(visit, item))}]"
            case tuple():
                return f"({', '.join(map(visit, item))}{',' * (len(item) == 1)})"
            case slice():
                bounds = [item.start, item.stop] + [item.step] * (item.step not in (None, 1))
                return ":".join("" if bound is None else visit(bound) for bound in bounds)
            case float() if not math.isfinite(item):
                return f"float('{item}')"
        return "..." if item is Ellipsis else repr(item)

    def enclosed(item: Any) -> str:
        is_infix = isinstance(item, Call) and item.function in INFIX
        return f"({visit(item)})" if is_infix else visit(item)

    return visit(term)
