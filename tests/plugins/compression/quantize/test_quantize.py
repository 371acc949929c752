import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import modelpress
from modelpress.api import Context, GridSpec, StageError, execute, is_quantized
from modelpress.testing import build, import_graph, model_of, run_stage, split_of
from modelpress_plugins.compression.quantize.channels import find_groups
from modelpress_plugins.compression.quantize.ranges import Histogram
from modelpress_plugins.compression.quantize.rounding import (
    feedback_of,
    round_in_groups,
    round_nearest,
    round_with_feedback,
)
from modelpress_plugins.compression.quantize.smoothing import ChannelRanges, smoothed
from tests.plugins.compression.quantize.networks import SHAPE, Net, graph_of, kl, quantize, samples
from tests.zoo import CASES, assert_matches

SMOOTHED = ("cases", "convolution", "attention")


def is_pair_safe(integers):
    sizes = np.abs(integers.astype(int))
    return (
        sizes.max() <= 64 if sizes.shape[1] % 2 else (sizes[:, ::2] + sizes[:, 1::2]).max() <= 128
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.sampled_from([(), (1, 1), (3, 2)]), st.integers(0, 99))
def test_every_rounding_is_pair_safe_and_compensation_lowers_the_output_error(inputs, taps, seed):
    rng = np.random.default_rng(seed)
    weight = rng.standard_t(3, (64, inputs, *taps)).astype("f4")
    width = weight[0].size
    rows = (rng.normal(size=(300, 1)) + 0.2 * rng.normal(size=(300, width))).astype("f4")
    nearest = round_nearest(weight, pair_safe=True)
    refined = round_with_feedback(
        weight, nearest, feedback_of(torch.from_numpy(rows.T @ rows)[None]), True
    )
    assert is_pair_safe(nearest.integers) and is_pair_safe(refined.integers)
    assert (np.abs(nearest.dequantize() - weight) <= 0.5001 * nearest.steps()).all()
    plain, better = (
        np.square(rows @ ((q.dequantize() - weight) / q.steps()).reshape(64, -1).T).sum()
        for q in (nearest, refined)
    )
    assert better < plain / 2 or width < 8


def test_four_bit_groups_each_have_their_own_scale():
    weight = np.array([[7.5, -3.2, 0.75, -0.85]], "f4")
    rounded = round_in_groups(weight, GridSpec(bits=4, group_size=2))
    np.testing.assert_allclose(rounded.scale, [[1, 0.1]], rtol=1e-6)
    np.testing.assert_array_equal(rounded.integers, [[7, -3, 7, -8]])


def test_percentile_and_entropy_leave_out_a_stray_outlier():
    values = np.append(np.random.default_rng(0).normal(size=60_000), 30).astype("f4")
    histogram = Histogram(values.min(), values.max())
    histogram.add(values)
    np.testing.assert_allclose(histogram.percentile(99), np.percentile(values, [1, 99]), atol=0.02)
    assert 3 < histogram.entropy(128)[1] < 15


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if case.kind in SMOOTHED])
@pytest.mark.parametrize("everywhere", [False, True])
def test_smoothing_leaves_the_float_model_as_it_was(name, everywhere):
    graph = CASES[name].graph()
    weights = {n["weight"].name for n in graph.nodes if n.op in ("convolution", "linear")}
    seen = ChannelRanges(find_groups(graph, weights))

    def observe(value, array):
        seen.widen(value, array)

    execute(graph, CASES[name].trials()[0], observe=observe)
    for ranges in seen.by_name.values():
        ranges[:, 0] = -50, 50
    changed, _ = smoothed(graph, weights, seen.by_name, 0.7, everywhere) or (graph, None)
    assert_matches(lambda *inputs: execute(changed, inputs), CASES[name])


def with_a_loud_channel(net):
    for writer in (net.stem, net.body):
        writer.weight[0] *= 60
        writer.bias[0] *= 60
    for reader in (net.body, net.mix):
        reader.weight[:, 0] /= 60


def test_smoothing_tames_a_loud_channel_through_a_residual_sum_and_stays_pair_safe():
    graph = graph_of(with_a_loud_channel)
    tamed, context = quantize(graph)
    assert context.facts["smoothing"] != "none"
    assert kl(graph, tamed) < kl(graph, quantize(graph, smoothing=False, budget=None)[0]) / 10
    assert all(is_pair_safe(v.quantized.integers) for v in tamed.constants() if v.quantized)


def test_a_refinement_that_hurts_is_dropped():
    graph = graph_of()
    harsh, context = quantize(graph, ranges="percentile", percentile=60)
    assert context.facts["ranges"] == "minmax" and "no closer" in context.warnings[0]
    assert kl(graph, harsh) == kl(graph, quantize(graph, ranges="minmax")[0])


@pytest.mark.parametrize(
    ("options", "layers"),
    [
        ({}, "stem body mix head"),
        ({"exclude": ["b*", "head"]}, "stem mix"),
        ({"exclude": ["linear"]}, "stem body"),
        ({"scheme": "ncnn"}, "stem body mix head"),
        ({"scheme": "dynamic"}, "mix head"),
        ({"scheme": "weights"}, "stem body mix head"),
        ({"scheme": "weights", "bits": 4}, "mix head"),
    ],
)
def test_each_scheme_covers_its_layers_and_stays_close(options, layers):
    graph = graph_of()
    quantized, _ = quantize(graph, **options)
    assert [node.layer for node in quantized.nodes if is_quantized(node)] == layers.split()
    assert 0 < kl(graph, quantized) < (0.02 if options.get("bits") == 4 else 0.002)
    assert not any(map(is_quantized, graph.nodes))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_top1_drop": 1}, modelpress.InputError, "needs labelled samples"),
        ({"exclude": ["haed"]}, modelpress.InputError, "Did you mean 'head'"),
        ({"exclude": ["*"]}, StageError, "nothing to quantize"),
        ({"max_kl": 0}, StageError, "no layer can be quantized within the budget"),
    ],
)
def test_what_cannot_be_done_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        quantize(graph_of(), **options)


def test_a_kl_budget_is_refused_where_it_could_not_fail():
    graph = import_graph(model_of(nn.Sequential(Net(), nn.Sigmoid()).eval(), [["batch", *SHAPE]]))
    with pytest.raises(modelpress.InputError, match="as after a sigmoid"):
        quantize(graph, max_kl=0.05)


@pytest.mark.parametrize(("jitter", "alike"), [(0, True), (0.01, True), (1, False)])
def test_calibration_samples_that_are_all_alike_get_a_warning(jitter, alike):
    split = split_of(samples(1) + np.float32(jitter) * samples(10, seed=1))
    context = Context(None, splits={"calibration": split})
    run_stage("quantize", graph_of(), context)
    assert ["all alike" in warning for warning in context.warnings] == [True] * alike


def test_a_full_range_build_says_what_it_assumes_and_warns_on_a_lesser_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    graph, _ = quantize(graph_of(), portable=False)
    assert not any(is_pair_safe(v.quantized.integers) for v in graph.constants() if v.quantized)
    full, safe = (
        build("onnx", g, tmp_path / str(g.portable)) for g in (graph, quantize(graph_of())[0])
    )
    assert (full.info.assumes, safe.info.assumes) == (["vnni"], [])
    with warnings.catch_warnings(action="error"):
        modelpress.load(safe.folder)
    with pytest.warns(RuntimeWarning, match="assumes a CPU with VNNI"):
        modelpress.load(full.folder)
