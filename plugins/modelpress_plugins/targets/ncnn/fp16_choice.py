"""Choosing the layers that may compute in fp16, by running the unmarked build on samples."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from modelpress.api import Array, BuildInfo, Graph, Split, TensorSpec, Worker
from modelpress_plugins.targets.ncnn.blob_info import Details
from modelpress_plugins.targets.ncnn.fp16_hazards import unfit_layers, with_light_feeders
from modelpress_plugins.targets.ncnn.layers import SOURCES, Layer
from modelpress_plugins.targets.ncnn.network import Network

LARGEST_ERROR = 0.01
"""How far simulated fp16 may move an output, as a share of its largest value."""

_MOST_SAMPLES = 16
_MOST_ELEMENTS = 2_500_000
"""Of larger inputs there are fewer samples, but no fewer than are simulated."""
_SIMULATED_SAMPLES = 4
_MOST_TRIALS = 16
_SESSION = "modelpress_plugins.targets.ncnn.fp16_simulation:Fp16Session"


def fp16_layers(
    layers: Sequence[Layer], graph: Graph, net: Network, folder: Path, details: Details, data: Split
) -> set[Layer]:
    """The layers must be written in `folder` already."""
    specs = [
        TensorSpec.model_validate({"name": value.name, "shape": value.shape, "dtype": value.dtype})
        for value in graph.inputs
    ]
    info = BuildInfo(
        target="ncnn", precision="fp32", inputs=specs, outputs=[], details=details.model_dump()
    )

    def fit(peaks: dict[str, float]) -> list[Layer]:
        unfit = unfit_layers(layers, graph, net, peaks)
        return [layer for layer in layers if layer not in unfit and layer.type not in SOURCES]

    if not fit({}):
        return set()
    samples = _samples(data)
    with Worker("ncnn, finding the ranges of its blobs", _SESSION, folder, info, None) as worker:
        found = [worker.call("peaks", inputs) for inputs in samples]
        candidates = fit({blob: max(peaks[blob] for peaks in found) for blob in found[0]})
        few = samples[:: math.ceil(len(samples) / _SIMULATED_SAMPLES)]
        exact = [worker.call("run_with", (), inputs) for inputs in few]

        def is_close(chosen: list[Layer]) -> bool:
            names = {layer.name for layer in chosen}
            runs = (worker.call("run_with", names, inputs) for inputs in few)
            return all(all(map(_is_close, *pair)) for pair in zip(runs, exact, strict=True))

        kept = _most_of(candidates, is_close)
    return kept - with_light_feeders(layers, set(candidates) - kept)


def _samples(data: Split) -> list[list[Array]]:
    """The inputs of some calls, from all over the data."""
    size = sum(array.size for array in next(data.batches(1)).inputs)
    calls = max(_SIMULATED_SAMPLES, min(_MOST_SAMPLES, _MOST_ELEMENTS // size))
    count = min(len(data), calls * (data.fixed_batch or 1))
    # Halfway between the samples that `validate` takes.
    indices = [data.indices[(2 * place + 1) * len(data) // (2 * count)] for place in range(count)]
    return [batch.inputs for batch in dataclasses.replace(data, indices=indices).batches(1)]


def _is_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.mean(actual != expected) <= LARGEST_ERROR)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, 0, LARGEST_ERROR * peak, equal_nan=True)


def _most_of(candidates: list[Layer], accepts: Callable[[list[Layer]], bool]) -> set[Layer]:
    """Add runs of layers, and halve each run that is refused. What is not tried is left out."""
    kept: list[Layer] = []
    runs = deque([candidates] if candidates else [])
    for _ in range(_MOST_TRIALS):
        if not runs:
            break
        if accepts(kept + (run := runs.popleft())):
            kept += run
        elif middle := len(run) // 2:
            runs += [run[middle:], run[:middle]]
    return set(kept)
