"""The kinds of an op's arguments: read from signatures, and checked against a node's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from modelpress.ir.graph import Value, values_in
from modelpress.ir.types import Array
from modelpress.ops.dims import require

KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "tensor": ("a tensor", lambda item: isinstance(item, Value)),
    "tensors": (
        "a list of tensors",
        lambda item: isinstance(item, list) and all(isinstance(part, Value) for part in item),
    ),
    "size": ("numbers or values of rank 0", lambda item: not any(v.rank for v in values_in(item))),
    "literal": ("a literal", lambda item: not any(values_in(item))),
}
"""Each kind in words, and its test."""


def arguments_of(*functions: Callable[..., Any]) -> dict[str, str]:
    """The kinds that the annotations of type rules or references imply. A later function wins."""
    return {
        name: _kind(parameter.annotation) + "=" * (parameter.default is not parameter.empty)
        for function in functions
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD and name != "self"
    }


def _kind(annotation: Any) -> str:
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    first, *others = (option for option in options if option is not NoneType)
    if Value in others:
        kind = "size"
    elif get_origin(first) is Sequence:
        kind = _kind(*get_args(first)).replace("tensor", "tensors")
    else:
        kind = "tensor" if first in (Value, Array) else "literal"
    return kind + "?" * (NoneType in options)


def check_arguments(declared: Mapping[str, str], args: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless a node's arguments are those declared."""
    for name in args:
        if name not in declared:
            raise ValueError(f"it has no argument '{name}', only {', '.join(declared)}")
    for name, kind in declared.items():
        if name not in args:
            require(kind.endswith("="), f"the argument '{name}' is missing")
            continue
        words, accepts = KINDS[kind.rstrip("?=")]
        if not ("?" in kind if args[name] is None else accepts(args[name])):
            raise ValueError(f"'{name}' must be {words}, and is {args[name]!r:.80}")
