"""The `evaluate` stage. Samples stream past the source and all builds, and are read once."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Build,
    BuildFindings,
    Context,
    Findings,
    InputError,
    Model,
    StageError,
    Worker,
    load_graph,
    start_workers,
    suggest,
)
from modelpress_plugins.measuring.evaluate import METRICS, EvaluateOptions
from modelpress_plugins.measuring.evaluate.classification import Tally
from modelpress_plugins.measuring.evaluate.scores import ScoreOutput
from modelpress_plugins.measuring.evaluate.user_metrics import OwnMetric, joined

BATCHES_PER_TURN = 8
"""A worker runs this many while the others are paused, so that its weights stay in the caches."""


def run(builds: Sequence[Build], options: EvaluateOptions, context: Context) -> Findings:
    model, split = context.model, context.splits.get("evaluation")
    assert model is not None
    if split is None:
        context.warn("there is nothing to evaluate on: the recipe has no `data`.")
        return Findings()
    own = {name: OwnMetric(code, split.labelled) for name, code in options.metrics.items()}
    batches = context.track(split.batches(), "evaluating", split.batch_count())
    answered = ((turn, [model.run(batch.inputs) for batch in turn]) for turn in _turns(batches))
    turn, expected = next(answered)
    reader = _reader(builds[0], options, model, turn, expected)
    turns = itertools.chain(iter([(turn, expected)]), answered)
    source = _Record(reader, keep=bool(own))
    records = {build.id: _Record(reader, keep=bool(own)) for build in builds}
    with start_workers({build.id: build.start for build in builds}) as (workers, errors):
        for turn, expected in turns:
            for batch, outputs in zip(turn, expected, strict=True):
                source.add(batch, outputs, outputs)
            for id in [id for id in workers if id not in errors]:
                try:
                    for batch, outputs, wanted in zip(
                        turn, _run_alone(workers[id], turn), expected, strict=True
                    ):
                        records[id].add(batch, outputs, wanted)
                except StageError as error:
                    errors[id] = str(error)
    applying = _applying(reader, source.tally, split.labelled, bool(own), context)
    for name, metric in own.items():
        if not metric.measurable:
            context.warn(f"the metric '{name}' needs labels, and the samples have none.")
    accuracy = _only(source.tally.metrics(), applying & {"top1", "top5"})
    findings = Findings(source=accuracy | source.own(own, source))
    for id, record in records.items():
        if id in errors or record.fault:
            misses = [record.fault] if record.fault else []
            findings.builds[id] = BuildFindings(error=errors.get(id), misses=misses)
        else:
            findings.builds[id] = BuildFindings(
                metrics=_only(record.tally.metrics(), applying) | record.own(own, source),
                standard_errors=_only(record.tally.standard_errors(), applying),
            )
    return findings


class _Record:
    """What one build, or the source, has answered so far."""

    def __init__(self, reader: ScoreOutput | None, keep: bool) -> None:
        self.reader, self.keep = reader, keep
        self.tally = Tally()
        self.fault: str | None = None
        self.outputs: list[list[Array]] = []
        self.labels: list[Array] = []

    def add(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> None:
        if not all(np.isfinite(output).all() for output in outputs):
            self.fault = "it gives NaN or infinity on an evaluation sample."
        if self.keep:
            self.outputs.append([_real_rows(batch, output) for output in outputs])
            self.labels += [] if batch.labels is None else [_real_rows(batch, batch.labels)]
        reader = self.reader
        if self.fault or not (
            reader and (reader.scope.metrics or reader.scope.unless_it_classifies)
        ):
            return
        wanted = source[reader.position]
        if len(outputs) != len(source) or outputs[reader.position].shape != wanted.shape:
            self.fault = "its scores have another shape than the source's."
            return
        expected = reader.rows(batch, wanted)
        actual = reader.rows(batch, outputs[reader.position].astype(wanted.dtype))
        if expected and actual:
            self.tally.add(actual.scores, expected.scores, expected.labels, expected.samples)

    def own(self, metrics: Mapping[str, OwnMetric], source: "_Record") -> dict[str, float]:
        arguments = {
            "outputs": list(map(joined, zip(*self.outputs, strict=True))),
            "source": list(map(joined, zip(*source.outputs, strict=True))),
            "labels": joined(self.labels) if self.labels else None,
        }
        return {name: metric(arguments) for name, metric in metrics.items() if metric.measurable}


def _real_rows(batch: Batch, array: Array) -> Array:
    size = len(batch.inputs[0])
    return array[: size - batch.filler] if array.shape[:1] == (size,) else array


def _turns(batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    while turn := list(itertools.islice(batches, BATCHES_PER_TURN)):
        yield turn


def _run_alone(worker: Worker, turn: Sequence[Batch]) -> list[list[Array]]:
    worker.resume()
    try:
        return [worker.call("run", batch.inputs) for batch in turn]
    finally:
        worker.pause()


def _reader(
    build: Build,
    options: EvaluateOptions,
    model: Model,
    turn: Sequence[Batch],
    expected: Sequence[Sequence[Array]],
) -> ScoreOutput | None:
    names, output = [spec.name for spec in build.info.outputs], options.output
    if output is None:
        return None
    position = names.index(str(output)) if output in names else output
    if not (isinstance(position, int) and 0 <= position < len(names)):
        raise InputError(f"the model has no output {output!r}. {suggest(str(output), names)}")
    answers = [(batch, outputs[position]) for batch, outputs in zip(turn, expected, strict=True)]
    return ScoreOutput(load_graph(build.graph_folder), position, options.class_axis, model, answers)


def _applying(
    reader: ScoreOutput | None,
    source: Tally,
    labelled: bool,
    has_own: bool,
    context: Context,
) -> set[str]:
    """The built-in metrics that mean something for this output. Says why the others do not."""
    if reader is None:
        return set()
    scope, top1 = reader.scope, source.metrics().get("top1")
    if scope.unless_it_classifies and top1 is not None and top1 > 50 + 50 / reader.classes:
        return set(METRICS)  # More than half way from chance to perfect.
    if scope.note:
        context.warn(scope.note)
    if scope.metrics and top1 is not None and top1 <= 100 / reader.classes + 2:
        context.warn(
            f"the source's top-1 is {top1:.3g}%, no better than chance, so top1_drop shows "
            "nothing. Check the labels and the preprocessing. For an embedding, give "
            "`output: null`."
        )
    if scope.metrics and top1 is None and not has_own:
        cause = "are not one class index per row of scores" if labelled else "are missing"
        context.warn(f"top-1 needs labelled samples, and the labels {cause}.")
    return set(scope.metrics)


def _only(figures: Mapping[str, float], names: set[str]) -> dict[str, float]:
    return {name: figures[name] for name in METRICS if name in names and name in figures}
