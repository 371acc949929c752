"""Latency of every build, timed beside the eager source."""

import itertools
from typing import Annotated

from pydantic import Field, PositiveInt

from modelpress.api import (
    Metric,
    Options,
    Stage,
    hookimpl,
    installed_metrics,
    one_or_many,
    usable_cores,
)

METRICS = (
    Metric(
        name="latency_ms",
        summary="The median time of one call.",
        better="lower",
        unit="ms",
        kind="time",
        needs="benchmark",
        title="Latency",
    ),
    Metric(
        name="latency_p95_ms",
        summary="The time that 95% of the calls stay within.",
        better="lower",
        unit="ms",
        kind="time",
        needs="benchmark",
        title="Latency, p95",
        in_table=False,
    ),
    Metric(
        name="speedup",
        summary="The eager source's latency over the build's, timed in the same run.",
        better="higher",
        unit="\N{MULTIPLICATION SIGN}",
        kind="speedup",
        needs="benchmark",
        title="Speed-up",
        decimals=2,
        gives_way_to=("latency_ms",),
    ),
)
MOST_THREADS_BY_DEFAULT = 4

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1), one_or_many(PositiveInt)]


class BenchmarkOptions(Options):
    threads: Sizes | None = None
    """One count or several. Default: the machine's cores, up to four."""
    batch_sizes: Sizes | None = None
    """One or several, for a model with a dynamic batch. Default: 1, or the model's fixed batch."""
    rounds: PositiveInt = 5
    """How many turns of a quarter of a second each build gets."""
    layers: bool = True
    """Whether to record the time per layer too, where the runtime exposes it."""

    def settings(self) -> dict[str, tuple[int, int | None]]:
        """Threads and batch size, by the suffix that names their metrics."""
        threads = self.threads or (min(usable_cores(), MOST_THREADS_BY_DEFAULT),)
        sizes = self.batch_sizes or (None,)
        settings = {}
        for count, size in itertools.product(threads, sizes):
            varied = [f"batch{size}"] * (len(sizes) > 1) + [f"threads{count}"] * (len(threads) > 1)
            settings["/" + "_".join(varied) if varied else ""] = (count, size)
        return settings


def metric_names(options: BenchmarkOptions) -> list[str]:
    metrics = [*METRICS, *(m for m in installed_metrics().values() if m.timed_by_task)]
    return [metric.name + suffix for suffix in {"", *options.settings()} for metric in metrics]


@hookimpl
def modelpress_metrics() -> tuple[Metric, ...]:
    return METRICS


@hookimpl
def modelpress_stages() -> list[Stage]:
    return [
        Stage(
            name="benchmark",
            summary="Time every build, interleaved with the eager source.",
            takes="builds",
            gives="metrics",
            run="modelpress_plugins.measuring.benchmark.stage:run",
            options=BenchmarkOptions,
            splits=("evaluation",),
            metrics=metric_names,
            cacheable=False,
        )
    ]
