"""Telling tensors from raw inputs, in the forms that MLflow and its server hand to a model."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.errors import InputError
from modelpress.serving.specs import Array, TensorSpec

RAW = "raw"
"""The name of a column of raw inputs, for a task whose own are numbers."""

_PAIRS = (("text", "text_pair"), ("question", "context"), ("query", "passage"), ("0", "1"))
"""The columns of a pair, in order. JSON's keys have none to rely on."""


def as_tensors(given: Any, specs: Sequence[TensorSpec]) -> list[Array] | None:
    """An array for each input, or None if these are not numbers."""
    columns = _columns(given)
    if columns is None:
        return None if (array := _numbers(given)) is None else [_cast(array, specs[0])]
    found = {name: x for name, value in columns.items() if (x := _numbers(value)) is not None}
    names = [spec.name for spec in specs]
    is_table = not isinstance(given, Mapping)
    if found.keys() >= set(names):
        arrays = [found[name] for name in names]
    elif len(found) < len(columns) or list(columns) == [RAW]:
        return None
    else:
        raise InputError(f"the model takes the tensors {names}, not {list(columns)!r:.200}.")
    if is_table:
        arrays = list(map(_unflattened, arrays, specs))
    return list(map(_cast, arrays, specs))


def as_raw(given: Any, takes_images: bool) -> Any:
    """One input of `predict`, or a list of them."""
    if (columns := _columns(given)) is not None:
        given = _rows(columns)
    if not isinstance(given := _plain(given), list | tuple):
        return _decoded(given) if takes_images else given
    return list(map(_decoded, given)) if takes_images else given


def _columns(given: Any) -> dict[str, Any] | None:
    """Of a dictionary, a data frame or a list of records."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return {str(name): _without_pandas(values) for name, values in given.items()}
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        if any(row.keys() != given[0].keys() for row in given):
            raise InputError("the records have different keys. Give each the same.")
        return {str(name): [row[name] for row in given] for name in given[0]}
    return None


def _without_pandas(values: Any) -> Any:
    return values.to_list() if hasattr(values, "to_list") else values


def _numbers(value: Any) -> Array | None:
    first = value = _without_pandas(value)
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, list | tuple | str | bytes) or hasattr(first, "getpixel"):
        return None  # NumPy would take a PIL image for its pixels.
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"the input is not a tensor: {error}") from error
    is_empty_list = array.shape == (0,) and not isinstance(value, Mapping)
    return array if array.dtype.kind in "biuf" and not is_empty_list else None


def _unflattened(array: Array, spec: TensorSpec) -> Array:
    """A table's cell may hold a sample as a flat list."""
    sample = [size if isinstance(size, int) else -1 for size in spec.shape[1:]]
    fits = array.ndim <= 2 and -1 not in sample and array[:1].size == np.prod(sample)
    return array.reshape(len(array), *sample) if fits and spec.shape else array


def _cast(array: Array, spec: TensorSpec) -> Array:
    """JSON's numbers come as int64 or float64. The build refuses what would not survive."""
    if array.dtype not in (np.int64, np.float64):
        return array
    with np.errstate(invalid="ignore"):
        cast = array.astype(spec.dtype)
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise InputError(f"the input '{spec.name}' has values that {spec.dtype} cannot hold.")
    return cast


def _rows(columns: Mapping[str, Any]) -> Any:
    if len(columns) == 1:
        return next(iter(columns.values()))
    names = next((pair for pair in _PAIRS if set(pair) == columns.keys()), None)
    if names is None:
        choices = ", or ".join(" and ".join(pair) for pair in _PAIRS[:-1])
        raise InputError(
            f"cannot tell what the columns {list(columns)!r:.200} hold. Give one column, or a "
            f"pair named {choices}."
        )
    first, second = (_plain(columns[name]) for name in names)
    if not isinstance(first, list) and not isinstance(second, list):
        return first, second
    if not (isinstance(first, list) and isinstance(second, list) and len(first) == len(second)):
        raise InputError(f"'{names[0]}' and '{names[1]}' must be lists of one length.")
    return list(zip(first, second, strict=True))


def _plain(value: Any) -> Any:
    """The server makes NumPy arrays even of texts."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list) else _without_pandas(value)


def _decoded(image: Any) -> Any:
    """A text is never a path: a client must not choose which of the server's files are read."""
    if not isinstance(image, str):
        return image
    text = image.partition(",")[2] if image.startswith("data:") else image
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise InputError(
            f"{image!r:.60} is not an image in base64. Send the file's contents, not its name."
        ) from error
