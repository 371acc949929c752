"""Budgets, and the precision that each layer gets under one."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn

from modelpress import InputError
from modelpress.api import Context, execute, is_quantized
from modelpress.testing import run_stage, split_of
from modelpress_plugins.compression.quantize import precision
from tests.plugins.compression.quantize.networks import (
    graph_of,
    kl,
    quantize,
    quantized_on,
    samples,
    spread_error,
)


def with_fragile_weights(net):
    net.mix.weight[:, :2] += torch.tensor([300.0, -300.0])
    for writer in (net.stem, net.body):  # Two equal channels, whose huge weights cancel.
        writer.weight[1], writer.bias[1] = writer.weight[0], writer.bias[0]


class BeforeALogarithm(nn.Module):
    """No grid fits what `bands` reads, while its weights round well."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.bands = nn.Linear(16, 16, bias=False)
        self.hidden, self.head = nn.Linear(16, 32), nn.Linear(32, 4)
        nn.init.uniform_(self.bands.weight, 0.1, 1)

    def forward(self, x):
        return self.head(self.hidden(self.bands(x).log()).relu())


def powers(count, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.uniform(0.1, 1, (count, 16)) * 10 ** rng.uniform(-4, 0, (count, 1))).astype("f4")


class Guarded(BeforeALogarithm):
    def forward(self, x):
        return self.head(self.hidden((self.bands(x) + 1e-4).log()).relu())


def precisions(graph):
    layers = [node for node in graph.nodes if node.op in ("convolution", "linear")]
    return {
        node.layer: "int8"
        if is_quantized(node)
        else "stored"
        if node["weight"].quantized
        else "float"
        for node in layers
    }


def test_by_default_a_layer_whose_input_fits_no_grid_computes_in_float_from_int8_weights():
    model, unseen = Guarded(), powers(200, seed=1)
    assert spread_error(model, quantized_on(model, powers(100), budget=None)[1], unseen) > 0.3
    _, quantized, context = quantized_on(model, powers(100))
    assert precisions(quantized) == {"bands": "stored", "hidden": "int8", "head": "int8"}
    assert spread_error(model, quantized, unseen) < 0.1
    facts = context.facts
    assert facts["budget"] == "spread_error at most 0.1"
    assert (facts["computed_in_float"], facts["kept_in_float"]) == (["bands"], [])
    assert facts["largest_errors"][0].startswith("bands ") and facts["tuning_spread_error"] < 0.1


def test_a_costly_model_is_ranked_in_groups_and_still_meets_the_budget(monkeypatch):
    monkeypatch.setattr(precision, "MOST_RANKING_MACS", 0)
    monkeypatch.setattr(precision, "COARSE_GROUPS", 2)
    model = Guarded()
    _, quantized, _ = quantized_on(model, powers(100))
    assert precisions(quantized) == {"bands": "stored", "hidden": "int8", "head": "int8"}
    assert spread_error(model, quantized, powers(200, seed=1)) < 0.1


def test_a_search_that_meets_nan_goes_on_to_the_layer_that_causes_it():
    _, quantized, _ = quantized_on(BeforeALogarithm(), powers(100))
    assert precisions(quantized) == {"bands": "stored", "hidden": "int8", "head": "int8"}


@pytest.mark.parametrize("options", [{}, {"max_kl": 0.01}, {"budget": {"agreement": 99}}])
def test_a_layer_is_left_wholly_in_float_only_if_its_weights_miss_the_budget(options):
    graph = graph_of(with_fragile_weights)
    assert kl(graph, quantize(graph, smoothing=False, budget=None)[0]) > 0.01
    quantized, context = quantize(graph, 400, smoothing=False, **options)
    assert context.facts["kept_in_float"] == ["mix"]
    assert kl(graph, quantized) < 0.01


def test_a_budget_on_a_labelled_metric_is_met():
    graph = graph_of(with_fragile_weights)
    labels = execute(graph, [samples(400)])[0].argmax(1)
    for options in ({"max_top1_drop": 2}, {"budget": {"top1": 98}}):
        _, context = quantize(graph, 400, labels, smoothing=False, **options)
        assert context.facts["kept_in_float"] == ["mix"]


@pytest.mark.parametrize("options", [{}, {"max_kl": 0.01}])
def test_a_model_that_meets_the_budget_pays_for_no_search(options):
    shown = []
    context = Context(
        None,
        splits={"calibration": split_of(samples(60), fixed_batch=None)},
        progress=lambda items, what, total: shown.append(what) or iter(items),
    )
    quantized = run_stage("quantize", graph_of(), context, **options)
    assert set(precisions(quantized).values()) == {"int8"}
    assert context.facts["kept_in_float"] == context.facts["computed_in_float"] == []
    assert "calibrating" in shown and "ranking layers" not in shown


def test_a_classifiers_default_budget_is_on_kl_and_any_other_models_on_the_spread():
    labels = execute(graph_of(), [samples(60)])[0].argmax(1)
    assert quantize(graph_of(), labels=labels)[1].facts["budget"].startswith("kl at most")
    assert quantize(graph_of())[1].facts["budget"].startswith("spread_error at most")


def test_stand_in_samples_are_not_held_to_the_tasks_measure():
    labels = execute(graph_of(), [samples(60)])[0].argmax(1)
    split = split_of(samples(60), labels=labels, fixed_batch=None)
    split.samples.stand_in = True
    context = Context(None, splits={"calibration": split})
    run_stage("quantize", graph_of(), context)
    assert context.facts["budget"] == "spread_error at most 0.22"


def test_an_explicit_budget_replaces_the_default():
    _, quantized, context = quantized_on(Guarded(), powers(100), budget={"spread_error": 5})
    assert context.facts["budget"] == "spread_error at most 5"
    assert set(precisions(quantized).values()) == {"int8"}


def test_fewer_bits_have_no_default_budget():
    _, context = quantize(graph_of(with_fragile_weights), scheme="weights", bits=4)
    assert "budget" not in context.facts


def test_a_budget_may_be_on_the_users_own_function(tmp_path):
    (tmp_path / "own.py").write_text(
        "def worst(outputs, source):\n    return abs(outputs[0] - source[0]).max()\n"
    )
    model, budget = Guarded(), {"worst": {"max": 0.05, "function": f"{tmp_path}/own.py:worst"}}
    _, quantized, context = quantized_on(model, powers(100), budget=budget)
    assert precisions(quantized)["bands"] == "stored"
    assert 0 < context.facts["tuning_worst"] <= 0.05


def test_where_nothing_fits_the_default_budget_the_graph_stays_float_with_a_warning():
    model = nn.Linear(4, 4)
    with torch.no_grad():
        model.weight[:, :2] = torch.tensor([300.0, -300.0])
    inputs = np.random.default_rng(0).normal(size=(50, 4)).astype("f4")
    inputs[:, 1] = inputs[:, 0]
    _, quantized, context = quantized_on(model, inputs, smoothing=False)
    assert set(precisions(quantized).values()) == {"float"}
    assert "no layer can be quantized within the default budget" in context.warnings[0]


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"agrement": 99}, "Did you mean 'agreement'"),
        ({"latency_ms": 3}, "no metric that a budget can measure"),
        ({"kl": {}}, "Give min or max"),
        ({"kl": "small"}, "valid number"),
        ({"top1": 90}, "a budget on top1 needs labelled samples"),
        ({"agreement": 101}, "even in float the graph has agreement 100"),
    ],
)
def test_a_budget_that_cannot_be_used_is_refused(budget, message):
    with pytest.raises((InputError, ValidationError), match=message):
        quantize(graph_of(), budget=budget)


def test_the_budget_sees_what_clipping_costs_on_held_out_samples():
    torch.manual_seed(0)
    inputs = np.random.default_rng(0).normal(size=(50, 16)).astype("f4")
    inputs[4::10] *= 4  # These are held out.
    _, _, context = quantized_on(nn.Linear(16, 4), inputs, smoothing=False)
    assert context.facts["computed_in_float"] != []


def test_a_cheap_model_is_judged_on_enough_samples_to_see_rare_clipping():
    torch.manual_seed(0)
    inputs = np.random.default_rng(0).normal(size=(100, 16)).astype("f4")
    inputs[1::10] *= 4  # None is among every fifth sample, and all are among every second.
    _, _, context = quantized_on(nn.Linear(16, 4), inputs, smoothing=False)
    assert context.facts["computed_in_float"] != []


@pytest.mark.parametrize("count", [3, 5, 8, 10, 14, 20])
def test_few_samples_neither_hide_harm_nor_make_it_up(count):
    fragile = Guarded()
    fragile.head.bias.data += 50
    inputs = np.float32([np.full(16, [1, 1e-6, 1e-3][index % 3]) for index in range(count)])
    assert precisions(quantized_on(fragile, inputs)[1])["bands"] != "int8"
    sound = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1000))
    inputs = np.random.default_rng(0).uniform(-1, 1, (count, 16)).astype("f4")
    assert "float" not in precisions(quantized_on(sound, inputs)[1]).values()


class WithMore(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.outputs = nn.Linear(16, 8), outputs

    def forward(self, x):
        return self.outputs(x, self.layer(x))


@pytest.mark.parametrize(
    "outputs",
    [lambda x, y: (y, x.log()), lambda x, y: (y, 1 / x.relu()), lambda x, y: (x.argmax(), y)],
    ids=["nan", "infinity", "an integer"],
)
def test_an_odd_output_beside_the_result_changes_nothing(outputs):
    inputs = np.random.default_rng(0).uniform(-1, 1, (60, 16)).astype("f4")
    assert precisions(quantized_on(WithMore(outputs), inputs)[1]) == {"layer": "int8"}
