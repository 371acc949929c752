"""The `prune` stage: goals, blocks, the refit, and what it refuses."""

import numpy as np
import pydantic
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

import modelpress
from modelpress.api import InputError, StageError
from modelpress.testing import build, import_graph, model_of, run_stage
from modelpress_plugins.compression.prune import goals
from modelpress_plugins.compression.prune.blocks import find_blocks
from tests.plugins.compression.prune.nets import (
    IMAGE,
    Net,
    context_of,
    conv,
    error_of,
    images,
    imported_resnet,
    macs,
    outputs_of,
    resnet,
    weights_of,
    widths,
)
from tests.zoo.case import max_error

UNSEEN = images(20, seed=1)


@pytest.fixture
def graph():
    return imported_resnet()[1]


@pytest.fixture
def context(tmp_path):
    return context_of(tmp_path, calibration=images(40))


@pytest.mark.parametrize("goal", [0.5, 700_000])
def test_a_mac_goal_is_met_closely_in_multiples(graph, context, goal):
    pruned = run_stage("prune", graph, context, macs=goal, multiple=4)

    most = goal if goal > 1 else goal * macs(graph)
    assert 0.85 * most < macs(pruned) <= most
    assert pruned.lossy and not graph.lossy
    *hidden, classes = widths(pruned).values()
    assert classes == 5 and all(width % 4 == 0 for width in hidden)


def test_a_pruned_graph_builds_and_is_the_same_every_time(graph, context, tmp_path):
    first, second = (run_stage("prune", graph, context, macs=0.8, blocks=1) for _ in range(2))
    assert weights_of(first) == weights_of(second)
    run = modelpress.load(build("onnx", first, tmp_path / "onnx").folder)
    assert max_error(run(UNSEEN[:1])[0], outputs_of(first, UNSEEN[:1])) < 1e-5


def test_samples_and_the_refit_each_lower_the_error(graph, context):
    module, options = imported_resnet()[0].module, {"macs": 0.5, "multiple": 4}
    blind = error_of(run_stage("prune", graph, **options), module, UNSEEN)
    chosen = error_of(run_stage("prune", graph, context, refit=False, **options), module, UNSEEN)
    refitted = error_of(run_stage("prune", graph, context, **options), module, UNSEEN)
    assert chosen < blind and refitted < chosen / 5


@pytest.mark.parametrize(
    "reader",
    [
        lambda: nn.Conv2d(4, 2, (3, 2), stride=(2, 1), padding=(2, 0), dilation=(2, 3), bias=False),
        lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, padding=1)),
        lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    ],
)
def test_the_refit_restores_a_channel_that_the_others_determine(reader, context):
    torch.manual_seed(0)
    module = nn.Sequential(conv(3, 4, 1, bias=False), reader()).eval()  # Three colours span four.
    pruned = run_stage(
        "prune", import_graph(model_of(module, [IMAGE])), context, macs=0.8, multiple=1
    )
    assert widths(pruned)["0"] == 3
    assert error_of(pruned, module, UNSEEN) < 1e-3


def test_excluded_layers_and_those_tied_to_them_keep_their_channels(graph, context):
    exclude = ["stem", "body.0"]
    left = widths(run_stage("prune", graph, context, macs=0.6, multiple=4, exclude=exclude))
    assert (left["stem"], left["body.0.a"], left["body.2.b"]) == (16, 32, 16)


def test_a_layer_that_is_called_twice_is_cut_for_each_call(context):
    torch.manual_seed(0)
    module = Net(
        lambda m, x: m.z(m.b(m.b(m.a(x).relu()).relu())), a=conv(3, 8), b=conv(8, 8), z=conv(8, 2)
    ).eval()
    module.z.weight.data[:, 4:] = 0
    graph = import_graph(model_of(module, [IMAGE]))
    saved = 64 * 9 * 4 * (8 + 2)
    pruned = run_stage("prune", graph, context, macs=macs(graph) - saved, multiple=4)
    assert error_of(pruned, module, UNSEEN) < 1e-10


@pytest.mark.parametrize(
    "options", [{"blocks": 1}, {"blocks": "body.1"}, {"macs": 0.7, "channels": False}]
)
def test_a_block_that_adds_nothing_goes_whole(options, context):
    module = resnet()
    for parameter in module.body[1].b.parameters():
        nn.init.zeros_(parameter)
    pruned = run_stage("prune", import_graph(model_of(module, [IMAGE])), context, **options)
    assert context.facts["removed_blocks"] == ["body.1"]
    assert not any(layer.startswith("body.1") for layer in widths(pruned))
    assert error_of(pruned, module, UNSEEN) < 1e-10


def test_blocks_are_sums_with_a_shortcut_and_not_of_two_equal_branches():
    projection = nn.Sequential(nn.Conv2d(3, 8, 1, 2), nn.BatchNorm2d(8))
    twins = Net(lambda m, x: m.a(x) + m.b(x), a=conv(8, 8), b=conv(8, 8))
    module = nn.Sequential(BasicBlock(3, 8, 2, projection), twins, BasicBlock(8, 8)).eval()
    blocks = find_blocks(import_graph(model_of(module, [IMAGE])))
    assert [block.name for block in blocks] == ["0", "2"]


def test_a_latency_goal_follows_what_is_measured(graph, context, monkeypatch):
    """With a stand-in clock, on which a third of the time does not depend on the MACs."""

    def clock(self, graphs):
        return [1 + 2 * macs(timed) / macs(graph) for timed in graphs]

    monkeypatch.setattr(goals.LatencyGoal, "_time", clock)
    for goal in ({"latency_ms": 2}, {"speedup": 1.5}):
        pruned = run_stage("prune", graph, context, multiple=2, refit=False, **goal)
        assert 0.42 < macs(pruned) / macs(graph) <= 0.5


def test_a_latency_that_the_real_runtime_cannot_reach_is_an_error(graph, context):
    with pytest.raises(StageError, match=r"cannot reach 1e-06 ms in onnx.* the graph has \S+ ms"):
        run_stage("prune", graph, context, latency_ms=1e-6, threads=1)


def test_a_goal_that_is_met_already_changes_nothing(graph, context):
    pruned = run_stage("prune", graph, context, macs=1)
    assert not pruned.lossy and weights_of(pruned) == weights_of(graph)
    assert "nothing was pruned" in context.warnings[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"macs": 0.1}, StageError, r"cannot reach 179,\d+ MACs .* has 912,\d+ MACs"),
        ({"macs": 0.001, "channels": False}, StageError, "without any residual block"),
        ({"macs": 0.5, "exclude": "stme"}, InputError, "Did you mean 'stem'"),
        ({"blocks": 4}, InputError, "3 residual blocks can be removed"),
        ({"blocks": ["body.7"]}, InputError, "Those are: body.0, body.1, body.2"),
        ({"speedup": 2, "runtime": "quantize"}, InputError, "quantize"),
        ({}, pydantic.ValidationError, "no goal"),
        ({"macs": 0.5, "speedup": 2}, pydantic.ValidationError, "only one goal"),
    ],
)
def test_what_cannot_be_done_is_an_error(graph, context, options, error, message):
    with pytest.raises(error, match=message):
        run_stage("prune", graph, context, **options)


def test_without_samples_blocks_must_be_named(graph):
    with pytest.raises(InputError, match=r"list the blocks by name: body\.0"):
        run_stage("prune", graph, blocks=1)


def test_a_quantized_graph_is_refused(graph, context):
    quantized = graph.copy()
    quantized.scheme = "affine"
    with pytest.raises(InputError, match="before quantize"):
        run_stage("prune", quantized, context, macs=0.6)


def test_a_sample_with_nan_is_refused(graph, tmp_path):
    samples = images(10)
    samples[-1, 0, 0, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        run_stage("prune", graph, context_of(tmp_path, calibration=samples), macs=0.6)
