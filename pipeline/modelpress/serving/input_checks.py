"""Refusing indices outside their tables, and NaN, of which runtimes would make finite numbers.

The checks carry the few ops that lead from the inputs to each index, and run them in NumPy: the
graph's own executor needs torch.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from modelpress.errors import InputError, describe
from modelpress.serving.specs import Array


def _slice(input: Array, dim: int, start: Any, end: Any, step: int) -> Array:
    return input[(slice(None),) * dim + (slice(start, end, step),)]


def _expand(input: Array, size: list[Any]) -> Array:
    sizes = zip(size, input.shape, strict=True)
    return np.broadcast_to(input, [old if new == -1 else new for new, old in sizes])


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input: function(input)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, other: function(input, other)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input, dims, keepdim: function(input, tuple(dims), keepdims=keepdim)


OPS: dict[str, Callable[..., Any]] = {
    "constant": lambda data, shape, dtype: np.array(data, dtype).reshape(shape),
    "to": lambda input, dtype: input.astype(dtype),
    "size": lambda input, dim: np.int64(input.shape[dim]),
    "arange": lambda start, end, step: np.arange(start, end, step, dtype=start.dtype),
    "full": lambda size, value, dtype: np.full(size, value, dtype),
    "reshape": lambda input, shape: input.reshape(shape),
    "expand": _expand,
    "repeat": lambda input, repeats: np.tile(input, repeats),
    "permute": lambda input, dims: input.transpose(dims),
    "flip": lambda input, dims: np.flip(input, dims),
    "squeeze": lambda input, dim: input.squeeze(dim),
    "unsqueeze": lambda input, dim: np.expand_dims(input, dim),
    "cat": lambda tensors, dim: np.concatenate(tensors, dim),
    "split": lambda input, sizes, dim, output: np.split(input, np.cumsum(sizes), dim)[output],
    "slice": _slice,
    "select": lambda input, dim, index: input.take(index, dim),
    "index_select": lambda input, dim, index: input.take(index, dim),
    "nonzero": _unary(np.argwhere),
    "where": lambda condition, input, other: np.where(condition, input, other),
    "clamp": lambda input, min, max: input.clip(min, max).astype(input.dtype),
    "relu": lambda input: input.clip(0, None),
    "cumsum": lambda input, dim: input.cumsum(dim),
    **{op: _reduction(getattr(np, op)) for op in ("sum", "amin", "amax")},
    **{op: _unary(getattr(np, op)) for op in ("abs", "floor", "round", "isnan", "logical_not")},
    "neg": _unary(np.negative),
    **{op: _binary(getattr(np, op)) for op in ("minimum", "maximum", "floor_divide", "remainder")},
    **{op: _binary(getattr(np, op)) for op in ("logical_and", "logical_or", "logical_xor")},
    **{op: _binary(getattr(operator, op)) for op in ("add", "sub", "mul")},
    **{op: _binary(getattr(operator, op)) for op in ("eq", "ne", "lt", "le", "gt", "ge")},
}
"""Canonical ops, by their arguments in the graph."""


class Formula(BaseModel):
    """One of `OPS`. An argument `{"value": name}` is an input, or another formula's result."""

    op: str
    args: dict[str, Any]


class Lookup(BaseModel):
    """A layer that reads a table at indices which follow from the inputs."""

    layer: str
    indices: str
    inputs: list[str]
    size: int | str
    """Of the table: a number, or a dynamic dimension."""
    wraps: bool = False
    """Whether a negative index counts from the end."""
    when: list[tuple[str, bool]] = []
    """The conditions of the branches that it lies in, outermost first."""


class InputChecks(BaseModel):
    lookups: list[Lookup] = []
    no_nan: dict[str, list[str]] = {}
    """By input, the parts of it that must not hold NaN."""
    narrowed: list[str] = []
    """The float64 inputs that the runtime rounds to float32."""
    formulas: dict[str, Formula] = {}
    """By the name of the value that each gives. They come after those that they read."""

    @cached_property
    def _constants(self) -> dict[str, Array]:
        values = _Values({}, self.formulas)
        return {name: values[name] for name, made in self.formulas.items() if made.op == "constant"}

    def check(self, folder: Path, inputs: Mapping[str, Array], sizes: Mapping[str, int]) -> None:
        try:
            self._check(folder, _Values({**self._constants, **inputs}, self.formulas), sizes)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"the inputs of {folder} do not fit the model's first ops ({describe(error)}). "
                "Check their sizes."
            ) from error

    def check_rounding(
        self, folder: Path, inputs: Mapping[str, Array], outputs: Sequence[Array]
    ) -> None:
        """Rounding can put a number on a pole, as it does with 1 - 1e-16 in log(1 - x)."""
        for name in self.narrowed:
            given = inputs[name][np.isfinite(inputs[name])]
            with np.errstate(over="ignore"):
                rounded = given.astype(np.float32)
            results = (rounded, *outputs)
            if (rounded != given).any() and not all(np.isfinite(x).all() for x in results):
                raise InputError(
                    f"{folder} rounds the float64 input '{name}' to float32, which may be why "
                    "infinity or NaN came up. Use the onnx target, or round the input yourself."
                )

    def _check(self, folder: Path, values: Mapping[str, Array], sizes: Mapping[str, int]) -> None:
        for name, parts in self.no_nan.items():
            if _has_nan(values[name]) and any(_has_nan(values[part]) for part in parts):
                raise InputError(
                    f"the input '{name}' of {folder} holds NaN, which this build does not handle "
                    "and could turn into finite numbers. Replace it first, as with np.nan_to_num."
                )
        for lookup in self.lookups:
            if fault := _fault(lookup, values, sizes):
                names = " and ".join(f"'{name}'" for name in lookup.inputs)
                raise InputError(
                    f"the input {names} of {folder} {fault}. Check the input's values and length, "
                    "and that token ids come from this model's tokenizer."
                )


class _Values(dict[str, Array]):
    """The inputs, and each formula's result once it is asked for."""

    def __init__(self, inputs: Mapping[str, Array], formulas: Mapping[str, Formula]) -> None:
        super().__init__(inputs)
        self._formulas = formulas

    def __missing__(self, name: str) -> Array:
        formula = self._formulas[name]
        args = {key: self._read(item) for key, item in formula.args.items()}
        with np.errstate(all="ignore"):
            self[name] = np.asarray(OPS[formula.op](**args))
        return self[name]

    def _read(self, item: Any) -> Any:
        if isinstance(item, dict):
            return self[item["value"]]
        return list(map(self._read, item)) if isinstance(item, list) else item


def _has_nan(array: Array) -> bool:
    """A maximum keeps NaN, and needs no array of booleans."""
    largest = array.max(initial=0)
    return bool(largest != largest)


def _fault(lookup: Lookup, values: Mapping[str, Array], sizes: Mapping[str, int]) -> str | None:
    if any(bool(values[condition]) != taken for condition, taken in lookup.when):
        return None
    indices = values[lookup.indices]
    if not indices.size:
        return None
    size = sizes[lookup.size] if isinstance(lookup.size, str) else lookup.size
    first, lowest, highest = -size * lookup.wraps, int(indices.min()), int(indices.max())
    if first <= lowest and highest < size:
        return None
    return (
        f"gives the layer '{lookup.layer}' the index {lowest if lowest < first else highest}, "
        f"and it takes indices from {first} to {size - 1}"
    )
