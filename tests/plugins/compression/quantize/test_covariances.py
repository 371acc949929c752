import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import Context, Judge
from modelpress.testing import import_graph, model_of, run_stage, split_of
from modelpress_plugins.compression.quantize.calibration import Calibration
from modelpress_plugins.compression.quantize.covariances import Covariance
from modelpress_plugins.compression.quantize.linear_algebra import factor_in_place
from modelpress_plugins.compression.quantize.smoothing import smoothed


@pytest.mark.parametrize(("exact", "bound"), [(True, 1e-5), (False, 2e-3)])
@pytest.mark.parametrize(("groups", "width"), [(1, 1100), (1, 513), (3, 40)])
def test_a_covariance_holds_however_unlike_its_columns_are(groups, width, exact, bound):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1500, groups, width)).clip(0) * 10 ** rng.uniform(-4, 4, width)
    covariance = Covariance(width, groups, exact=exact)
    for part in np.array_split(rows, 7):
        covariance.add_rows(torch.from_numpy(part).float())
    expected = rows.transpose(1, 2, 0) @ rows.transpose(1, 0, 2)
    roots = np.sqrt(expected.diagonal(axis1=1, axis2=2))
    errors = (covariance.take().numpy() - expected) / roots[:, None] / roots[:, :, None]
    assert np.abs(errors).max() < bound


def test_many_rows_at_once_do_not_overflow():
    covariance = Covariance(4, exact=False)
    covariance.add_rows(torch.ones(140_000, 4))
    np.testing.assert_allclose(covariance.take(), 140_000, rtol=1e-5)


@pytest.mark.parametrize(("groups", "width"), [(1, 1100), (1, 513), (1, 512), (4, 9)])
def test_the_factor_is_numpys(groups, width):
    rows = np.random.default_rng(0).standard_normal((groups, 2 * width, width))
    matrices = rows.mT @ rows
    factor = torch.from_numpy(matrices).float()
    assert factor_in_place(factor)
    np.testing.assert_allclose(factor.tril(), np.linalg.cholesky(matrices), atol=1e-3)
    matrices[-1, -1, -1] = 0
    assert not factor_in_place(torch.from_numpy(matrices).float())


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=2), nn.ReLU()
    module, samples = nn.Sequential(*layers, nn.Conv2d(8, 4, 1)).eval(), torch.randn(20, 3, 9, 9)
    module[0].weight.data[1] *= 50
    return import_graph(model_of(module, [samples[:1]])), split_of(samples.numpy(), fixed_batch=1)


def test_covariances_from_before_smoothing_serve_after_it(tmp_path):
    graph, split = network()
    weights = {node["weight"].name for node in graph.nodes if node.op == "convolution"}
    passes = Calibration(Context(tmp_path), "cpu")
    channels = passes.widen_ranges(graph, split, weights, weights).by_channel
    changed, divisors = smoothed(graph, weights, channels, 0.5, everywhere=False)
    derived = passes.feedbacks(graph, split, weights, divisors)
    measured = passes.feedbacks(changed, split, weights, {})
    assert len(divisors) == 2
    for name in weights:
        np.testing.assert_allclose(derived[name].pivots, measured[name].pivots, rtol=1e-3)


def test_a_stage_gives_the_same_integers_after_another_has_calibrated(tmp_path):
    graph, split = network()

    def integers(context, **options):
        result = run_stage("quantize", graph, context, budget=None, **options)
        return [v.quantized.integers for v in result.constants() if v.quantized]

    first, second = (Context(tmp_path, splits={"calibration": split}) for _ in range(2))
    integers(first, smoothing=0.9)
    np.testing.assert_equal(integers(first, scheme="ncnn"), integers(second, scheme="ncnn"))


@pytest.mark.parametrize("change", ["range", "integers", "scale", "bias", "storage_only", "float"])
def test_a_judge_takes_no_candidate_for_an_earlier_one(change, tmp_path):
    graph, split = network()
    context = Context(tmp_path, splits={"calibration": split})
    first = run_stage("quantize", graph, context, budget=None)
    second, (judge, fresh) = first.copy(), [Judge(graph, split, split, context.task) for _ in "ab"]
    layer = second.nodes[0]
    weight, changes = layer["weight"], {"storage_only": True}
    changes |= {"integers": -weight.quantized.integers, "scale": weight.quantized.scale * 2}
    if change == "range":
        layer["input"].range = (-1.0, 1.0)
    elif change == "bias":
        layer["bias"].data = layer["bias"].data + 1
    elif change == "float":
        weight.quantized = None
    else:
        weight.quantized = dataclasses.replace(weight.quantized, **{change: changes[change]})
    assert judge.error(first).distance == judge.error(first.copy()).distance
    assert (
        judge.error(first).distance != judge.error(second).distance == fresh.error(second).distance
    )
