"""`model.example`: inputs that the model accepts, for a model that made-up ones do not suit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelpress.errors import InputError, describe
from modelpress.ir.types import Array
from modelpress.serving.specs import TensorSpec
from modelpress.sources.code import Code

NOISE = 0.01
"""How far the variants of an example lie from it, as a share of each float input's spread."""


def read_example(
    source: Code | Path, inputs: Sequence[TensorSpec]
) -> tuple[list[Array], list[TensorSpec], dict[str, int]]:
    """The arrays, the inputs (the arrays' own if none are known), and their dynamic sizes."""
    values = _called(source) if isinstance(source, Code) else _saved(source)
    if not isinstance(values, Mapping | tuple | list):
        values = [values]
    names = list(values) if isinstance(values, Mapping) else [""] * len(values)
    if isinstance(values, Mapping):
        values = [values[name] for name in _in_order(names, inputs, source)]
    try:
        arrays = [np.array(x.detach().cpu().numpy() if hasattr(x, "detach") else x) for x in values]
        inputs = inputs or [
            TensorSpec.model_validate({"name": name, "shape": x.shape, "dtype": x.dtype.name})
            for name, x in zip(names, arrays, strict=True)
        ]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"model.example ({source}) gives something that is no numeric array: "
            f"{describe(error)}. Give an array or a tensor for each input."
        ) from error
    if len(arrays) != len(inputs):
        raise InputError(
            f"model.example ({source}) gives {len(arrays)} arrays for {len(inputs)} inputs. "
            "Give one for each."
        )
    dims: dict[str, int] = {}
    for array, spec in zip(arrays, inputs, strict=True):
        _check_fit(array, spec, dims, source)
    return [x.astype(spec.dtype) for x, spec in zip(arrays, inputs, strict=True)], [*inputs], dims


def variant(example: Array, shape: Sequence[int], rng: np.random.Generator | None) -> Array:
    """A copy, repeated or cut to `shape`. With `rng`, floats get a little noise."""
    array = np.array(example)
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    if rng is None or array.dtype.kind != "f" or np.isin(array, (0, 1)).all():  # Such as a mask.
        return array
    known = array[np.isfinite(array)].astype(np.float64)
    if not known.size:
        return array
    noisy = array + NOISE * known.std() * rng.standard_normal(shape)
    # Within the example's own range, outside which the model may have no answer.
    noisy = np.where(np.isfinite(array), np.clip(noisy, known.min(), known.max()), array)
    return noisy.astype(array.dtype)


def _called(code: Code) -> Any:
    import torch

    function = code.load()
    state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):  # Every process must get the same example.
            torch.manual_seed(0)
            np.random.seed(0)
            return function()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"model.example ({code}) failed: {describe(error)}\n"
            "It is called without arguments, and must return the model's inputs."
        ) from error
    finally:
        np.random.set_state(state)


def _saved(path: Path) -> Mapping[str, Array] | list[Array]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except Exception as error:  # A damaged archive raises whatever its bytes lead to.
        raise InputError(
            f"cannot read model.example ({path}): {describe(error)}. Write it with numpy.savez, "
            "with a numeric array for each input."
        ) from error
    return list(arrays.values()) if "arr_0" in arrays else arrays


def _in_order(names: list[str], inputs: Sequence[TensorSpec], source: Code | Path) -> list[str]:
    wanted = [spec.name for spec in inputs]
    if len(inputs) < 2 or not all(wanted):
        return names
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"model.example ({source}) has no '{missing[0]}', only {', '.join(map(str, names))}. "
            "Name each array after its input."
        )
    return wanted


def _check_fit(array: Array, spec: TensorSpec, dims: dict[str, int], source: Code | Path) -> None:
    fits = array.ndim == len(spec.shape) and all(
        size == (dim if isinstance(dim, int) else dims.setdefault(str(dim), size))
        for size, dim in zip(array.shape, spec.shape, strict=True)
    )
    if not (fits and array.size and np.can_cast(array.dtype, spec.dtype, "same_kind")):
        raise InputError(
            f"model.example ({source}) gives {array.dtype}{list(array.shape)} for an input that "
            f"takes {spec.dtype}{list(spec.shape)}. Change the example or model.inputs."
        )
