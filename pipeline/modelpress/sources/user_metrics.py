"""The user's metrics. Each sees all outputs at once, as F1 or an area under a curve must."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.errors import InputError, describe
from modelpress.ir.types import Array
from modelpress.sources.code import Code
from modelpress.sources.samples import Batch

ARGUMENTS = ("outputs", "labels", "source")


class Answers:
    """A model's outputs and the labels, batch after batch, kept for `MetricFunction`."""

    def __init__(self) -> None:
        self._outputs: list[list[Array]] = []
        self._labels: list[Array] = []

    def add(self, batch: Batch, outputs: Sequence[Array]) -> None:
        """Keep one batch's, without its filler."""
        self._outputs.append([_real_rows(batch, output) for output in outputs])
        self._labels += [] if batch.labels is None else [_real_rows(batch, batch.labels)]

    def arguments(self, source: "Answers") -> dict[str, Any]:
        """What a function is given, by parameter. `source` has the same batches."""
        return {
            "outputs": list(map(_joined, zip(*self._outputs, strict=True))),
            "source": list(map(_joined, zip(*source._outputs, strict=True))),
            "labels": _joined(self._labels) if self._labels else None,
        }


class MetricFunction:
    """A user's `file.py:function`. Call it with `Answers.arguments`."""

    def __init__(self, code: Code, labelled: bool) -> None:
        self._code, self._function = code, code.load()
        parameters = inspect.signature(self._function).parameters.values()
        self._names = [p.name for p in parameters if p.name in ARGUMENTS]
        variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = {p.name for p in parameters if p.default is p.empty and p.kind not in variable}
        if "outputs" not in self._names or required - set(ARGUMENTS):
            raise InputError(
                f"the metric {code} must name its parameters `outputs` and, if it needs them, "
                "`labels` and `source`."
            )
        self.measurable = labelled or "labels" not in required
        """False if it needs labels, and the samples have none."""

    def __call__(self, arguments: Mapping[str, Any]) -> float:
        """The function's figure. Its failure is an `InputError`."""
        # Copies, so that a metric that writes to its arguments cannot change the next one's.
        given = {name: copy.deepcopy(arguments[name]) for name in self._names}
        try:
            return float(self._function(**given))
        except Exception as error:  # The user's function may raise anything.
            raise InputError(
                f"the metric {self._code} failed: {describe(error)}. It gets lists of NumPy "
                "arrays, one per output, and returns a number."
            ) from error


def _real_rows(batch: Batch, array: Array) -> Array:
    size = len(batch.inputs[0])
    return array[: size - batch.filler] if array.shape[:1] == (size,) else array


def _joined(batches: Sequence[Array]) -> Any:
    """One array of all samples or, where their shapes differ, a list of one array per sample."""
    if len({batch.shape[1:] for batch in batches}) == 1:
        return np.concatenate([np.atleast_1d(batch) for batch in batches])
    return [sample for batch in batches for sample in batch]
