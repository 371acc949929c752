"""A call's arguments as rules and nodes take them, and the node for a call that has no rule."""

from collections.abc import Callable
from typing import Any

import torch

from modelpress.aten.emitting.emitter import Emitter, unwrapped
from modelpress.aten.emitting.scalars import Scalar
from modelpress.aten.errors import Inexpressible
from modelpress.aten.schemas import full_name, kind_of
from modelpress.ir.graph import Value
from modelpress.ir.nests import map_instances
from modelpress.ir.types import DTYPES, TensorType
from modelpress.ops.tensors import dtype_name
from modelpress.torch_internals import schema_of

_NUMBER_KINDS = {"IntType", "SymIntType", "FloatType", "BoolType", "NumberType"}
_PLACEMENT_KINDS = {"DeviceObjType", "LayoutType", "MemoryFormatType"}


def check_dtype(dtype: str) -> str:
    if dtype not in DTYPES:
        raise Inexpressible(
            f"a graph cannot hold {dtype} tensors. Make the model compute in float32, as "
            "`model.float()` does"
        )
    return dtype


def plain(g: Emitter, parameter: Any, item: Any) -> Any:
    """Dtypes as names, devices and layouts as None, and numbers where the schema wants numbers."""
    kind = kind_of(parameter)
    if kind in _PLACEMENT_KINDS:
        return None
    if kind in _NUMBER_KINDS:
        item = map_instances(Value, g.item, item)
    return map_instances(torch.dtype, lambda dtype: check_dtype(dtype_name(dtype)), item)


def keep(
    g: Emitter, op: Any, args: dict[str, Any], example_types: Callable[[], list[TensorType]]
) -> Any:
    """Emit the call under its torch name."""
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
