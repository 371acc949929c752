"""The `evaluate` stage. Samples stream past the source and all builds, and are read once."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from modelpress.api import (
    Answers,
    Array,
    Batch,
    Build,
    BuildFindings,
    Context,
    Findings,
    InputError,
    Metric,
    MetricFunction,
    Rows,
    StageError,
    Tally,
    TaskHandler,
    Worker,
    installed_metrics,
    load_graph,
    start_workers,
    suggest,
)
from modelpress_plugins.measuring.evaluate import EvaluateOptions
from modelpress_plugins.measuring.evaluate.class_drops import ClassComparison
from modelpress_plugins.measuring.evaluate.generated import GeneratedResults
from modelpress_plugins.measuring.evaluate.worst_samples import Answered, WorstSamples

BATCHES_PER_TURN = 8
"""A worker runs this many while the others are paused, so that its weights stay in the caches.
Logits for a whole vocabulary are too large to hold for so many."""


def run(builds: Sequence[Build], options: EvaluateOptions, context: Context) -> Findings:
    model, split = context.model, context.splits.get("evaluation")
    assert model is not None
    if split is None:
        context.warn("there is nothing to evaluate on: the recipe has no `data`.")
        return Findings()
    own = {
        name: MetricFunction(code, split.labelled) for name, code in options.metrics.items() if code
    }
    for name in filter(installed_metrics().__contains__, own):
        context.warn(
            f"{options.metrics[name]} has the name of the installed metric '{name}', and so gets "
            "its title, its unit and which way is better. If it measures something else, rename it."
        )
    asked = context.task.other_metrics(name for name in options.metrics if name not in own)
    batches = context.track(split.batches(), "evaluating", split.batch_count())
    turns_of_batches = _turns(batches, 1 if context.task.decoding else BATCHES_PER_TURN)
    recalled = partial(context.shared.outputs, keep=False)  # `validate` has run some.
    run_source = model.run_on(options.device)
    whose = "source" if options.device == "cpu" else options.device
    answered = (
        (turn, [recalled(whose, run_source, batch.inputs) for batch in turn])
        for turn in turns_of_batches
    )
    turn, expected = next(answered)
    output = _position(builds[0], options.output)
    task = context.task.for_evaluation(
        load_graph(builds[0].graph_folder),
        list(zip(turn, expected, strict=True)),
        output,
        options.class_axis,
    )
    metrics = [metric for metric in (*task.metrics.values(), *asked) if metric.name not in own]
    turns = itertools.chain(iter([(turn, expected)]), answered)
    on_rows = [metric for metric in metrics if metric.name not in task.result_metrics]
    source = _Record(task, on_rows, keep=bool(own))
    records = {build.id: _Record(task, on_rows, keep=bool(own)) for build in builds}
    generated = GeneratedResults(task, model, split, options.examples)
    classes = ClassComparison(task, source.tally)
    decodes = not output  # A task's results come from the first output.
    worst = {id: WorstSamples(task, options.examples, decodes, context.warn) for id in records}
    remaining, folders = iter(split.indices), {build.id: build.folder for build in builds}
    with start_workers({build.id: build.start for build in builds}) as (workers, errors):
        for turn, expected in turns:
            indices = [list(itertools.islice(remaining, _sample_count(batch))) for batch in turn]
            for batch, outputs in zip(turn, expected, strict=True):
                classes.add(source.add(batch, outputs, outputs))
            for id in [id for id in workers if id not in errors]:
                try:
                    results = _run_alone(workers[id], turn, partial(recalled, folders[id]))
                    for batch, places, outputs, wanted in zip(
                        turn, indices, results, expected, strict=True
                    ):
                        rows = records[id].add(batch, outputs, wanted)
                        if task.generates:
                            generated.note(id, places, rows, records[id].tally)
                        elif not records[id].fault:
                            both = Answered(batch, places, outputs, wanted, rows)
                            worst[id].add(both, records[id].tally)
                except StageError as error:
                    errors[id] = str(error)
        if task.generates:
            sound = {id: w for id, w in workers.items() if not (id in errors or records[id].fault)}
            errors |= generated.run(sound, context)
    lacking = [name for name, metric in own.items() if not metric.measurable]
    lacking += [metric.name for metric in asked if metric.needs_labels and not split.labelled]
    for name in lacking:
        context.warn(f"the metric '{name}' needs labels, and the samples have none.")
    of_source = source.tally.values() | generated.source.values()
    for metric in asked:
        if metric.name not in (*of_source, *lacking) and not source.fault:
            context.warn(f"the metric '{metric.name}' ({metric.measure}) gave no figure.")
    # The task also learns of the figures that it does not list, which may make up for its own.
    listed = task.applicable(of_source | dict.fromkeys(own, math.nan), split.labelled, context.warn)
    reported = [metric for metric in metrics if metric in asked or metric.name in listed]
    labelled = [metric.name for metric in reported if metric.needs_labels]
    names = [*labelled, *(f"{name}_drop" for name in labelled), *(m.name for m in reported)]
    findings = Findings(source=_only(of_source, labelled) | source.own(own, source))
    for id, record in records.items():
        if id in errors or record.fault:
            misses = [record.fault] if record.fault else []
            findings.builds[id] = BuildFindings(error=errors.get(id), misses=misses)
        else:
            tallies = record.tally, generated.builds[id]
            values = tallies[0].values() | tallies[1].values()
            uncertainties = tallies[0].standard_errors() | tallies[1].standard_errors()
            findings.builds[id] = BuildFindings(
                metrics=_only(values, names) | record.own(own, source),
                standard_errors=_only(uncertainties, names),
                class_drops=classes.drops(record.tally, names) if worst[id].departs else None,
            )
            # The fallback task would also decode an embedding, as if it were class scores.
            is_understood = bool(listed) or not task.task.fallback
            for example in worst[id].examples(task.fidelity.name in names, is_understood):
                findings.examples.add(id, *example)
            for example in generated.examples(id):
                findings.examples.add(id, *example)
    return findings


class _Record:
    """What one build, or the source, has answered so far."""

    def __init__(self, task: TaskHandler, metrics: Sequence[Metric], keep: bool) -> None:
        self.task, self.metrics, self.keep = task, metrics, keep
        self.tally = Tally(metrics)
        self.fault: str | None = None
        self.answers = Answers()

    def add(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """Count a batch, and return its rows if the task made any."""
        if not all(np.isfinite(output).all() for output in outputs):
            self.fault = "it gives NaN or infinity on an evaluation sample."
        if self.keep:
            self.answers.add(batch, outputs)
        if self.metrics and not self.fault:
            try:
                self.tally.add(rows := self.task.rows(batch, outputs, source))
            except StageError as error:
                self.fault = str(error)
            else:
                return rows
        return None

    def own(self, metrics: Mapping[str, MetricFunction], source: "_Record") -> dict[str, float]:
        arguments = self.answers.arguments(source.answers)
        return {name: metric(arguments) for name, metric in metrics.items() if metric.measurable}


def _turns(batches: Iterator[Batch], size: int) -> Iterator[list[Batch]]:
    while turn := list(itertools.islice(batches, size)):
        yield turn


def _sample_count(batch: Batch) -> int:
    """A long text may make several rows of the inputs."""
    return len(batch.inputs[0] if batch.raw is None else batch.raw) - batch.filler


def _run_alone(
    worker: Worker, turn: Sequence[Batch], recalled: Callable[..., list[Array]]
) -> list[list[Array]]:
    worker.resume()
    try:
        return [recalled(partial(worker.call, "run"), batch.inputs) for batch in turn]
    finally:
        worker.pause()


def _position(build: Build, output: int | str | None) -> int | None:
    names = [spec.name for spec in build.info.outputs]
    position = names.index(str(output)) if output in names else output
    if position is None or (isinstance(position, int) and 0 <= position < len(names)):
        return position
    raise InputError(f"the model has no output {output!r}. {suggest(str(output), names)}")


def _only(figures: Mapping[str, float], names: Collection[str]) -> dict[str, float]:
    return {name: figures[name] for name in names if name in figures}
