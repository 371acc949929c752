"""Comparing what torch's exporter made of one op with torch itself."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import onnx_ir as ir

from modelpress.api import Array, describe, run_isolated
from modelpress_plugins.targets.onnx.stand_ins import Trial

_TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-3}
"""As a share of the largest result. A wrong meaning is far above it, and rounding far below."""


def departure(model: ir.Model, trials: Sequence[Trial], read: Sequence[bool]) -> str | None:
    """How the model differs from torch in the outputs that are `read`, if it does."""
    proto = ir.to_proto(model)
    feeds = [
        {str(value.name): x for value, x in zip(model.graph.inputs, trial.operands, strict=True)}
        for trial in trials
    ]
    function = "modelpress_plugins.targets.onnx.runtime:try_running"
    answers = run_isolated("ONNX Runtime", function, proto.SerializeToString(), feeds)
    if answers is None:  # ONNX Runtime lacks a kernel, which OpenVINO may have.
        from onnx.reference import ReferenceEvaluator

        try:
            answers = [ReferenceEvaluator(proto).run(None, feed) for feed in feeds]
        except Exception as error:  # noqa: BLE001 - its errors share no base class
            answers = [describe(error)] * len(feeds)
    for trial, answer in zip(trials, answers, strict=True):
        if isinstance(answer, str):
            return f"it fails where torch does not: {' '.join(answer.split()):.300}"
        for got, want in compress(zip(answer, trial.results, strict=True), read):
            if difference := _difference(np.asarray(got), want):
                return difference
    return None


def _difference(got: Array, want: Array) -> str | None:
    if got.shape != want.shape:
        return f"it gives the shape {list(got.shape)} instead of {list(want.shape)}"
    if want.dtype.kind != "f":
        return None if np.array_equal(got.astype(want.dtype), want) else "it gives other integers"
    defined = np.isfinite(want)  # Elsewhere the stand-ins are outside the op's domain.
    error = np.abs(got[defined].astype(np.float64) - want[defined]).max(initial=0)
    largest = float(np.abs(want[defined]).max(initial=0))
    if error <= _TOLERANCES[want.dtype.name] * largest + 1e-6:
        return None
    return f"it is off by {error:.3g} in results of up to {largest:.3g}"
