"""Stepping through an FX graph of ATen calls, as `torch.export` and decompositions give."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from modelpress.aten.dynamic_splits import Pieces
from modelpress.aten.emitting.scalars import compute, convert
from modelpress.aten.errors import Inexpressible
from modelpress.torch_internals import OperatorBase

_ARITHMETIC: dict[Any, str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{getattr(math, name): name for name in ("floor", "ceil", "trunc", "sqrt")},
    operator.truediv: "div",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.and_: "logical_and",
    operator.or_: "logical_or",
    torch.sym_not: "logical_not",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_sqrt: "sqrt",
    round: "round",
}
_PYTHON: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(compute, op) for function, op in _ARITHMETIC.items()},
    operator.getitem: operator.getitem,
    operator.pos: lambda number: number,
    torch.sym_float: lambda number: convert(number, "float64"),
    torch.sym_int: lambda number: convert(number, "int64"),
    torch.sym_sum: lambda *terms: sum(terms[0] if isinstance(terms[0], list | tuple) else terms),
}


def run_program(
    program: torch.fx.GraphModule,
    inputs: Sequence[Any],
    call: Callable[[Any, Any, Any], Any],
    constant: Callable[[torch.Tensor], Any],
    enter: Callable[[torch.fx.Node], AbstractContextManager[Any]] = nullcontext,
) -> Any:
    """`call` gets each operator, higher-order ones too, within `enter(node)`."""
    results: dict[torch.fx.Node, Any] = {}
    remaining = iter(inputs)
    for node in program.graph.nodes:
        args, kwargs = _arguments((node.args, node.kwargs), results)
        if node.op == "output":
            return args[0]
        if node.op == "placeholder":
            result = next(remaining)
        elif node.op == "get_attr":
            result = operator.attrgetter(node.target)(program)
            result = constant(result) if isinstance(result, torch.Tensor) else result
        else:
            with enter(node):
                result = _call(node, args, kwargs, call)
        results[node] = result
    raise ValueError("the FX graph has no output")


def _arguments(item: Any, results: dict[torch.fx.Node, Any]) -> Any:
    if isinstance(item, list | tuple):
        return [_arguments(part, results) for part in item]
    if isinstance(item, dict):
        return {name: _arguments(part, results) for name, part in item.items()}
    return results[item] if isinstance(item, torch.fx.Node) else item


def _call(node: torch.fx.Node, args: Any, kwargs: Any, call: Callable[..., Any]) -> Any:
    if node.target in _PYTHON:
        return _PYTHON[node.target](*args, **kwargs)
    if not isinstance(node.target, OperatorBase):
        raise Inexpressible(f"the program calls {node.target}, which is no torch operator")
    result = call(node.target, args, kwargs)
    return result.unpack(len(node.meta["val"])) if isinstance(result, Pieces) else result
