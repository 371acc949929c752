"""The user's metrics. Each sees all outputs at once, as F1 or an area under a curve must."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Code, InputError, describe

ARGUMENTS = ("outputs", "labels", "source")


class OwnMetric:
    def __init__(self, code: Code, labelled: bool) -> None:
        self.code, self.function = code, code.load()
        parameters = inspect.signature(self.function).parameters.values()
        self.names = [p.name for p in parameters if p.name in ARGUMENTS]
        variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        required = {p.name for p in parameters if p.default is p.empty and p.kind not in variable}
        if "outputs" not in self.names or required - set(ARGUMENTS):
            raise InputError(
                f"the metric {code} must name its parameters `outputs` and, if it needs them, "
                "`labels` and `source`."
            )
        self.measurable = labelled or "labels" not in required

    def __call__(self, arguments: Mapping[str, Any]) -> float:
        # Copies, so that a metric that writes to its arguments cannot change the next one's.
        given = {name: copy.deepcopy(arguments[name]) for name in self.names}
        try:
            return float(self.function(**given))
        except Exception as error:  # The user's function may raise anything.
            raise InputError(
                f"the metric {self.code} failed: {describe(error)}. It gets lists of NumPy arrays, "
                "one per output, and returns a number."
            ) from error


def joined(batches: Sequence[Array]) -> Any:
    """One array of all samples or, where their shapes differ, a list of one array per sample."""
    if len({batch.shape[1:] for batch in batches}) == 1:
        return np.concatenate([np.atleast_1d(batch) for batch in batches])
    return [sample for batch in batches for sample in batch]
