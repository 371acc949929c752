"""The trait of an op that has none of its own: call it through `torch.ops`."""

import functools
import importlib
from typing import Any

import torch

from modelpress.errors import StageError
from modelpress.ops.tensors import torch_dtype
from modelpress.ops.trait import Trait
from modelpress.torch_internals import schema_of

_NUMBERS = {"IntType": int, "FloatType": float, "BoolType": bool}
_NUMBER_DTYPES = (
    ((bool, torch.SymBool), torch.bool),
    ((int, torch.SymInt), torch.int64),
    ((float, torch.SymFloat), torch.float64),
)


@functools.cache
def fallback_trait(op: str) -> Trait:
    overload = find_overload(op)
    parameters = {parameter.name: parameter for parameter in schema_of(overload).arguments}

    def kernel(**args: Any) -> Any:
        if unknown := [name for name in args if name not in parameters]:
            raise ValueError(f"{schema_of(overload)} has no argument '{unknown[0]}'")
        converted = {name: _argument(item, parameters[name]) for name, item in args.items()}
        return _tensors_in(overload(**converted))

    return Trait(op, kernel)


def find_overload(op: str) -> Any:
    """The operator that `namespace::name[.overload]` names."""
    namespace, _, rest = op.partition("::")
    name, _, overload = rest.partition(".")
    if namespace == "torchvision":
        importlib.import_module(namespace)  # It registers its operators on import.
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    except AttributeError as error:
        raise StageError(
            f"torch has no operator '{op}'. Install a plugin that registers it, or a trait for it."
        ) from error


def _argument(item: Any, parameter: Any) -> Any:
    if isinstance(item, torch.Tensor) and parameter.alias_info and parameter.alias_info.is_write:
        item = item.clone()  # Other nodes may read it still.
    return _convert(item, parameter.real_type)


def _convert(item: Any, type: Any) -> Any:
    kind = type.kind().removeprefix("Sym")
    if item is None:
        return None
    if kind == "OptionalType":
        return _convert(item, type.getElementType())
    if kind == "ListType":
        element = type.getElementType()
        if isinstance(item, list):
            return [_convert(part, element) for part in item]
        return _convert(item, element)  # `int[2]` also takes one number.
    if kind == "ScalarTypeType" and isinstance(item, str):
        return torch_dtype(item)
    if isinstance(item, torch.Tensor) and (kind in _NUMBERS or kind == "NumberType"):
        number = item.item()
        concrete = isinstance(number, int | float)
        return _NUMBERS[kind](number) if concrete and kind in _NUMBERS else number
    return item


def _tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, list | tuple):
        return [tensor for part in result for tensor in _tensors_in(part)]
    for kinds, dtype in _NUMBER_DTYPES:
        if isinstance(result, kinds):
            return [torch.full((), result, dtype=dtype)]
    raise ValueError(f"it returns {type(result).__name__}, which a graph cannot hold")
