"""Checking a build as it computes where its runtime turns to fp16, such as on a phone."""

from collections.abc import Mapping, Sequence

import numpy as np

from modelpress.api import Array, BuildFindings, OutputSets, Worker
from modelpress_plugins.measuring.validate.distances import Outputs, defect, max_error, rms_error
from modelpress_plugins.measuring.validate.reference_runs import ReferenceRun

CHANGED_SHARE = 0.1
"""Of classes, indices or a set's members, near ties may change this share."""


def judge_fp16(
    worker: Worker,
    actual: Mapping[ReferenceRun, Outputs],
    names: Sequence[str],
    sets: OutputSets | None,
    limit: float | None,
    found: BuildFindings,
) -> None:
    """Add `fp16_error` to the findings, or a miss. `actual` is what the build gives here."""
    pairs = []
    for trial, outputs in actual.items():
        if (halved := worker.call("run_in_fp16", trial.inputs)) is None:
            return
        if flaw := defect(halved, outputs, names, sets):
            found.misses.append(_miss(f"{flaw} on {trial.name}"))
            return
        pairs.append((halved, outputs))
    covered = sets.positions(pairs[0][1]) if sets else ()
    faults, errors = [], []
    if sets and (error := sets.error(pairs)) > CHANGED_SHARE:
        faults.append(f"its sets change by {error:.3g}")
    for position, name in enumerate(names):
        if position in covered:
            continue
        got, want = (_joined(side, position) for side in zip(*pairs, strict=True))
        if want.dtype.kind == "f":
            errors.append(error := max_error(got, want))
            # A few results may well fall on the other side of a threshold.
            if limit is not None and min(error, rms_error(got, want)) > limit:
                faults.append(f"'{name}' moves by {error:.3g}, and max_fp16_error is {limit:g}")
        elif (changed := np.count_nonzero(got != want)) > max(1, CHANGED_SHARE * want.size):
            faults.append(f"{changed} of the {want.size} elements of '{name}' change")
    if errors:
        found.metrics["fp16_error"] = max(errors)
    if faults and limit is not None:
        found.misses.append(_miss(faults[0]))


def _joined(results: Sequence[Outputs], position: int) -> Array:
    return np.concatenate([outputs[position] for outputs in results], axis=None)


def _miss(fault: str) -> str:
    return (
        f"with fp16 simulated, as its runtime computes on a phone, {fault}. Have the target keep "
        "its layers in float32: for ncnn, give `fp16_layers: none`."
    )
