"""Output types for an op without a type rule, found by calling its kernel."""

from collections.abc import Callable, Iterable, Mapping
from itertools import starmap
from typing import Any

import torch

from modelpress.errors import describe
from modelpress.ir.graph import Value, map_values, values_in
from modelpress.ir.types import Dim, TensorType
from modelpress.ops.dims import dim_of, require, size_keys
from modelpress.ops.tensors import dtype_name, to_torch, torch_dtype
from modelpress.torch_internals import SymbolicSizes, quiet

_TRIAL_SIZES = (1, 2, 8)
_LARGEST_TRIAL = 2**24


def probe_types(kernel: Callable[..., Any], args: Mapping[str, Any]) -> list[TensorType]:
    """Sizes come only from a symbolic run. Failing that, stand-in data gives dtypes and ranks."""
    with torch.no_grad(), quiet():
        try:
            return _symbolic_types(kernel, args)
        except Exception:  # noqa: BLE001 - no meta kernel, or one that branches on a dynamic size
            return _stand_in_types(kernel, args)


def symbolic_sizes(values: Iterable[Value]) -> SymbolicSizes:
    """A symbol for each of the values' `size_keys` that is not a fixed size."""
    return SymbolicSizes(key for v in values for key in size_keys(v) if not isinstance(key, int))


def _call(kernel: Callable[..., Any], args: Mapping[str, Any]) -> list[torch.Tensor]:
    result = kernel(**args)
    return list(result) if isinstance(result, list | tuple) else [result]


def _fake_call(
    kernel: Callable[..., Any],
    args: Mapping[str, Any],
    sizes: Mapping[Any, int | torch.SymInt],
    symbolic: SymbolicSizes,
) -> list[torch.Tensor]:
    def fake(value: Value) -> torch.Tensor:
        require(not value.type.sequence, "a sequence has no known length")
        dtype = torch_dtype(value.dtype)
        if value.data is not None and value.rank == 0:
            return torch.tensor(value.data.item(), dtype=dtype)
        return torch.empty([sizes.get(key, key) for key in size_keys(value)], dtype=dtype)

    with symbolic.fake_mode(allow_fallback_kernels=False):
        return _call(kernel, map_values(args, fake))


def _symbolic_types(kernel: Callable[..., Any], args: Mapping[str, Any]) -> list[TensorType]:
    """Run on tensors without data, whose dynamic sizes have no example for torch to peek at."""
    symbolic = symbolic_sizes(values_in(args))
    symbols = symbolic.symbols
    outputs = _fake_call(kernel, args, symbols, symbolic)

    # Torch broadcasts a symbol by assuming that it equals the other size, though it may be 1.
    changed = symbolic.assumed()
    require(not any(now.is_number for now in changed), "a dynamic size was taken to be fixed")
    names = {s.node.expr: key for key, s in symbols.items() if isinstance(key, str) and not changed}

    def dim(size: int | torch.SymInt) -> Dim:
        return size if isinstance(size, int) else names.get(size.node.expr)

    types = [TensorType(dtype_name(out.dtype), tuple(map(dim, out.shape))) for out in outputs]
    for one in symbols:
        types = _confirmed(kernel, args, types, dict.fromkeys(symbols, 8) | {one: 1})
    return _confirmed(kernel, args, types, dict.fromkeys(symbols, 1)) if symbols else types


def _confirmed(
    kernel: Callable[..., Any],
    args: Mapping[str, Any],
    types: list[TensorType],
    sizes: Mapping[Any, int],
) -> list[TensorType]:
    """Drop what does not hold at these sizes. Torch's symbols are silently taken not to be 1."""
    try:
        outputs = _fake_call(kernel, args, sizes, SymbolicSizes())
    except Exception:  # noqa: BLE001 - the op does not run at these sizes, so they refute nothing
        return types

    def kept(dim: Dim, size: int | torch.SymInt) -> Dim:
        return dim if isinstance(size, int) and size == sizes.get(dim, dim) else None

    return [
        TensorType(type.dtype, tuple(starmap(kept, zip(type.shape, out.shape, strict=True))))
        for type, out in zip(types, outputs, strict=True)
    ]


def _stand_in_types(kernel: Callable[..., Any], args: Mapping[str, Any]) -> list[TensorType]:
    values = [value for value in values_in(args) if value.data is None]
    dynamic = any(not value.type.is_static or value.rank == 0 for value in values)
    fixed = [dim for value in values_in(args) for dim in value.shape if isinstance(dim, int)]
    answers: set[tuple[TensorType, ...]] = set()
    failure = None
    for trial in dict.fromkeys([*_TRIAL_SIZES, *fixed, 64] if dynamic else [1]):
        if answers and trial not in _TRIAL_SIZES:
            break
        for fill in (0, 1):
            try:
                outputs = _call(kernel, _stand_ins(args, trial, fill))
            except Exception as error:  # noqa: BLE001 - another stand-in may suit the kernel
                failure = failure or error
            else:
                types = (TensorType(dtype_name(t.dtype), (None,) * t.ndim) for t in outputs)
                answers.add(tuple(types))
                break
    if not answers:
        assert failure is not None
        raise ValueError(f"it fails on stand-in tensors ({describe(failure)})") from failure
    require(len(answers) == 1, "the number or rank of its outputs depends on a dynamic size")
    return list(answers.pop())


def _stand_ins(args: Mapping[str, Any], trial: int, fill: int) -> Any:
    def stand_in(value: Value) -> Any:
        if value.data is not None:
            return to_torch(value.data)
        dtype = torch_dtype(value.dtype)
        shape = torch.Size(dim if isinstance(dim, int) else trial for dim in value.shape)
        require(value.type.is_static or shape.numel() <= _LARGEST_TRIAL, "a stand-in is too large")
        if value.producer and value.producer.op == "size":
            known = dim_of(value)
            tensor = torch.tensor(known if isinstance(known, int) else trial)
        elif dtype.is_floating_point:
            tensor = torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
        else:
            tensor = torch.full(shape, fill, dtype=dtype)
        return [tensor] if value.type.sequence else tensor

    return map_values(args, stand_in)
