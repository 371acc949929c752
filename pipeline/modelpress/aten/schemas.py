"""Reading operator schemas: argument names, and which results alias or overwrite an argument."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from modelpress.torch_internals import schema_of

# In the order of c10::ScalarType, by which TorchScript numbers them.
SCALAR_TYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.bool),
    *(torch.qint8, torch.quint8, torch.qint32, torch.bfloat16),
)

VIEWS_OR_COPIES = {
    *("reshape", "reshape_as", "flatten", "ravel", "contiguous", "to", "type_as"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "cpu"),
}
"""Ops that give a view where they can. Not all of their schemas admit it."""

VIEWS_OF_A_LIST = {"einsum", "meshgrid", "broadcast_tensors"}
"""Ops whose results may be views of the tensors in their argument `tensors`."""

_UNDECLARED_VIEWS = {
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "data"),
    *("unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"),
}


def base_name(op: Any) -> str:
    """`add` for aten::add.Tensor. Names outside aten and prim keep their namespace."""
    return schema_of(op).name.removeprefix("aten::").removeprefix("prim::")


def full_name(op: Any) -> str:
    schema = schema_of(op)
    return f"{schema.name}.{schema.overload_name}".removesuffix(".")


def kind_of(parameter: Any) -> str:
    """The kind of a parameter's type, or of its elements, optional or not."""
    type = parameter.real_type
    while type.kind() in ("OptionalType", "ListType"):
        type = type.getElementType()
    return type.kind()


@functools.cache
def parameters(op: Any) -> dict[str, Any]:
    return {parameter.name: parameter for parameter in schema_of(op).arguments}


@functools.cache
def has_tensors(op: Any) -> bool:
    schema = schema_of(op)
    return any(kind_of(item) == "TensorType" for item in schema.arguments + schema.returns)


def bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, defaults included, with dtypes as `torch.dtype`."""
    given = dict(zip(parameters(op), args, strict=False)) | dict(kwargs)
    bound = {}
    for name, parameter in parameters(op).items():
        item = given.get(name, parameter.default_value)
        is_dtype = isinstance(item, int) and kind_of(parameter) == "ScalarTypeType"
        bound[name] = SCALAR_TYPES[item] if is_dtype else item
    return bound


@functools.cache
def written(op: Any) -> list[str]:
    """The arguments that the op overwrites."""
    return [name for name, p in parameters(op).items() if p.alias_info and p.alias_info.is_write]


@functools.cache
def is_view(op: Any) -> bool:
    """Whether the result may share the memory of the first tensor argument."""
    if base_name(op) in VIEWS_OR_COPIES | _UNDECLARED_VIEWS:
        return True
    first = schema_of(op).arguments[:1]
    return bool(first and first[0].alias_info and not first[0].alias_info.is_write)


@functools.cache
def functional_form(op: Any) -> Any:
    """The overload that returns what an in-place or `out=` op writes, if there is one."""
    namespace, name = schema_of(op).name.split("::")
    outs = [key for key in written(op) if parameters(op)[key].kwarg_only]
    if not outs:
        name = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    wanted = [str(p.type) for key, p in parameters(op).items() if key not in outs]
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    for candidate in sorted(overloads, key=lambda overload: len(parameters(overload))):
        offered = list(parameters(candidate).values())
        fits = [str(parameter.type) for parameter in offered[: len(wanted)]] == wanted
        rest_is_optional = all(p.has_default_value() for p in offered[len(wanted) :])
        if fits and rest_is_optional and not written(candidate):
            return candidate
    return None


def functional_arguments(op: Any, args: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments for `functional_form(op)`, which may name them otherwise."""
    outs = [key for key in written(op) if parameters(op)[key].kwarg_only]
    return bind(functional_form(op), [item for key, item in args.items() if key not in outs], {})
