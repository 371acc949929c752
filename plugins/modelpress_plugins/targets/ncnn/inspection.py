"""Values and times by layer, from ncnn and the files as they are on disk."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import ncnn

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.ncnn.runtime import Session

_PROFILED_CALLS = 9
_UNCONVERTED = 1
"""Extract a blob without unpacking or converting it."""


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    session = Session(folder, info, None)
    values = session.details.values
    return dict(zip(values, session.read(inputs, list(values.values()), True), strict=True))


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    """Median milliseconds by layer. An extractor computes only what it is asked for next."""
    session = Session(folder, info, threads)
    # Blobs from the net's own pool would be copied on their way out.
    pool = ncnn.PoolAllocator()
    calls = [_timed_call(session, inputs, pool) for _ in range(_PROFILED_CALLS)]
    return {layer: statistics.median(call[layer] for call in calls) for layer in calls[0]}


def _timed_call(
    session: Session, inputs: Sequence[Array], pool: ncnn.Allocator
) -> dict[str, float]:
    """Its extractors end with it. One that outlived the pool would crash the process."""
    milliseconds: dict[str, float] = defaultdict(float)
    for sample in session.samples(inputs):
        extractor = session.extractor(sample)
        extractor.set_blob_allocator(pool)
        for line in session.lines:
            if line.type != "Input":
                start = time.perf_counter()
                extractor.extract(line.outputs[0], _UNCONVERTED)
                module = session.details.layers.get(line.name, line.name)
                milliseconds[module] += (time.perf_counter() - start) * 1000
    return milliseconds
