"""Judging builds' metrics against a recipe's gates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from modelpress.host.declarations import Stage
from modelpress.host.metric_catalog import MetricCatalog, installed_metrics
from modelpress.host.metrics import Metric
from modelpress.host.registry import registry
from modelpress.recipe.schema import Gate
from modelpress.results.manifest import Baseline, BuildRecord, GateRecord

Verdict: TypeAlias = tuple[Literal["passed", "missed", "skipped"], str]


def judge(
    gates: Sequence[Gate],
    builds: Mapping[str, Mapping[str, float]],
    baseline: Baseline | None,
    cpu: str,
) -> list[GateRecord]:
    """A record for each gate and each build that it covers. `builds` holds the metrics by id."""
    records, catalog = [], installed_metrics()
    for gate in gates:
        ids: Sequence[str | None] = gate.builds or list(builds) or [None]
        for id in ids:
            metrics = builds.get(id or "", {})
            value = metrics.get(gate.metric)
            if value is None:
                verdicts = [_unmeasured(gate, catalog[gate.metric], built=id in builds)]
            else:
                verdicts = list(_bounds(gate, value))
                if gate.max_regression is not None:
                    verdicts.append(_regression(gate, str(id), metrics, baseline, cpu))
            outcomes = [outcome for outcome, _ in verdicts]
            outcome = min(outcomes, key=["missed", "passed", "skipped"].index)
            reason = "; ".join(text for o, text in verdicts if o == "missed" or outcome != "missed")
            records.append(
                GateRecord(
                    metric=gate.metric, build=id, value=value, outcome=outcome, reason=reason
                )
            )
    return records


def undecided(gates: Sequence[Gate], builds: Mapping[str, BuildRecord], samples: int) -> list[str]:
    """A warning for each gate that other samples of the same kind might well decide otherwise."""
    warnings, catalog = [], installed_metrics()
    for gate in gates:
        bounds = [bound for bound in (gate.min, gate.max) if bound is not None]
        close = []
        for id in gate.builds or builds:
            if id in builds and (value := builds[id].metrics.get(gate.metric)) is not None:
                margin = _margin(gate.metric, catalog, builds[id], samples)
                if any(abs(value - bound) < margin for bound in bounds):
                    within = f" ± {margin:.2g}" if math.isfinite(margin) else ""
                    close.append(f"{id} ({value:z.3g}{within})")
        if close:
            count = "1 sample is" if samples == 1 else f"{samples} samples are"
            warnings.append(
                f"{count} too few to decide the gate on {gate.metric} for {', '.join(close)}: its "
                "bound is within the 95% margin. Evaluate on more samples."
            )
    return warnings


def _margin(metric: str, catalog: MetricCatalog, build: BuildRecord, samples: int) -> float:
    from scipy.special import stdtrit  # Slow to import, and `deploy check` has no use for it.

    if not catalog[metric].is_sampled:
        return 0.0
    if samples == 1:
        return math.inf
    # An event that n samples never showed may still have a rate of 3 / n: the rule of three.
    unseen = 300 / samples if catalog[metric.removesuffix("_drop")].unit == "%" else 0.0
    return max(stdtrit(samples - 1, 0.975) * build.standard_errors.get(metric, 0.0), unseen)


def _unmeasured(gate: Gate, metric: Metric, built: bool) -> Verdict:
    needs = metric.needs
    if metric.measure and not needs:
        labels = "labelled samples, and " * metric.needs_labels
        stages = [s.name for s in registry().declared(Stage) if "metrics" in s.options.model_fields]
        asked = f"{' or '.join(stages)} with `metrics: [{metric.name}]`"
        needs = f"{labels}{asked} or a task that lists it"
    reason = f"not measured: it needs {needs}" if needs else "no stage measured it"
    return "skipped" if gate.optional else "missed", reason if built else "nothing was built"


def _bounds(gate: Gate, value: float) -> Iterator[Verdict]:
    if gate.min is not None:
        met = value >= gate.min
        how = "meets" if met else "is below"
        yield "passed" if met else "missed", f"{value:.6g} {how} the minimum {gate.min:g}"
    if gate.max is not None:
        met = value <= gate.max
        how = "is within" if met else "is above"
        yield "passed" if met else "missed", f"{value:.6g} {how} the maximum {gate.max:g}"


def _regression(
    gate: Gate, id: str, metrics: Mapping[str, float], baseline: Baseline | None, cpu: str
) -> Verdict:
    if baseline is None:
        return "skipped", "there is no earlier passing run to compare with"
    earlier = baseline.builds.get(id, {})
    if gate.metric not in earlier:
        return "skipped", f"the baseline {baseline.run_id} has no such figure"
    before, now = earlier[gate.metric], metrics[gate.metric]
    catalog = installed_metrics()
    metric = replace(catalog[gate.metric], better=gate.better or catalog[gate.metric].better)
    if metric.is_timed and baseline.cpu != cpu:
        return "skipped", f"the baseline was timed on another CPU, {baseline.cpu}"
    if metric.kind == "time":
        # Machines drift. Scale by how the source, timed beside the build, fared in the two runs.
        setting = gate.metric.removeprefix(metric.name)
        pair = catalog.foremost("time")[:1] + catalog.foremost("speedup")[:1]
        names = [name + setting for name in pair]
        if len(names) < 2 or not all(run.get(name) for run in (earlier, metrics) for name in names):
            return "skipped", "latency is compared by speed-up, which one run lacks"
        pace = earlier[names[0]] * earlier[names[1]] / (metrics[names[0]] * metrics[names[1]])
        now = now / pace if catalog[gate.metric].better == "higher" else now * pace
    bound = gate.max_regression
    allowed = abs(before) * float(bound[:-1]) / 100 if isinstance(bound, str) else bound or 0.0
    scaled = " at the baseline's pace" if metric.kind == "time" else ""
    change = f"{before:.6g} in {baseline.run_id}, now {now:.6g}{scaled}"
    if metric.worsening(before, now) > allowed + 1e-12 * abs(before):
        return "missed", f"{change}: worse by more than {bound}"
    return "passed", change
