"""Ready model inputs in an `.npz` file, which is read once and never unpickled."""

import inspect
import zipfile
from pathlib import Path

import numpy as np

from modelpress.api import Array, Batch, Code, InputError, Model, Samples, describe
from modelpress_plugins.sources.data import ArraysOptions
from modelpress_plugins.sources.data.inputs import check_batch_axis, conform_batch
from modelpress_plugins.sources.data.labels import UNUSED_CLASSES, LabelChecker
from modelpress_plugins.sources.data.samples import ListedSamples


def load(options: ArraysOptions, model: Model) -> Samples:
    check_batch_axis(model)
    path, arrays = options.path, _read(options.path)
    checker = LabelChecker(model)
    keys = _input_keys(list(arrays), checker.keys, model, path)
    label_key = next((key for key in checker.keys if key in arrays and key not in keys), None)
    used = [*keys, label_key] if label_key else keys
    counts = {key: len(arrays[key]) if arrays[key].ndim else 0 for key in used}
    if len(set(counts.values())) > 1 or not counts[keys[0]]:
        found = ", ".join(f"'{key}' has {count}" for key, count in counts.items())
        raise InputError(
            f"the arrays in {path} need the same number of samples along their first axis, and "
            f"at least one: {found}."
        )
    inputs = [
        conform_batch(arrays.pop(key), spec, f"'{key}' in {path}")
        for key, spec in zip(keys, model.inputs, strict=True)
    ]
    labels, notes = None, []
    if label_key:
        given = arrays.pop(label_key)
        if checker.is_class_for_another_task(given):
            notes.append(UNUSED_CLASSES)
        else:
            labels = checker.of_batch(given, f"'{label_key}' in {path}")
    if arrays:
        notes.append(
            f"{path}: {', '.join(arrays)} is neither an input of the model nor `labels`, so it is "
            "not used."
        )
    if isinstance(model.preprocess, Code):
        notes.append(f"{path} is taken as ready inputs: model.preprocess is not applied to it.")
    rows = range(len(inputs[0]))
    return ListedSamples(rows, lambda chosen: Batch([x[chosen] for x in inputs]), labels, notes)


def _read(path: Path) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not an .npz file, or is truncated. Write it with numpy.savez(path, "
            "input=..., labels=...)."
        )
    try:
        with np.load(path, allow_pickle=False) as archive:
            return {key: np.asarray(archive[key]) for key in archive.files}
    except Exception as error:  # A damaged archive raises whatever its bytes lead to.
        raise InputError(
            f"cannot read {path}: {describe(error)}. Save it again, with numeric arrays only: "
            "arrays of objects are pickles, which are never loaded."
        ) from error


def _input_keys(
    keys: list[str], label_keys: tuple[str, ...], model: Model, path: Path
) -> list[str]:
    """The inputs' names, forward()'s argument names, savez's positions, or the only array."""
    names = [spec.name for spec in model.inputs]
    unlabelled = [key for key in keys if key not in label_keys]
    for choice in (names, _arguments(model), [f"arr_{i}" for i in range(len(names))]):
        if len(choice) == len(names) and set(choice) <= set(keys):
            return choice
    if len(unlabelled) == len(names) == 1:
        return unlabelled
    raise InputError(
        f"{path} has the arrays {', '.join(keys) or '(none)'}, but the model's inputs are "
        f"{', '.join(names)}. Rename the arrays, or name the inputs in model.inputs."
    )


def _arguments(model: Model) -> list[str]:
    try:
        return list(inspect.signature(model.module.forward).parameters)[: len(model.inputs)]
    except (AttributeError, TypeError, ValueError):
        return []
