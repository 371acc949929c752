"""Checking and converting a user's samples to the shapes and dtypes of the model's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Code,
    InputError,
    TaskHandler,
    TensorSpec,
    WindowTokenizer,
    describe,
)

LABEL_KEYS = ("labels", "label", "targets", "target", "y")


def check_batch_axis(model: AbstractModel) -> None:
    if len({spec.shape[:1] for spec in model.inputs}) > 1 or not model.inputs[0].shape:
        shapes = ", ".join(_written(spec.shape) for spec in model.inputs)
        raise InputError(
            f"samples are batched along the first axis, but the inputs ({shapes}) do not share "
            "one. Wrap the model so that they do, or leave out `data`."
        )


def sample_shape(shape: tuple[int, ...], spec: TensorSpec, where: str) -> tuple[int, ...]:
    """One sample's shape, less the batch axis of 1 that it may have come with."""
    wanted = spec.shape[1:]
    found = shape[1:] if len(shape) == len(spec.shape) and shape[0] == 1 else shape
    if len(found) != len(wanted) or any(
        size != dim if isinstance(dim, int) else size == 0
        for size, dim in zip(found, wanted, strict=True)
    ):
        raise InputError(
            f"{where} has samples of the shape {_written(shape)}, but the input '{spec.name}' "
            f"takes {_written(wanted)} per sample. Change the data or model.inputs."
        )
    return found


def cast(array: Array, spec: TensorSpec, where: str) -> Array:
    """Convert to the input's dtype, unless that would change or misread the values."""
    to_float = spec.dtype.startswith("float")
    if array.dtype.kind not in "biuf":
        fault = "which is not numeric"
    elif to_float and array.dtype == np.uint8:
        fault = "so it looks like pixels that were not scaled"
    elif array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"{where} has NaN in the input '{spec.name}'. Fix or remove the sample.")
    else:
        with np.errstate(all="ignore"):
            converted = array.astype(spec.dtype)
        kept = np.isinf(converted) == np.isinf(array) if to_float else converted == array
        if kept.all():
            return converted
        fault = "and its values would change"
    raise InputError(
        f"{where} is {array.dtype}, {fault}; the input '{spec.name}' takes {spec.dtype}. "
        "Convert the data, or set the dtype in model.inputs."
    )


def conform_batch(array: Array, spec: TensorSpec, where: str) -> Array:
    """A batch for one input, in that input's shape and dtype."""
    shape = sample_shape(array.shape[1:], spec, where)
    return cast(array, spec, where).reshape(len(array), *shape)


def as_array(value: Any, where: str) -> Array:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{where} is not an array or tensor: {describe(error)}") from error


def conform(sample: Any, model: AbstractModel, where: str) -> list[Array]:
    """One sample's inputs, given as one value, a sequence of them, or a mapping by input name."""
    names = [spec.name for spec in model.inputs]
    if isinstance(sample, Mapping):
        if len(sample) == len(names) == 1:
            values = list(sample.values())
        elif missing := [name for name in names if name not in sample]:
            raise InputError(
                f"{where} has no '{missing[0]}', only {', '.join(map(str, sample))}. "
                "Rename it, or name the inputs in model.inputs."
            )
        else:
            values = [sample[name] for name in names]
    elif isinstance(sample, tuple) or (isinstance(sample, list) and len(names) > 1):
        values = list(sample)
    else:
        values = [sample]
    if len(values) != len(names):
        raise InputError(
            f"{where} has {len(values)} values for the {len(names)} inputs {', '.join(names)}. "
            "Give one for each."
        )
    arrays = [as_array(value, where) for value in values]
    return [
        cast(array, spec, where).reshape(sample_shape(array.shape, spec, where))
        for array, spec in zip(arrays, model.inputs, strict=True)
    ]


def stack(samples: Sequence[Sequence[Array]], origin: str) -> list[Array]:
    """From a list of arrays per sample to an array per input."""
    columns = list(zip(*samples, strict=True))
    for column in columns:
        if len(shapes := sorted({array.shape for array in column})) > 1:
            raise InputError(
                f"{origin} gives samples of the shapes {_written(shapes[0])} and "
                f"{_written(shapes[1])}, which cannot share a batch. Pad them to one shape, or "
                "fix the batch at 1 in model.inputs."
            )
    return [np.stack(column) for column in columns]


def user_preprocessing(code: Code, model: AbstractModel) -> Callable[[Any, str], list[Array]]:
    """The recipe's `preprocess` function, from a raw sample and its name to checked inputs."""
    function = code.load()

    def preprocess(raw: Any, name: str) -> list[Array]:
        try:
            result = function(raw)
        except (Exception, SystemExit) as error:
            raise InputError(f"{code} failed on {name}: {describe(error)}") from error
        return conform(result, model, f"what {code} returned for {name}")

    return preprocess


def prepares_itself(task: TaskHandler) -> bool:
    """Whether the task has a way of its own, and not the model's image settings or tokenizer."""
    return type(task).prepare is not TaskHandler.prepare


def prepared(task: TaskHandler, raw: Sequence[Any], where: str) -> list[Array]:
    """A batch from the task's `prepare`, checked against the model's inputs.

    A text in windows has a row for each, unless the batch is fixed: then it has only its first.
    """
    origin = f"the task '{task.task.name}'"
    try:
        arrays = [as_array(array, origin) for array in task.prepare(raw)]
    except InputError:
        raise
    except Exception as error:  # A plugin's code may raise anything.
        raise InputError(f"{origin} cannot prepare {where}: {describe(error)}") from error
    if not prepares_itself(task):
        tokenizer, is_fixed = task.tokenize, isinstance(task.inputs[0].shape[0], int)
        if isinstance(tokenizer, WindowTokenizer) and is_fixed and len(arrays[0]) > len(raw):
            return tokenizer.arrays([tokenizer.windows(text)[0].encoding for text in raw])
        return arrays
    where = f"what {origin} made of {where}"
    if [array.shape[:1] for array in arrays] != [(len(raw),)] * len(task.inputs):
        raise InputError(f"{where} is not one array for each input, with a row for each sample.")
    return [conform_batch(x, spec, where) for x, spec in zip(arrays, task.inputs, strict=True)]


def _written(shape: Sequence[Any]) -> str:
    return f"[{', '.join(map(str, shape))}]"
