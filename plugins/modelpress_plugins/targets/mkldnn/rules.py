"""What oneDNN accepts: data types, memory formats, strides and broadcasts.

The rules read only a tensor's dtype, sizes and strides, so the passes ask them about meta tensors.
A format is oneDNN's tag: a letter per axis, outermost in memory first, so NHWC is `acdb`.
"""

from collections.abc import Sequence
from string import ascii_lowercase

import torch
from torch import Tensor

DATA_TYPES = {
    torch.uint8: "u8",
    torch.int8: "s8",
    torch.int32: "s32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
}
MAX_RANK = 12
MAX_BINARY_RANK = 6
ALIGNMENT = 64
"""Bytes, for a matrix that starts inside its storage and is not dense."""


def data_type(dtype: torch.dtype) -> str | None:
    """oneDNN's name for the dtype, or None if its CPU kernels have none."""
    return DATA_TYPES.get(dtype)


def source_format(rank: int, channels_last: bool = False) -> str | None:
    """An activation's format. Only ranks 3 to 5 have a channels-last one."""
    if not 0 < rank <= MAX_RANK:
        return None
    plain = ascii_lowercase[:rank]
    return f"a{plain[2:]}b" if channels_last and 3 <= rank <= 5 else plain


def weight_dims(shape: Sequence[int], groups: int) -> tuple[int, ...]:
    """oneDNN gives the groups of a filter an axis of their own."""
    return tuple(shape) if groups == 1 else (groups, shape[0] // groups, *shape[1:])


def weight_format(rank: int, grouped: bool, channels_last: bool) -> str:
    """The format for `weight_dims`, given the rank that the filter has in torch."""
    plain = ascii_lowercase[: rank + grouped]
    inputs = 1 + grouped
    return plain[:inputs] + plain[inputs + 1 :] + plain[inputs] if channels_last else plain


def has_format(tensor: Tensor, format: str) -> bool:
    return tensor.permute(axes_of(format)).is_contiguous()


def in_format(tensor: Tensor, format: str) -> Tensor:
    """The tensor, copied only if it is laid out otherwise."""
    axes = axes_of(format)
    return tensor.permute(axes).contiguous().permute([axes.index(i) for i in range(len(axes))])


def axes_of(format: str) -> list[int]:
    return [ascii_lowercase.index(letter) for letter in format]


def strides_valid(tensor: Tensor) -> bool:
    """Whether each axis steps over the whole of the next finer one. Broadcast axes are exempt."""
    if not tensor.numel():
        return True
    covered = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if stride and size > 1:
            if stride < covered:
                return False
            covered = stride * size
    return True


def broadcast_axes(tensor: Tensor) -> list[int]:
    """The axes along which torch repeats one element, by a stride of zero."""
    steps = zip(tensor.stride(), tensor.shape, strict=True)
    return [axis for axis, (stride, size) in enumerate(steps) if stride == 0 and size > 1]


def is_broadcast(tensor: Tensor) -> bool:
    return bool(broadcast_axes(tensor))


def undo_broadcast(tensor: Tensor) -> Tensor:
    """oneDNN writes a broadcast as a size of one, not as a stride of zero."""
    for axis in broadcast_axes(tensor):
        tensor = tensor.narrow(axis, 0, 1)
    return tensor


def undo_broadcast_on_batch(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Give a batch of one to the operand of a batched product that repeats one matrix.

    If both do, the smaller keeps its batch, which the result's has to come from.
    """
    repeats = [m.ndim == 3 and broadcast_axes(m) == [0] for m in (left, right)]
    if all(repeats):
        repeats = [left.shape[1] >= right.shape[2], left.shape[1] < right.shape[2]]
    return left[:1] if repeats[0] else left, right[:1] if repeats[1] else right


def matmul_strides_valid(tensor: Tensor) -> bool:
    """Whether a matrix, or a batch of them, can be multiplied where it lies."""
    if tensor.ndim not in (2, 3):
        return False
    if tensor.is_contiguous():
        return True
    aligned = int(tensor.storage_offset()) * tensor.element_size() % ALIGNMENT == 0
    has_dense_axis = 1 in tensor.stride()[-2:]
    return aligned and has_dense_axis and not is_broadcast(tensor) and strides_valid(tensor)


def broadcasts_to(other: Sequence[int], result: Sequence[int]) -> bool:
    """Whether an operand of the shape `other` leaves the shape `result` as it is."""
    pairs = zip(reversed(other), reversed(result), strict=False)
    return len(other) <= len(result) and all(size in (1, full) for size, full in pairs)


def binary_valid(result: Tensor, other: Tensor) -> bool:
    """Whether `other` can be the second operand of a binary post-op that gives `result`."""
    if not 0 < result.ndim == other.ndim <= MAX_BINARY_RANK:
        return False
    if data_type(result.dtype) in (None, "s32") or other.dtype not in (result.dtype, torch.float32):
        return False
    formats = {source_format(result.ndim, channels_last) or "" for channels_last in (False, True)}
    alike = any(has_format(result, format) and has_format(other, format) for format in formats)
    return alike and broadcasts_to(other.shape, result.shape)
