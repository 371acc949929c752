"""The `validate` stage."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from modelpress.api import (
    Array,
    Build,
    BuildFindings,
    Context,
    Findings,
    Inference,
    StageError,
    Worker,
    execute,
    load_graph,
)
from modelpress_plugins.measuring.validate import ValidateOptions
from modelpress_plugins.measuring.validate.distances import (
    Distance,
    Outputs,
    aligned,
    defect,
    max_error,
    rms_error,
    worst_error,
)
from modelpress_plugins.measuring.validate.fidelity import Fidelity
from modelpress_plugins.measuring.validate.half_precision import judge_fp16
from modelpress_plugins.measuring.validate.layers import locate, rank
from modelpress_plugins.measuring.validate.modules import locate_in_source
from modelpress_plugins.measuring.validate.own_rounding import rounding_slack, with_ties_tipped
from modelpress_plugins.measuring.validate.reference_runs import Answer, ReferenceRun, make_trials
from modelpress_plugins.measuring.validate.steps import StepCheck

Results = dict[ReferenceRun, Outputs]

ALLOWANCES = (("RMS error", rms_error, 2.0), ("largest error", max_error, 2.5))
"""How many times its simulation's error a low-precision build may have. A maximum is noisier."""

SETS_ALLOWANCE, SETS_SLACK = 2.0, 0.1
"""The same for sets, and what is added to it, since one member more or less is a large step."""


def run(builds: Sequence[Build], options: ValidateOptions, context: Context) -> Findings:
    trials = make_trials(context, options.samples)
    fidelity = Fidelity(trials, options, context)
    steps = StepCheck(context, options.tolerance) if context.task.decoding else None
    # The builds of one graph follow each other, so that only one graph is in memory.
    folders = [build.graph_folder for build in builds]
    ordered = sorted(builds, key=lambda build: folders.index(build.graph_folder))
    findings, reference = Findings(), None
    for build in context.track(ordered, "checking", len(ordered)):
        if reference is None or reference.folder != build.graph_folder:
            reference = _Reference(build.graph_folder, trials, options.tolerance, context)
        try:
            with build.start() as worker:
                answer = _answering_once(build, worker, context)
                found = findings.builds[build.id] = reference.judge(build, worker, answer)
                fidelity.judge(build, answer, reference.graph, found)
                if steps and not found.misses:
                    steps.judge(build, worker, found)
                if not found.misses:
                    actual = {trial: answer(trial) for trial in trials if trial.typical}
                    names, limit = reference.graph.output_names, options.max_fp16_error
                    judge_fp16(worker, actual, names, reference.sets, limit, found)
                found.route = worker.call("route")
        except StageError as error:
            findings.builds[build.id] = BuildFindings(error=str(error))
    return findings


def _answering_once(build: Build, worker: Worker, context: Context) -> Answer:
    """The checks share their first trials, which the build need not run again."""
    run = functools.partial(worker.call, "run")
    return functools.cache(lambda trial: context.shared.outputs(build.folder, run, trial.inputs))


class _Reference:
    """A graph, with its result for each trial, that builds are compared with."""

    def __init__(
        self, folder: Path, trials: Sequence[ReferenceRun], tolerance: float, context: Context
    ) -> None:
        self.folder, self.graph = folder, load_graph(folder)
        self.tolerance, self.context = tolerance, context
        self.sets = context.task.sets
        self.results: Results = {}
        self.misses: list[str] = []
        # The first runs on NumPy, which shares no kernel with the source or any build.
        first, rest = functools.partial(execute, self.graph, backend="numpy"), Inference(self.graph)
        for number, trial in enumerate(trials):
            try:
                self.results[trial] = rest(trial.inputs) if number else first(trial.inputs)
            except StageError as error:
                self.misses = [f"the graph fails on {trial.name}, which the source takes: {error}"]
        self.tolerance += rounding_slack(self.graph, self.results)
        self.misses = self.misses or self._against_source()

    def _against_source(self) -> list[str]:
        model = self.context.model
        assert model is not None
        for trial, outputs in self.results.items():
            if not trial.is_finite:
                return [
                    f"the source itself gives NaN or infinity on {trial.name}, so nothing can be "
                    "checked. Mend the model, or give `data` that it is made for."
                ]
            if not self.graph.lossy and (fault := self._float_fault(outputs, trial.source)):
                where = locate_in_source(self.graph, model, trial.inputs, self.tolerance)
                advice = self._advice_on_order() or (
                    " Give the input a fixed size, or trace it on a photo, from model.example."
                    if self.sets
                    else " If the model branches on its data, import it with `mode: script`."
                )
                return [
                    f"the graph differs from the source on {trial.name}: {fault}. {where}{advice}"
                ]
        return []

    def _advice_on_order(self) -> str:
        if self.sets or not any(node.op.endswith("::nms") for node in self.graph.walk()):
            return ""
        return (
            " Its boxes were compared row by row. To compare them as sets, give model.task: "
            "{uses: object-detection, layout: boxes}."
        )

    def _error(self, actual: Outputs, expected: Outputs) -> float:
        return worst_error(*aligned(self.sets, actual, expected, self.tolerance))

    def _float_fault(self, actual: Outputs, expected: Outputs) -> str | None:
        actual, expected = aligned(self.sets, actual, expected, self.tolerance)
        error = worst_error(actual, expected)
        above = f"max_error {error:.3g} is above the tolerance {self.tolerance:g}"
        flaw = defect(actual, expected, self.graph.output_names)
        return flaw or (above if error > self.tolerance else None)

    def judge(self, build: Build, worker: Worker, answer: Answer) -> BuildFindings:
        exact = build.info.precision == "fp32"
        actual = {trial: answer(trial) for trial in self.results if exact or trial.typical}
        errors = [self._error(outputs, trial.source) for trial, outputs in actual.items()]
        found = BuildFindings(metrics={"max_error": max(errors, default=math.inf)})
        found.misses += self.misses
        if exact:
            found.misses += self._float_misses(build, worker, actual)
        elif actual:
            self._judge_rounded(build, worker, actual, found)
        return found

    def _float_misses(self, build: Build, worker: Worker, actual: Results) -> list[str]:
        for trial, outputs in actual.items():
            fault = self._float_fault(outputs, self.results[trial])
            others = with_ties_tipped(self.graph, trial.inputs)
            if fault and all(self._float_fault(outputs, other) for other in others):
                simulation = load_graph(build.simulation_folder)
                probed = self._probe(build, worker, trial)
                where = locate(simulation, trial.inputs, probed, self.tolerance)
                where += self._advice_on_order()
                return [f"it differs from its graph on {trial.name}: {fault}. {where}"]
        return []

    def _judge_rounded(
        self, build: Build, worker: Worker, actual: Results, found: BuildFindings
    ) -> None:
        simulation = load_graph(build.simulation_folder)
        simulate = Inference(simulation)
        simulated: Results = {trial: simulate(trial.inputs) for trial in actual}
        fault = self._rounded_fault(actual, simulated)
        furthest = max(actual, key=lambda trial: self._error(actual[trial], simulated[trial]))
        trial = furthest if fault else next(iter(actual))
        probed = self._probe(build, worker, trial)
        if fault:
            where = locate(simulation, trial.inputs, probed, None) + self._advice_on_order()
            found.misses.append(f"it differs from its graph: {fault}. {where}")
        if build.info.precision == "int8":
            found.layers["error"] = rank(simulation, self.graph, trial.inputs, probed)

    def _rounded_fault(self, actual: Results, simulated: Results) -> str | None:
        names = self.graph.output_names
        for what, runs in (("", actual), ("in simulation, ", simulated)):
            for trial, outputs in runs.items():
                if flaw := defect(outputs, self.results[trial], names, self.sets):
                    return what + flaw
        covered = self.sets.positions(next(iter(self.results.values()))) if self.sets else ()
        if self.sets:
            real, foreseen = (
                self.sets.error([(runs[trial], self.results[trial]) for trial in actual])
                for runs in (actual, simulated)
            )
            if not real <= SETS_ALLOWANCE * foreseen + SETS_SLACK:
                return f"its sets differ by {real:.3g}, where simulating it gives {foreseen:.3g}"
        for measure, distance, allowance in ALLOWANCES:
            errors = (_pooled(distance, runs, self.results) for runs in (actual, simulated))
            for position, (name, real, foreseen) in enumerate(zip(names, *errors, strict=True)):
                if position not in covered and not real <= allowance * foreseen + self.tolerance:
                    return (
                        f"the {measure} of '{name}' is {real:.3g}, where simulating the build "
                        f"gives {foreseen:.3g}"
                    )
        return None

    def _probe(self, build: Build, worker: Worker, trial: ReferenceRun) -> dict[str, Array]:
        """The verdict is in by now, and must stand even if the runtime cannot explain it."""
        try:
            return worker.call("probe", trial.inputs)
        except StageError as error:
            self.context.warn(f"cannot read the intermediate values of '{build.id}': {error}")
            return {}


def _pooled(distance: Distance, actual: Results, expected: Results) -> list[float]:
    """Each output's distance over all trials at once, which is steadier than any one trial's."""

    def joined(results: Results) -> list[Array]:
        by_output = zip(*(results[trial] for trial in actual), strict=True)
        return [np.concatenate(arrays, axis=None) for arrays in by_output]

    return list(map(distance, joined(actual), joined(expected)))
