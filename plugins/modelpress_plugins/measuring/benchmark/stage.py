"""The `benchmark` stage."""

import dataclasses
import functools
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from modelpress.api import (
    Array,
    Build,
    BuildFindings,
    Context,
    Findings,
    InputError,
    StageError,
    Worker,
    interleave,
    start_workers,
    usable_cores,
)
from modelpress_plugins.measuring.benchmark import BenchmarkOptions

SOURCE = "(source)"
"""No build can have this id."""


def run(builds: Sequence[Build], options: BenchmarkOptions, context: Context) -> Findings:
    findings = Findings(builds={build.id: BuildFindings() for build in builds})
    settings = options.settings()
    inputs = {size: _inputs(context, size) for _, size in settings.values()}
    first = next(iter(settings))
    for threads in dict.fromkeys(count for count, _ in settings.values()):
        if threads > usable_cores():
            context.warn(f"{threads} threads share {usable_cores()} cores, which slows them all.")
        starters = {SOURCE: functools.partial(context.start_source, threads)}
        starters |= {build.id: functools.partial(build.start, threads) for build in builds}
        with start_workers(starters) as (workers, errors):
            if SOURCE in errors:
                raise StageError(errors[SOURCE])
            for suffix, (count, size) in settings.items():
                if count != threads:
                    continue
                running = _working(workers, inputs[size], errors)
                rounds = context.track(range(options.rounds), f"timing{suffix}", options.rounds)
                times = interleave(running, inputs[size], rounds)
                _record(findings, times, {suffix, ""} if suffix == first else {suffix})
                if context.task.generates and size == settings[first][1]:
                    figures = _task_timings(running, options.rounds, context)
                    _add(findings, figures, {suffix, ""} if suffix == first else {suffix})
                for id in running.keys() - {SOURCE}:
                    findings.builds[id].route = running[id].call("route")
            if options.layers and threads == settings[first][0]:
                sound = {id: worker for id, worker in workers.items() if id not in errors}
                _profile(sound, inputs[settings[first][1]], findings, context)
        for id, error in errors.items():
            findings.builds[id].error = error
    if context.task.decoding is None:  # Else one call is a small part of what a build does.
        warn_of_slow_builds(builds, findings, context)
    return findings


def _inputs(context: Context, batch_size: int | None) -> list[Array]:
    """Real samples where they all have one shape; else random ones at the captured sizes."""
    model, split = context.model, context.splits.get("evaluation")
    assert model is not None
    batch = next(iter(model.inputs[0].shape), 1)
    if not isinstance(batch, str) and batch_size not in (None, batch):
        raise InputError(
            f"batch_sizes has {batch_size}, and the model's batch is fixed at {batch}. Make it "
            "dynamic in model.inputs, as in [[batch, 3, 224, 224]]."
        )
    size = batch_size or 1
    if split is None or set(model.dims) - {batch}:
        return model.random_inputs(0, {batch: size} if isinstance(batch, str) else {})
    enough = dataclasses.replace(split, indices=list(split.indices[:size]) * size)
    return next(enough.batches(size)).inputs


def _working(
    workers: Mapping[str, Worker], inputs: Sequence[Array], errors: dict[str, str]
) -> dict[str, Worker]:
    for id in workers.keys() - {SOURCE} - errors.keys():
        try:
            workers[id].call("run", inputs)
        except StageError as error:
            errors[id] = str(error)
    return {id: worker for id, worker in workers.items() if id not in errors}


def _record(findings: Findings, times: Mapping[str, list[list[float]]], suffixes: set[str]) -> None:
    calls = {id: [call for turn in turns for call in turn] for id, turns in times.items()}
    eager = statistics.median(calls[SOURCE])
    for id, milliseconds in calls.items():
        median = statistics.median(milliseconds)
        figures = {"latency_ms": median, "latency_p95_ms": float(np.percentile(milliseconds, 95))}
        if id != SOURCE:
            figures["speedup"] = eager / median
        _add(findings, {id: figures}, suffixes)


def _task_timings(
    workers: Mapping[str, Worker], rounds: int, context: Context
) -> dict[str, dict[str, float]]:
    """The medians of what the task measures itself, on the first sample or a made-up one."""
    task, split = context.task, context.splits.get("evaluation")
    raw = (split and next(split.batches(1)).raw) or list(map(task.read, task.made_up_items()))
    turns = context.track(range(rounds), "timing the task", rounds)
    medians = {}
    for id, results in interleave(workers, raw[0] if raw else None, turns, "time_task").items():
        runs = [run for turn in results for run in turn]
        medians[id] = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    return medians


def _add(findings: Findings, by_id: Mapping[str, Mapping[str, float]], suffixes: set[str]) -> None:
    for id, figures in by_id.items():
        metrics = findings.source if id == SOURCE else findings.builds[id].metrics
        metrics |= {name + suffix: v for suffix in sorted(suffixes) for name, v in figures.items()}


def _profile(
    workers: Mapping[str, Worker], inputs: Sequence[Array], findings: Findings, context: Context
) -> None:
    """Profiling loads a second copy of a build, so each worker is closed once it is done."""
    for worker in workers.values():
        worker.pause()
    workers[SOURCE].close()
    ids = [id for id in workers if id != SOURCE]
    for id in context.track(ids, "timing layers", len(ids)):
        workers[id].resume()
        try:
            if layers := workers[id].call("profile", inputs):
                findings.builds[id].layers["time_ms"] = layers
        except StageError as error:
            context.warn(f"there is no time per layer for {error}")
        workers[id].close()


def warn_of_slow_builds(builds: Sequence[Build], findings: Findings, context: Context) -> None:
    """Compare each compressed build with the largest float32 one for its runtime."""
    latency = {id: found.metrics.get("latency_ms") for id, found in findings.builds.items()}
    timed = [build for build in builds if latency[build.id]]

    def macs(build: Build) -> int:
        return sum(layer.macs for layer in build.info.layers)

    for build in timed:
        floats = [
            b for b in timed if (b.info.target, b.info.precision) == (build.info.target, "fp32")
        ]
        sibling = max(floats, key=macs, default=build)
        compressed = build.info.precision != "fp32" or macs(build) < macs(sibling)
        mine, theirs = latency[build.id] or 0.0, latency[sibling.id] or 0.0
        if compressed and sibling is not build and mine >= theirs:
            context.warn(
                f"'{build.id}' is compressed, yet no faster than '{sibling.id}' on this CPU: "
                f"{mine:.3g} ms against {theirs:.3g} ms."
            )
