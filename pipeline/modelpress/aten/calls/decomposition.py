"""Torch's own decompositions, taken where they end in a few canonical ops."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from modelpress import torch_internals
from modelpress.aten import rules, schemas
from modelpress.aten.emitting.emitter import Emitter, has_scalar
from modelpress.aten.errors import Inexpressible, NoRule
from modelpress.aten.fx import run_program
from modelpress.aten.mutation.memory import Tensor, values_of
from modelpress.ir.graph import Block, Value, map_values, values_in
from modelpress.ops.tensors import torch_dtype
from modelpress.ops.type_probing import size_keys, symbolic_sizes

_MOST_NODES = 60
_BETTER_WHOLE = ("grid_sampler", "upsample", "_upsample", "max_pool", "adaptive_", "max_unpool")
"""Runtimes have kernels for these, which beat the gathers that they decompose into."""


def decompose(
    g: Emitter,
    dispatch: Callable[[Any, dict[str, Any]], Any],
    tensor_of: Callable[[Value], Tensor],
    op: Any,
    args: dict[str, Any],
) -> Any:
    """Emit the decomposition and return its values, or emit nothing and raise `NoRule`.

    `dispatch` gets each of its calls, on tensors that `tensor_of` makes.
    """
    operands = list(dict.fromkeys(values_in(args)))
    if not operands or any(value.type.sequence for value in operands):
        raise NoRule("there is nothing to trace it on")
    program = _trace(op, args, operands)

    def call(inner: Any, positional: Any, named: Any) -> Any:
        if inner is op:
            raise NoRule("it decomposes into itself")
        return dispatch(inner, schemas.bind(inner, positional, named))

    def constant(tensor: torch.Tensor) -> Tensor:
        return tensor_of(g.graph.constant(tensor.numpy(force=True)))

    with g.inside(Block(g.graph)) as trial:
        try:
            result = values_of(run_program(program, list(map(tensor_of, operands)), call, constant))
            if len(trial.nodes) > _MOST_NODES or any("::" in node.op for node in trial.nodes):
                raise NoRule("its decomposition is no simpler")
        except (NoRule, Inexpressible, ValueError) as error:
            for node in list(trial.nodes):
                node.remove()
            raise NoRule(str(error)) from error
    g.splice(trial)
    is_list = [str(item.type) for item in torch_internals.schema_of(op).returns] == ["List[Tensor]"]
    return tuple(result) if isinstance(result, list) and not is_list else result


@functools.cache
def _table() -> dict[Any, Any]:
    table = torch_internals.core_decompositions()
    return {op: function for op, function in table.items() if rules.find(op) is None}


def _trace(op: Any, args: dict[str, Any], operands: list[Value]) -> torch.fx.GraphModule:
    """Dynamic sizes have no example here, so a decomposition that depends on one fails."""
    if schemas.base_name(op).startswith(_BETTER_WHOLE) or any(map(has_scalar, args.values())):
        raise NoRule("it is kept whole")
    function = _table().get(op)
    if function is None and not torch_internals.has_composite_kernel(op):
        raise NoRule("torch has no decomposition")

    def run(*tensors: torch.Tensor) -> Any:
        given = map_values(args, dict(zip(operands, tensors, strict=True)).__getitem__)
        positional, named = [], {}
        for name, parameter in schemas.parameters(op).items():
            item = given[name]
            if isinstance(item, str) and schemas.kind_of(parameter) == "ScalarTypeType":
                item = torch_dtype(item)
            if not parameter.kwarg_only:
                positional.append(item)
            elif item is not None:
                named[name] = item
        return (function or op)(*positional, **named)

    sizes = symbolic_sizes(operands)
    shapes = [[sizes.symbols.get(key, key) for key in size_keys(value)] for value in operands]
    try:
        with torch.no_grad(), torch_internals.quiet(), sizes.fake_mode():
            examples = [
                torch.empty(shape, dtype=torch_dtype(value.dtype))
                for value, shape in zip(operands, shapes, strict=True)
            ]
            program = torch_internals.make_fx(run, _table())(*examples)
    except Exception as error:  # Torch raises many kinds when it needs a size or data.
        raise NoRule("its decomposition depends on a dynamic size or on data") from error
    if sizes.assumed():
        raise NoRule("its decomposition takes a dynamic size to equal another size")
    program.graph.eliminate_dead_code()
    return program
