"""The `validate` stage."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from modelpress.api import (
    Build,
    BuildFindings,
    Context,
    Findings,
    Graph,
    StageError,
    Worker,
    execute,
    load_graph,
)
from modelpress_plugins.measuring.validate import ValidateOptions
from modelpress_plugins.measuring.validate.distances import (
    Outputs,
    defect,
    max_error,
    pooled,
    rms_error,
    worst_error,
)
from modelpress_plugins.measuring.validate.fidelity import Fidelity
from modelpress_plugins.measuring.validate.layers import locate, rank
from modelpress_plugins.measuring.validate.modules import locate_in_source
from modelpress_plugins.measuring.validate.reference_runs import Answer, ReferenceRun, make_trials

ALLOWANCES = (("RMS error", rms_error, 2.0), ("largest error", max_error, 2.5))
"""How many times its simulation's error a low-precision build may have. A maximum is noisier."""


def run(builds: Sequence[Build], options: ValidateOptions, context: Context) -> Findings:
    trials = make_trials(context, options.samples)
    fidelity = Fidelity(trials, options, context)
    by_graph = defaultdict(list)
    for build in builds:
        by_graph[build.graph_folder].append(build)
    findings, reference = Findings(), None
    ordered = [build for group in by_graph.values() for build in group]
    for build in context.track(ordered, "checking", len(ordered)):
        if build is by_graph[build.graph_folder][0]:
            reference = _Reference(load_graph(build.graph_folder), trials, options, context)
        assert reference is not None
        try:
            with build.start() as worker:
                answer = _answering_once(worker)
                found = findings.builds[build.id] = reference.judge(build, worker, answer)
                fidelity.judge(build, answer, reference.graph, found)
                found.route = worker.call("route")
        except StageError as error:
            findings.builds[build.id] = BuildFindings(error=str(error))
    return findings


def _answering_once(worker: Worker) -> Answer:
    """The checks share their first trials, which the build need not run again."""
    answers: dict[str, Outputs] = {}

    def answer(trial: ReferenceRun) -> Outputs:
        if trial.name not in answers:
            answers[trial.name] = worker.call("run", trial.inputs)
        return answers[trial.name]

    return answer


class _Reference:
    """A graph, with its result for each trial, that builds are held to."""

    def __init__(
        self,
        graph: Graph,
        trials: Sequence[ReferenceRun],
        options: ValidateOptions,
        context: Context,
    ) -> None:
        self.graph, self.tolerance, self.context = graph, options.tolerance, context
        self.results: list[tuple[ReferenceRun, Outputs]] = []
        self.misses: list[str] = []
        for number, trial in enumerate(trials):
            try:
                # The first runs on NumPy, which shares no kernel with the source or any build.
                outputs = execute(graph, trial.inputs, backend="torch" if number else "numpy")
            except StageError as error:
                self.misses = [f"the graph fails on {trial.name}, which the source takes: {error}"]
            else:
                self.results.append((trial, outputs))
        self.misses = self.misses or self._against_source()

    def _against_source(self) -> list[str]:
        assert self.context.model is not None
        for trial, outputs in self.results:
            if not all(np.isfinite(output).all() for output in trial.source):
                return [
                    f"the source itself gives NaN or infinity on {trial.name}, so nothing can be "
                    "checked. Mend the model, or give `data` that it is made for."
                ]
            if not self.graph.lossy and (fault := self._float_fault(outputs, trial.source)):
                where = locate_in_source(
                    self.graph, self.context.model, trial.inputs, self.tolerance
                )
                return [
                    f"the graph differs from the source on {trial.name}: {fault}. {where} If the "
                    "model branches on its data, import it with `mode: script`."
                ]
        return []

    def _float_fault(self, actual: Outputs, expected: Outputs) -> str | None:
        error = worst_error(actual, expected)
        above = f"max_error {error:.3g} is above the tolerance {self.tolerance:g}"
        flaw = defect(actual, expected, self.graph.output_names)
        return flaw or (above if error > self.tolerance else None)

    def judge(self, build: Build, worker: Worker, answer: Answer) -> BuildFindings:
        exact = build.info.precision == "fp32"
        results = [(trial, outputs) for trial, outputs in self.results if exact or trial.typical]
        actual = [answer(trial) for trial, _ in results]
        errors = [
            worst_error(a, trial.source) for a, (trial, _) in zip(actual, results, strict=True)
        ]
        found = BuildFindings(metrics={"max_error": max(errors, default=math.inf)})
        found.misses += self.misses
        if results:
            judge = self._judge_float if exact else self._judge_rounded
            judge(build, worker, results, actual, found)
        return found

    def _judge_float(
        self,
        build: Build,
        worker: Worker,
        results: Sequence[tuple[ReferenceRun, Outputs]],
        actual: Sequence[Outputs],
        found: BuildFindings,
    ) -> None:
        for (trial, expected), outputs in zip(results, actual, strict=True):
            if fault := self._float_fault(outputs, expected):
                simulation = load_graph(build.simulation_folder)
                probed = self._probe(build, worker, trial)
                where = locate(simulation, trial.inputs, probed, self.tolerance)
                found.misses.append(f"it differs from its graph on {trial.name}: {fault}. {where}")
                return

    def _judge_rounded(
        self,
        build: Build,
        worker: Worker,
        results: Sequence[tuple[ReferenceRun, Outputs]],
        actual: Sequence[Outputs],
        found: BuildFindings,
    ) -> None:
        simulation = load_graph(build.simulation_folder)
        trials, expected = [trial for trial, _ in results], [outputs for _, outputs in results]
        simulated = [execute(simulation, trial.inputs) for trial in trials]
        fault = self._rounded_fault(actual, simulated, expected)
        gaps = list(map(worst_error, actual, simulated))
        trial = trials[gaps.index(max(gaps)) if fault else 0]
        probed = self._probe(build, worker, trial)
        if fault:
            where = locate(simulation, trial.inputs, probed, None)
            found.misses.append(f"it differs from its graph: {fault}. {where}")
        if build.info.precision == "int8":
            found.layers["error"] = rank(simulation, self.graph, trial.inputs, probed)

    def _rounded_fault(
        self, actual: Sequence[Outputs], simulated: Sequence[Outputs], expected: Sequence[Outputs]
    ) -> str | None:
        names = self.graph.output_names
        for what, runs in (("", actual), ("in simulation, ", simulated)):
            for outputs, wanted in zip(runs, expected, strict=True):
                if flaw := defect(outputs, wanted, names):
                    return what + flaw
        for measure, distance, allowance in ALLOWANCES:
            errors = (pooled(distance, runs, expected) for runs in (actual, simulated))
            for name, real, foreseen in zip(names, *errors, strict=True):
                if not real <= allowance * foreseen + self.tolerance:
                    return (
                        f"the {measure} of '{name}' is {real:.3g}, where simulating the build "
                        f"gives {foreseen:.3g}"
                    )
        return None

    def _probe(self, build: Build, worker: Worker, trial: ReferenceRun) -> dict[str, np.ndarray]:
        """The verdict is in by now, and must stand even if the runtime cannot explain it."""
        try:
            return worker.call("probe", trial.inputs)
        except StageError as error:
            self.context.warn(f"cannot read the intermediate values of '{build.id}': {error}")
            return {}
