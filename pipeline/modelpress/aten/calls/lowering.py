"""One call without side effects: by its rule, else by torch's decomposition, else as it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from modelpress.aten import rules
from modelpress.aten.emitting.emitter import Emitter, unwrapped
from modelpress.aten.emitting.scalars import Scalar
from modelpress.aten.errors import Inexpressible, NoRule, random_op
from modelpress.aten.schemas import full_name, kind_of, parameters
from modelpress.ir.graph import Value
from modelpress.ir.types import DTYPES, TensorType
from modelpress.ops.tensors import dtype_name
from modelpress.torch_internals import schema_of

_NUMBER_KINDS = {"IntType", "SymIntType", "FloatType", "BoolType", "NumberType"}
_PLACEMENT_KINDS = {"DeviceObjType", "LayoutType", "MemoryFormatType"}


def lower(
    g: Emitter,
    op: Any,
    args: dict[str, Any],
    decompose: Callable[..., Any],
    example_types: Callable[[], list[TensorType]],
) -> Any:
    """Tensors are values here, in `args` and in the result."""
    args = {name: _plain(g, item, kind_of(parameters(op)[name])) for name, item in args.items()}
    try:
        return rules.apply(g, op, args)
    except NoRule:
        pass
    if torch.Tag.nondeterministic_seeded in op.tags:
        raise random_op("it")
    args = {name: rules.as_declared(g, parameters(op)[name], args[name]) for name in args}
    try:
        return decompose(op, args)
    except NoRule:
        return _keep(g, op, args, example_types)


def check_dtype(dtype: str) -> str:
    if dtype not in DTYPES:
        raise Inexpressible(
            f"a graph cannot hold {dtype} tensors. Make the model compute in float32, as "
            "`model.float()` does"
        )
    return dtype


def _plain(g: Emitter, item: Any, kind: str) -> Any:
    if isinstance(item, list | tuple):
        return [_plain(g, part, kind) for part in item]
    if isinstance(item, torch.dtype):
        return check_dtype(dtype_name(item))
    if kind in _PLACEMENT_KINDS:
        return None
    return g.item(item) if isinstance(item, Value) and kind in _NUMBER_KINDS else item


def _keep(
    g: Emitter, op: Any, args: dict[str, Any], example_types: Callable[[], list[TensorType]]
) -> Any:
    returns = schema_of(op).returns
    if not returns:
        return None  # A check or a message: nothing can read it.
    try:
        outputs = g.ops(full_name(op), **args)
    except ValueError:  # Its dynamic sizes are related, which stand-ins made from types are not.
        outputs = g.builder.node(full_name(op), unwrapped(args), example_types()).outputs
    for output in outputs:
        check_dtype(output.dtype)
    if len(returns) == 1 and returns[0].type.kind() == "ListType":
        return outputs
    results = [
        output if kind_of(declared) == "TensorType" else _number(g, output)
        for declared, output in zip(returns, outputs, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _number(g: Emitter, value: Value) -> Any:
    data = g.known(value)
    return Scalar(g, value) if data is None else data.item()
