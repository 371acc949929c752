"""Judging builds' metrics against a recipe's gates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from modelpress.recipe.schema import Gate
from modelpress.results.manifest import Baseline, BuildRecord, GateRecord

Verdict: TypeAlias = tuple[Literal["passed", "missed", "skipped"], str]

HIGHER_IS_BETTER = {"top1", "top5", "agreement", "speedup"}
LOWER_IS_BETTER = {
    "top1_drop",
    "kl",
    "max_error",
    "spread_error",
    "latency_ms",
    "latency_p95_ms",
    "size_mb",
    "macs",
}
TIMED = {"latency_ms", "latency_p95_ms", "speedup"}
_SAME_FOR_ANY_SAMPLES = {*TIMED, "size_mb", "macs"}
_PERCENTAGES = {"top1", "top5", "top1_drop", "agreement"}

_HOW_TO_MEASURE = {
    **dict.fromkeys(("top1", "top5", "top1_drop"), "evaluate, class scores and labelled samples"),
    "agreement": "evaluate, and an output with a score per class",
    "kl": "evaluate, and an output that is one distribution over classes",
    **dict.fromkeys(TIMED, "benchmark"),
    "max_error": "validate",
    "spread_error": "validate, and data",
}


def better_of(gate: Gate) -> str | None:
    metric = gate.metric.partition("/")[0]
    known = (
        "higher" if metric in HIGHER_IS_BETTER else "lower" if metric in LOWER_IS_BETTER else None
    )
    return gate.better or known


def judge(
    gates: Sequence[Gate],
    builds: Mapping[str, Mapping[str, float]],
    baseline: Baseline | None,
    cpu: str,
) -> list[GateRecord]:
    """A record for each gate and each build that it covers. `builds` holds the metrics by id."""
    records = []
    for gate in gates:
        ids: Sequence[str | None] = gate.builds or list(builds) or [None]
        for id in ids:
            metrics = builds.get(id or "", {})
            value = metrics.get(gate.metric)
            if value is None:
                verdicts = [_unmeasured(gate, built=id in builds)]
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
    warnings = []
    for gate in gates:
        bounds = [bound for bound in (gate.min, gate.max) if bound is not None]
        close = []
        for id in gate.builds or builds:
            if id in builds and (value := builds[id].metrics.get(gate.metric)) is not None:
                margin = _margin(gate.metric, builds[id], samples)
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


def _margin(metric: str, build: BuildRecord, samples: int) -> float:
    from scipy.special import stdtrit  # Slow to import, and `deploy check` has no use for it.

    if metric.partition("/")[0] in _SAME_FOR_ANY_SAMPLES:
        return 0.0
    if samples == 1:
        return math.inf
    # An event that n samples never showed may still have a rate of 3 / n: the rule of three.
    unseen = 300 / samples if metric in _PERCENTAGES else 0.0
    return max(stdtrit(samples - 1, 0.975) * build.standard_errors.get(metric, 0.0), unseen)


def _unmeasured(gate: Gate, built: bool) -> Verdict:
    needs = _HOW_TO_MEASURE.get(gate.metric)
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
    family, slash, setting = gate.metric.partition("/")
    if family in TIMED and baseline.cpu != cpu:
        return "skipped", f"the baseline was timed on another CPU, {baseline.cpu}"
    if family in TIMED - {"speedup"}:
        # Machines drift. Scale by how the source, timed beside the build, fared in the two runs.
        names = (f"latency_ms{slash}{setting}", f"speedup{slash}{setting}")
        if not all(run.get(name) for run in (earlier, metrics) for name in names):
            return "skipped", "latency is compared by speed-up, which one run lacks"
        now *= earlier[names[0]] * earlier[names[1]] / (metrics[names[0]] * metrics[names[1]])
    bound = gate.max_regression
    allowed = abs(before) * float(bound[:-1]) / 100 if isinstance(bound, str) else bound or 0.0
    worse = before - now if better_of(gate) == "higher" else now - before
    scaled = " at the baseline's pace" if family in TIMED - {"speedup"} else ""
    change = f"{before:.6g} in {baseline.run_id}, now {now:.6g}{scaled}"
    if worse > allowed + 1e-12 * abs(before):
        return "missed", f"{change}: worse by more than {bound}"
    return "passed", change
