"""Comparing each build with the source on real samples, whatever its simulation allows."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from modelpress.api import Build, BuildFindings, Context, Graph, Spread, Tally, execute, load_graph
from modelpress_plugins.measuring.validate import ValidateOptions
from modelpress_plugins.measuring.validate.distances import Outputs, defect
from modelpress_plugins.measuring.validate.error_attribution import most_pruned, worst_rounded
from modelpress_plugins.measuring.validate.ranges import clipped_layer, misfit_inputs
from modelpress_plugins.measuring.validate.reference_runs import (
    BATCH,
    Answer,
    ReferenceRun,
    further_trials,
)

BLAME_SAMPLES = 8
"""Layers are compared on about this many samples: those that the build gets most wrong."""


class Fidelity:
    def __init__(
        self, trials: Sequence[ReferenceRun], options: ValidateOptions, context: Context
    ) -> None:
        assert context.model is not None
        self._first = [trial for trial in trials if trial.typical]
        self._model, self._options, self._context = context.model, options, context
        self._spread = lru_cache(maxsize=1)(self._find_spread)

    @cached_property
    def _trials(self) -> list[ReferenceRun]:
        return self._first + further_trials(self._context, self._first, self._options.samples)

    def judge(self, build: Build, answer: Answer, graph: Graph, found: BuildFindings) -> None:
        """Add `spread_error` to the findings and, if it is past the bound, a miss."""
        if "evaluation" not in self._context.splits:
            if graph.lossy or build.info.precision != "fp32":
                self._context.warn(
                    f"without `data`, nothing shows that '{build.id}' still follows the source."
                )
            return
        if not math.isfinite(found.metrics["max_error"]):
            return  # Its results cannot be compared with the source's, which is a miss already.
        results = dict(enumerate(map(answer, self._trials)))
        for trial, outputs in zip(self._trials, results.values(), strict=True):
            if flaw := defect(outputs, trial.source, graph.output_names, self._context.task.sets):
                found.misses.append(f"it differs from the source on {trial.name}: {flaw}.")
                return
        spread, bound = self._spread(graph), self._options.max_spread_error
        ratio, subject, of_peaks = spread.error(results)
        found.metrics["spread_error"] = ratio
        misfits = misfit_inputs(graph, self._trials) if graph.scheme and graph.scheme.static else []
        for note in misfits:
            self._context.warn(note[0].lower() + note[1:])
        if bound is not None and ratio > bound and not found.misses:
            measure = "its spread between samples" if spread.varies else "its size"
            measure = "their lead over the rest" if of_peaks else measure
            subject = f"the peaks of {subject}" if of_peaks else subject
            sentences = [
                f"it no longer follows the source: the error of {subject} is {ratio:.3g} times "
                f"{measure}, and max_spread_error allows {bound:g}.",
                *misfits,
                *self._causes(build, graph, results, explained=bool(misfits)),
                "If the loss is meant, raise validate's max_spread_error or set it to null.",
            ]
            found.misses.append(" ".join(sentences))
        if not found.misses and (loss := self._task_loss(results)):
            sentences = [loss, *misfits, *self._causes(build, graph, results, bool(misfits))]
            sentences.append("If the loss is meant, set validate's fidelity_limit.")
            found.misses.append(" ".join(sentences))

    def _task_loss(self, results: Mapping[int, Outputs]) -> str | None:
        """A sentence, if the task's label-free metric is past its limit."""
        task, limit = self._context.task, self._options.fidelity_limit
        if (limit := task.fidelity.limit if limit == "task" else limit) is None:
            return None
        tally, name = Tally([task.fidelity]), task.fidelity.name
        for trial, outputs in zip(self._trials, results.values(), strict=True):
            tally.add(task.rows(trial.batch, outputs, trial.source))
        if (value := tally.values().get(name)) is None:
            self._context.warn(f"these samples give no {name}, so it cannot judge the builds.")
        elif not task.fidelity.worsening(limit, value) <= 0:
            return f"it no longer does the source's job: its {name} is {value:.4g}, past {limit:g}."
        return None

    def _find_spread(self, graph: Graph) -> Spread:
        spread = Spread(graph, self._model.inputs, self._trials, self._context.task.sets)
        if not spread.varies:
            self._context.warn(
                "the source gives one answer to every evaluation sample, so spread_error is "
                "measured against that answer's size. Give more samples, that differ."
            )
        return spread

    def _causes(
        self, build: Build, graph: Graph, results: Mapping[int, Outputs], explained: bool
    ) -> list[str]:
        spread = self._spread(graph)
        ratio = spread.error(results).ratio
        count = max(1, BLAME_SAMPLES // (self._context.splits["evaluation"].fixed_batch or BATCH))
        numbers = sorted(results, key=lambda n: -spread.error({n: results[n]}).ratio)[:count]
        # The worst samples err more than the average one, so errors on them are scaled back.
        scale = ratio / (spread.error({n: results[n] for n in numbers}).ratio or ratio)

        def harm(candidate: Graph) -> float:
            outputs = {n: execute(candidate, self._trials[n].inputs) for n in numbers}
            return scale * spread.error(outputs).ratio

        if (unrounded := harm(graph)) > 0.7 * ratio:
            cut = [f"'{k}' ({v:.0%})" for k, v in most_pruned(graph, self._model).items()]
            return [
                f"Its graph is already at about {unrounded:.2g} in float32.",
                *[f"The layers that lost most weights: {', '.join(cut)}."] * bool(cut),
                "Remove less, or distill for longer and on more samples."
                if graph.lossy
                else "Lower validate's tolerance to find the layer that was imported wrongly.",
            ]
        worst = worst_rounded(load_graph(build.simulation_folder), graph, harm)
        if not worst:
            return ["Lower validate's tolerance to find the layer that diverges."]
        named = ", ".join(f"'{layer}' ({alone:.2g})" for layer, alone in worst.items())
        sentences = [f"The layers that cause most of it, each with its error alone: {named}."]
        if explained:
            return sentences
        if graph.scheme and graph.scheme.static:
            sentences += clipped_layer(graph, worst, [self._trials[n] for n in numbers])
        return [*sentences, self._way_out(graph, list(worst))]

    def _way_out(self, graph: Graph, layers: Sequence[str]) -> str:
        if graph.scheme is None:
            return "Build it at a higher precision."
        # Code in the root module has no path, and is excluded by its op.
        paths = [layer.strip("()") for layer in layers]
        advice = f"Give quantize `exclude: {paths}` to keep them in float, or"
        if graph.scheme.activations is None:
            return f"{advice} more bits or smaller groups."
        task, name = self._context.task, self._context.task.fidelity.name
        name = "spread_error" if task.unmet_need(name, graph, self._trials[0].source) else name
        return f"{advice} a tighter `budget` on `{name}`, to have the choice made for you."
