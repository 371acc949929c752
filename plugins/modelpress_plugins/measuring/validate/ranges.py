"""Where the evaluation samples do not fit the ranges that calibration found."""

from collections.abc import Collection, Sequence

import numpy as np

from modelpress.api import Array, Graph, Value, execute
from modelpress_plugins.measuring.validate.reference_runs import ReferenceRun

FEW_STEPS = 16
"""An input is drowned in a range that is this many times wider than its own."""

CLIPPED = 0.1
"""By what share of its range a layer's value must overshoot to be worth a word."""


def misfit_inputs(graph: Graph, trials: Sequence[ReferenceRun]) -> list[str]:
    """A sentence for each input that lies far outside its range, or is lost in it."""
    notes = []
    for position, value in enumerate(graph.inputs):
        seen = _span([trial.inputs[position] for trial in trials])
        if value.range is None or seen is None:
            continue
        width = value.range[1] - value.range[0]
        if _overshoot(value.range, seen) > width:
            how = "far outside"
        elif 0 < FEW_STEPS * (seen[1] - seen[0]) < width:
            how = "a sliver of"
        else:
            continue
        notes.append(
            f"In the evaluation samples '{value.name}' spans {_text(seen)}, {how} its calibrated "
            f"range, {_text(value.range)}. Calibrate on samples like them, preprocessed alike."
        )
    return notes


def clipped_layer(
    graph: Graph, layers: Collection[str], trials: Sequence[ReferenceRun]
) -> list[str]:
    """A sentence on the one of these layers, if any, whose values overshoot their range most."""
    watched = {
        value: node.layer
        for node in graph.nodes
        if node.layer in layers
        for value in (*node.inputs, *node.outputs)
    }
    worst, notes = CLIPPED, []

    def watch(value: Value, array: Array) -> None:
        nonlocal worst
        if value in watched and value.range and (seen := _span([array])):
            share = _overshoot(value.range, seen) / (value.range[1] - value.range[0] or 1e-30)
            if share > worst:
                worst = share
                notes.append(
                    f"At '{watched[value]}' the evaluation samples span {_text(seen)}, outside the "
                    f"calibrated range, {_text(value.range)}. Calibrate on samples like them, "
                    "with `ranges: minmax`."
                )

    for trial in trials:
        execute(graph, trial.inputs, observe=watch)
    return notes[-1:]


def _span(arrays: Sequence[Array]) -> tuple[float, float] | None:
    finite = [some for array in arrays if (some := array[np.isfinite(array)]).size]
    if not finite:
        return None
    return min(float(some.min()) for some in finite), max(float(some.max()) for some in finite)


def _overshoot(calibrated: tuple[float, float], seen: tuple[float, float]) -> float:
    return max(calibrated[0] - seen[0], seen[1] - calibrated[1])


def _text(span: tuple[float, float]) -> str:
    return f"{span[0]:z.3g} to {span[1]:z.3g}"
