import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import modelpress
from modelpress.api import Builder, Graph, TensorType, UnsupportedOp
from modelpress.testing import build
from modelpress_plugins.targets.ncnn.files import read_param
from tests.plugins.targets.pnnx.builds import RESNET, case_of, plugin_rules
from tests.zoo import CASES, assert_matches
from tests.zoo.case import Function

REFUSED = {
    "data_dependent_branch": "if",
    "inplace_scripted": "if",
    "nested_branches": "if",
    "while_loop": "(if|loop)",
    "loop_appends": "sequence",
    "data_dependent_size": "nonzero",
    "scatter": "scatter.src",
}


def layers_in(folder):
    return read_param((folder / "model.ncnn.param").read_text())


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_the_build_computes_the_model(name, tmp_path):
    folder = build("ncnn", CASES[name].graph(), tmp_path).folder
    # For that case's convolution ncnn picks Winograd's algorithm, which reaches 4e-6.
    tolerance = 4e-5 if name == "split_unbind_unpack" else 1e-5
    assert_matches(modelpress.load(folder, 1), CASES[name], tolerance)


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_op_and_layer(name, tmp_path):
    with pytest.raises(UnsupportedOp, match=f"ncnn cannot express aten::{REFUSED[name]} .layer '"):
        build("ncnn", CASES[name].graph(), tmp_path)


def test_a_resnet_has_fused_activations_and_no_other_layers_than_it_needs(tmp_path):
    layers = layers_in(build("ncnn", RESNET.graph(), tmp_path).folder)
    assert " ".join(layer.type for layer in layers) == (
        "Input Convolution Pooling Split Convolution Convolution Eltwise ReLU Split "
        "Convolution Convolution Eltwise ReLU Pooling InnerProduct"
    )
    assert [layer.name for layer in layers if layer.type == "Convolution"] == [
        *("stem.0", "same.0", "same.3", "down.0", "shortcut.0")
    ]
    assert (layers[0].outputs, layers[-1].outputs) == (["in0"], ["out0"])


@pytest.mark.parametrize(
    ("case", "type"),
    [
        (CASES["transformer_encoder"], "MultiHeadAttention"),
        (CASES["rms_norm"], "RMSNorm"),
        (case_of(lambda: nn.Sequential(nn.PixelShuffle(2)), [1, 16, 3, 5]), "PixelShuffle"),
        (case_of(lambda: nn.Embedding(3, 4), {"shape": [2, 5], "dtype": "int64"}), "Embed"),
    ],
)
def test_a_module_that_ncnn_has_becomes_that_layer(case, type, tmp_path):
    folder = build("ncnn", case.graph(), tmp_path).folder
    assert type in [layer.type for layer in layers_in(folder)]
    assert_matches(modelpress.load(folder, 1), case)


def unpooled(x):
    values, indices = F.max_pool2d(x, (2, 3), (2, 4), return_indices=True)
    return F.max_unpool2d(values - 1, indices, (2, 3), (2, 4), output_size=x.shape[2:])


def warped(x):
    return tuple(
        F.grid_sample(
            x, F.affine_grid(3 * x[:, 0, :2, :3], [2, 3, 4, 5], align), mode, border, align
        )
        for align in (False, True)
        for mode, border in itertools.product(
            ("bilinear", "bicubic"), ("zeros", "border", "reflection")
        )
    )


@pytest.mark.parametrize(
    "function",
    [
        unpooled,
        warped,
        lambda x: F.max_pool2d(x, 3, 2, 1, (2, 1), True, True),
        lambda x: F.adaptive_max_pool2d(x, (4, 5), True),
        lambda x: F.fold(F.unfold(x, (2, 3), 2, 1, (2, 3)), (9, 11), (2, 3), 2, 1, (2, 3)),
        lambda x: (
            x.sinh(),
            x.cosh(),
            x.expm1(),
            x.exp2(),
            x.abs().log2(),
            (x.abs() / 1e8).log1p(),
        ),
        lambda x: F.conv2d(x, x[0, :, None, :3, :3], x[0, :, 0, 0], groups=3),
        lambda x: torch.cat([x[:, 3:], x, x[:, :0]], 1),
        lambda x: x.reshape(2, 3, 3, 3, 11, 1).repeat(1, 1, 1, 1, 1, 2).permute(5, 3, 1, 4, 2, 0),
    ],
)
def test_ops_that_are_composed_of_other_layers(function, tmp_path):
    case = case_of(lambda: Function(function), [2, 3, 9, 11])
    run = modelpress.load(build("ncnn", case.graph(), tmp_path).folder, 1)
    # Sampling an image magnifies the rounding of its coordinates, to 6e-6.
    assert_matches(run, case, 5e-5 if function is warped else 1e-5)


EDGES = torch.tensor([[0.0, -1.0, 2.0, -3.0, 21.0, -21.0, 0.5, 100.0, -100.0, 7.0, 14.0] * 3])


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x**3 + x**2, id="powers of negatives and zero"),
        pytest.param(lambda x: x.abs() ** 0.01 + x.abs() ** 2.5, id="fractional powers of zero"),
        pytest.param(lambda x: x.clamp(-3, 3) ** x.abs().clamp(max=3).floor(), id="tensor power"),
        pytest.param(lambda x: x.abs().log().exp(), id="logarithm of zero"),
        pytest.param(lambda x: (x / 7).floor() + (x / 7).long() + (x / 7).ceil(), id="quotients"),
        pytest.param(lambda x: x // 7 + x % 7 + x.fmod(-7), id="exact multiples"),
        pytest.param(lambda x: torch.where(x > 0, x.sqrt(), -x), id="rejected NaN"),
        pytest.param(lambda x: x.masked_fill(x < 0, -torch.inf).softmax(1), id="infinite mask"),
        pytest.param(
            lambda x: x.masked_fill(x < 0, -torch.inf) == -torch.inf, id="equal infinities"
        ),
        pytest.param(lambda x: F.softplus(x) + x.log_softmax(1), id="overflow"),
        pytest.param(lambda x: (x * 3).int().to(torch.int8), id="wrapping cast"),
        pytest.param(lambda x: x.argmax(1) + x.argmin(1), id="first of equal extremes"),
    ],
)
def test_values_on_which_ncnns_own_layers_go_wrong(function, tmp_path):
    folder = build("ncnn", case_of(lambda: Function(function), [1, 33]).graph(), tmp_path).folder
    got, want = modelpress.load(folder, 1)(EDGES)[0], function(EDGES).numpy()
    assert got.dtype == want.dtype and np.allclose(got, want, 1e-5, 1e-5)


def test_a_fully_masked_row_of_attention_gives_zeros(tmp_path):
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask > 0)

    case = case_of(lambda: Function(attend), [1, 2, 3, 4], [3, 3])
    x, mask = torch.rand(1, 2, 3, 4), torch.tensor([[1.0, 0, 1], [0, 0, 0], [1, 1, 1]])
    (got,) = modelpress.load(build("ncnn", case.graph(), tmp_path).folder, 1)(x, mask)
    assert np.allclose(got, attend(x, mask), atol=1e-6) and not got[:, :, 1].any()


def test_a_plugin_adds_a_rule_for_an_op(tmp_path):
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (1, 3)))
    graph.outputs, graph.output_names = [Builder(graph).op("aten::sinc", self=x)], ["output"]

    def sinc(net, self):
        return (self * np.pi).through("UnaryOp", {0: 9}) / (self * np.pi)

    with pytest.raises(UnsupportedOp, match="aten::sinc"):
        build("ncnn", graph.copy(), tmp_path / "without")
    with plugin_rules("ncnn", {"aten::sinc": sinc}):
        folder = build("ncnn", graph, tmp_path).folder
    data = torch.tensor([[0.3, -1.2, 2.5]])
    assert np.allclose(modelpress.load(folder)(data)[0], data.sinc(), atol=1e-6)
