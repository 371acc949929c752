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
    StageError,
    Worker,
    class_scores,
    start_workers,
    suggest,
)
from modelpress_plugins.evaluate import EvaluateOptions
from modelpress_plugins.evaluate.classification import Tally
from modelpress_plugins.evaluate.own_metrics import OwnMetric, joined

BATCHES_PER_TURN = 8
"""A worker runs this many while the others are paused, so that its weights stay in the caches."""


def run(builds: Sequence[Build], options: EvaluateOptions, context: Context) -> Findings:
    model, split = context.model, context.splits.get("evaluation")
    assert model is not None
    if split is None:
        context.warn("there is nothing to evaluate on: the recipe has no `data`.")
        return Findings()
    own = {name: OwnMetric(code, split.labelled) for name, code in options.metrics.items()}
    position = _position(options.output, builds[0])
    source = _Record(position, options.class_axis, keep=bool(own))
    records = {build.id: _Record(position, options.class_axis, bool(own)) for build in builds}
    batches = context.track(split.batches(), "evaluating", split.batch_count())
    with start_workers({build.id: build.start for build in builds}) as (workers, errors):
        for turn in _turns(batches):
            expected = [model.run(batch.inputs) for batch in turn]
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
    _explain_gaps(source, split.labelled, own, context)
    findings = Findings(source=source.tally.accuracy() | source.own(own, source))
    for id, record in records.items():
        if id in errors or record.fault:
            misses = [record.fault] if record.fault else []
            findings.builds[id] = BuildFindings(error=errors.get(id), misses=misses)
        else:
            metrics = record.tally.against(source.tally) | record.own(own, source)
            findings.builds[id] = BuildFindings(metrics=metrics)
    return findings


class _Record:
    """What one build, or the source, has answered so far."""

    def __init__(self, position: int, class_axis: int | None, keep: bool) -> None:
        self.position, self.class_axis, self.keep = position, class_axis, keep
        self.tally = Tally()
        self.fault: str | None = None
        self.outputs: list[list[Array]] = []
        self.labels: list[Array] = []

    def add(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> None:
        outputs, source = ([_real_rows(batch, a) for a in arrays] for arrays in (outputs, source))
        labels = None if batch.labels is None else _real_rows(batch, batch.labels)
        if not all(np.isfinite(output).all() for output in outputs):
            self.fault = "it gives NaN or infinity on an evaluation sample."
        if self.keep:
            self.outputs.append(outputs)
            self.labels += [] if labels is None else [labels]
        expected = class_scores(source[self.position], self.class_axis)
        if expected is None or self.fault:
            return
        if (
            len(outputs) != len(source)
            or outputs[self.position].shape != source[self.position].shape
        ):
            self.fault = "its scores have another shape than the source's."
            return
        classes = labels is not None and labels.dtype.kind in "iub" and labels.size == len(expected)
        scores = class_scores(outputs[self.position].astype(expected.dtype), self.class_axis)
        assert scores is not None
        self.tally.add(scores, expected, labels.ravel() if labels is not None and classes else None)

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


def _position(output: int | str, build: Build) -> int:
    names = [spec.name for spec in build.info.outputs]
    if output in names:
        return names.index(str(output))
    if isinstance(output, int) and 0 <= output < len(names):
        return output
    raise InputError(f"the model has no output {output!r}. {suggest(str(output), names)}")


def _explain_gaps(
    source: _Record, labelled: bool, own: Mapping[str, OwnMetric], context: Context
) -> None:
    if not source.tally.samples and not own:
        context.warn(
            "the output is not a score per class, so there is no accuracy to measure. Choose "
            "another with `output`, give its `class_axis`, or add `metrics` of your own."
        )
    elif source.tally.samples and not source.tally.labelled and not own:
        cause = "are not one class index per row of scores" if labelled else "are missing"
        context.warn(f"top-1 needs labelled samples, and the labels {cause}.")
    for name, metric in own.items():
        if not metric.measurable:
            context.warn(f"the metric '{name}' needs labels, and the samples have none.")
