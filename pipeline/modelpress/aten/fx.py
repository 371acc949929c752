"""Stepping through an FX graph of ATen calls, as `torch.export` and decompositions give."""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from modelpress.aten.dynamic_splits import Pieces
from modelpress.aten.emitting.scalars import OPERATORS, compute, convert
from modelpress.aten.errors import Inexpressible
from modelpress.ir.nests import map_instances
from modelpress.torch_internals import OperatorBase

_ARITHMETIC: dict[Any, str] = {
    **{function: op for op, function in OPERATORS.items()},
    operator.abs: "abs",
    torch.sym_not: "logical_not",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_sqrt: "sqrt",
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
        args, kwargs = map_instances(torch.fx.Node, results.__getitem__, (node.args, node.kwargs))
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


def _call(node: torch.fx.Node, args: Any, kwargs: Any, call: Callable[..., Any]) -> Any:
    if node.target in _PYTHON:
        return _PYTHON[node.target](*args, **kwargs)
    if not isinstance(node.target, OperatorBase):
        raise Inexpressible(f"the program calls {node.target}, which is no torch operator")
    result = call(node.target, args, kwargs)
    return result.unpack(len(node.meta["val"])) if isinstance(result, Pieces) else result
