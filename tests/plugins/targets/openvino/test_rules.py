import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import modelpress
from modelpress.api import UnsupportedOp
from modelpress.testing import build, import_graph, model_of
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401
from tests.plugins.targets.onnx.programs import PROGRAMS
from tests.plugins.targets.onnx.variants import FAMILIES, graph_of, wrong_nodes
from tests.zoo import CASES, Case, assert_matches
from tests.zoo.case import IMAGE, Function

pytestmark = pytest.mark.usefixtures("in_this_process")


class Misfused(nn.Module):
    """Neighbours that OpenVINO's own rewrites would merge wrongly."""

    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose2d(3, 2, 3, 2, 2)

    def forward(self, x):
        corner = x[:, :2, :4]
        return self.up(F.pad(x, (1, 2, 0, 1))), corner.gather(3, corner.argmax(3, keepdim=True))


class AsManyHeadsAsTokens(nn.Module):
    def forward(self, x):
        query, key, value = x.permute(2, 0, 3, 1, 4).unbind(0)
        fused = F.scaled_dot_product_attention(query, key, value).transpose(1, 2)
        query, key, value = (2 * x).permute(2, 0, 3, 1, 4).unbind(0)
        return fused, ((query @ key.transpose(2, 3)).softmax(3) @ value).transpose(1, 2)


class NumberTests(nn.Module):
    def forward(self, x):
        odd = torch.where(x > 1, torch.nan, x / x.relu().sign())  # Also -inf, wherever x < 0.
        tests = (torch.isnan, torch.isinf, torch.isneginf, lambda y: ~y.isfinite())
        kept = [torch.where(test(odd * k), 7.0, odd * k) for k, test in enumerate(tests, 2)]
        return *(y.nan_to_num(3, 4, 5) for y in kept), (-odd).nan_to_num(3, 4, 5)


TRAPS = [
    Case("number_tests", "activation", NumberTests, [IMAGE]),
    Case("misfused", "padding", Misfused, [IMAGE]),
    Case("as_many_heads_as_tokens", "attention", AsManyHeadsAsTokens, [[2, 4, 3, 4, 8]]),
]


@pytest.mark.parametrize(
    "case",
    [*CASES.values(), *PROGRAMS.values(), *TRAPS],
    ids=lambda case: case.name,
)
def test_matches_pytorch(case, tmp_path):
    assert_matches(modelpress.load(build("openvino", case.graph(), tmp_path).folder, 1), case)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_variant_of_an_op(family, dynamic, tmp_path):
    graph, inputs = graph_of(FAMILIES[family](), dynamic)
    built = build("openvino", graph.copy(), tmp_path)
    assert wrong_nodes(graph, inputs, modelpress.load(built.folder, 1)) == []


class Branching(nn.Module):
    def forward(self, x):
        y = x.double()
        for _ in range(int(x[0, 1])):
            y = y.masked_fill(y < 0, -torch.inf) * 0.5 if x[0, 0] < 0 else y + 1
        return y.float(), y


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scripted", [False, True])
def test_float64_keeps_its_infinities(dtype, scripted, tmp_path):
    def halved(x):
        y = x.double().masked_fill(x < 0, -torch.inf) * 0.5 + torch.arange(0.5, x.shape[1])
        return y.float(), y, y.isinf(), x

    x = torch.tensor([[-1, 2, torch.inf]], dtype=dtype)
    module = torch.jit.script(Branching()) if scripted else Function(halved)
    spec = {"shape": [1, "length"], "dtype": x.numpy().dtype.name}
    graph = import_graph(model_of(module, [spec], {"length": 3}))
    outputs = modelpress.load(build("openvino", graph, tmp_path).folder, 1)(x)
    for got, want in zip(outputs, module(x), strict=True):
        np.testing.assert_array_equal(got, want.numpy(), strict=True)


def test_a_shift_of_signed_integers_is_refused(tmp_path):
    operands = {"self": np.array([-8, 8]), "other": np.array([1, 2])}
    graph, _ = graph_of([("aten::bitwise_right_shift.Tensor", operands)])
    with pytest.raises(UnsupportedOp, match="shifts negative"):
        build("openvino", graph, tmp_path)


def test_integers_beyond_32_bits_are_refused(tmp_path):
    graph, _ = graph_of([("neg", {"input": np.array([1, 2])})])
    run = modelpress.load(build("openvino", graph, tmp_path).folder)
    with pytest.raises(modelpress.InputError, match="beyond 32 bits"):
        run(np.array([1, 2**40]))
