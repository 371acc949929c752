import pytest

from modelpress.recipe.schema import Gate
from modelpress.results.gates import judge, undecided
from modelpress.results.manifest import Baseline, BuildRecord
from tests.runs import make_build

BEFORE = {"top1": 80.0, "kl": 0.02, "latency_ms": 10.0, "speedup": 5.0, "f1": 0.9}


def outcome(now, cpu="a", baseline=BEFORE, **gate):
    earlier = baseline and Baseline(run_id="r", cpu="a", builds={"b": baseline})
    (record,) = judge([Gate(**gate)], {"b": now}, earlier, cpu)
    return record.outcome


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ({"metric": "kl", "max": 0.02}, "passed"),
        ({"metric": "kl", "max": 0.019}, "missed"),
        ({"metric": "kl", "max": 0}, "missed"),
        ({"metric": "top1", "min": 80}, "passed"),
        ({"metric": "top1", "min": 70, "max": 79}, "missed"),
        ({"metric": "top1", "min": 81, "optional": True}, "missed"),
        ({"metric": "top5", "min": 1}, "missed"),
        ({"metric": "top5", "min": 1, "optional": True}, "skipped"),
        ({"metric": "kl", "max": 1, "builds": "unbuilt"}, "missed"),
    ],
)
def test_bounds(gate, expected):
    assert outcome(BEFORE, **gate) == expected


def test_a_gate_with_no_build_to_judge_is_missed():
    assert [record.outcome for record in judge([Gate(metric="kl", max=1)], {}, None, "a")] == [
        "missed"
    ]


@pytest.mark.parametrize(
    ("metric", "now", "bound", "expected"),
    [
        ("top1", 79.5, 0.5, "passed"),
        ("top1", 79.4, 0.5, "missed"),
        ("top1", 99.0, 0, "passed"),
        ("kl", 0.0219, "10%", "passed"),
        ("kl", 0.0221, "10%", "missed"),
        ("kl", 0.001, 0, "passed"),
        ("speedup", 4.0, "10%", "missed"),
    ],
)
def test_regression_counts_only_in_the_bad_direction(metric, now, bound, expected):
    assert outcome({metric: now}, metric=metric, max_regression=bound) == expected


def test_an_own_metric_regresses_the_way_that_the_gate_says():
    assert outcome({"f1": 0.5}, metric="f1", max_regression=0.1, better="higher") == "missed"
    assert outcome({"f1": 0.5}, metric="f1", max_regression=0.1, better="lower") == "passed"


def test_latency_is_compared_by_speedup_and_only_between_like_cpus():
    gate = {"metric": "latency_ms", "max_regression": "10%"}
    assert outcome({"latency_ms": 20.0, "speedup": 5.0}, **gate) == "passed"  # A busy machine.
    assert outcome({"latency_ms": 9.0, "speedup": 4.0}, **gate) == "missed"
    assert outcome({"latency_ms": 9.0, "speedup": 4.0}, cpu="b", **gate) == "skipped"
    assert outcome({"top1": 1.0}, cpu="b", metric="top1", max_regression=1) == "missed"


def test_without_a_baseline_only_the_fixed_bounds_count():
    assert outcome(BEFORE, baseline=None, metric="kl", max_regression=0) == "skipped"
    assert outcome(BEFORE, baseline=None, metric="kl", max_regression=0, max=0.01) == "missed"


@pytest.mark.parametrize(
    ("metric", "value", "error", "samples", "doubtful"),
    [
        ("top1_drop", 0.0, None, 1, True),
        ("kl", 0.001, None, 1, True),
        ("top1_drop", 0.0, 0.0, 50, True),  # No change in 50 samples allows a rate of 6%.
        ("top1_drop", 0.6, 0.3, 900, True),
        ("top1_drop", 1.4, 0.3, 900, True),
        ("top1_drop", 0.1, 0.3, 900, False),
        ("kl", 0.5, 0.1, 50, False),
        ("size_mb", 0.99, None, 1, False),
    ],
)
def test_a_gate_within_the_margin_gets_a_warning(metric, value, error, samples, doubtful):
    errors = {} if error is None else {metric: error}
    build = BuildRecord(**make_build("int8", **{metric: value}), standard_errors=errors)
    warnings = undecided([Gate(metric=metric, max=1)], {"b": build}, samples)
    assert [f"too few to decide the gate on {metric} for b" in w for w in warnings] == [
        True
    ] * doubtful
