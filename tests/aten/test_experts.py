"""A mixture of experts as transformers writes it: sort the tokens, count them, and group them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import modelpress
from modelpress.api import Context, execute
from modelpress.testing import build, run_stage, split_of
from tests.aten.importing import DYNAMIC, IMAGES, case_of, checked, ops_of
from tests.zoo import assert_matches, max_error

EXPERTS, CHOSEN, WIDTH = 6, 2, 8


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.weights = nn.Parameter(torch.randn(EXPERTS, 4, WIDTH))
        self.router.bias.data[[0, 3]] = -20  # These get no token.

    def forward(self, x):
        shares, experts = self.router(x).softmax(-1).topk(CHOSEN)
        experts, order = experts.flatten().sort()
        counts = torch.histc(experts.float(), EXPERTS, 0, EXPERTS - 1)
        ends = counts.cumsum(0, dtype=torch.int32)
        results = F.grouped_mm(x[order // CHOSEN], self.weights.mT, offs=ends)
        return (results[order.argsort()].view(-1, CHOSEN, 4) * shares[..., None]).sum(1)


@pytest.fixture(scope="module", params=[[5, WIDTH], ["batch", WIDTH]], ids=["fixed", "dynamic"])
def case(request):
    return case_of(Experts, request.param)


def test_each_expert_is_a_linear_layer(case):
    graph = case.graph()
    assert_matches(lambda *arrays: execute(graph, arrays), case)
    assert ops_of(graph).count("linear") == 1 + EXPERTS


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn", "pnnx"])
def test_builds_match_pytorch(case, target, tmp_path):
    assert_matches(modelpress.load(build(target, case.graph(), tmp_path).folder, 1), case)


class RareExpert(Experts):
    def __init__(self):
        super().__init__()
        self.router.weight.data[0] = 0
        self.router.weight.data[0, 0] = 30  # It gets the tokens whose first feature is large.


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn"])
def test_an_expert_that_calibration_never_reaches_survives_int8(target, tmp_path):
    case = case_of(RareExpert, [5, WIDTH])
    samples = np.random.default_rng(0).normal(size=(105, WIDTH)).astype("float32")
    samples[:, 0] = [-1, 0.3] * 50 + [0.7] * 5
    context = Context(None, splits={"calibration": split_of(samples[:100], fixed_batch=5)})
    graph = run_stage("quantize", case.graph(), context)
    assert any("no calibration sample reaches" in warning for warning in context.warnings)
    (actual,) = modelpress.load(build(target, graph, tmp_path).folder, 1)(samples[100:])
    assert max_error(actual, case.model().run([samples[100:]])[0]) < 0.05


@pytest.mark.parametrize("shape", [IMAGES, DYNAMIC], ids=["fixed", "dynamic"])
def test_a_histogram_counts_values_on_and_beyond_its_edges(shape):
    def histograms(x):
        whole = (3 * x).round()
        return (
            x.histc(7, -1, 2),
            whole.histc(6, -3, 3),
            whole.histc(4, 0, 3),
            x.log().histc(3, -1, 1),
        )

    assert [op for op in ops_of(checked(histograms, shape)) if "::" in op] == []
