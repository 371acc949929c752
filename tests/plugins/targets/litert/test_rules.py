import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import roi_align

import modelpress
from modelpress.api import Builder, Graph, TensorType, UnsupportedOp
from modelpress.testing import import_graph, model_of
from tests.plugins.targets.pnnx.builds import case_of, plugin_rules
from tests.zoo import CASES, assert_matches
from tests.zoo.case import Function

REFUSED = {
    "data_dependent_branch": "if",
    "inplace_scripted": "if",
    "nested_branches": "if",
    "while_loop": "(if|loop)",
    "loop_appends": "sequence",
    "dynamic_lstm": "lstm",
    "max_pool_indices": "max_pool2d_with_indices",
}


@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_the_build_computes_the_model(name, write):
    assert_matches(modelpress.load(write(CASES[name].graph()).folder, 1), CASES[name])


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_op_and_layer(name, write):
    with pytest.raises(
        UnsupportedOp, match=f"litert cannot express aten::{REFUSED[name]} .layer '"
    ):
        write(CASES[name].graph())


def warped(x):
    grid = x[:, :2].permute(0, 2, 3, 1)
    settings = itertools.product(("bilinear", "nearest"), ("zeros", "border", "reflection"), (0, 1))
    return tuple(
        F.grid_sample(x, grid, mode, border, bool(align)) for mode, border, align in settings
    )


def scattered(x):
    index = x.argmax(2, keepdim=True).expand_as(x).flip(3)
    kinds = itertools.product(("sum", "mean", "prod", "amax", "amin"), (False, True))
    return (
        x.scatter_add(2, index, x * 2),
        x.index_add(3, x[0, 0].argmin(1), x[..., : x.shape[2]], alpha=0.5),
        x.index_reduce(3, x[0, 0].argmin(1), x[..., : x.shape[2]], "mean", include_self=False),
        *(x.scatter_reduce(2, index, x * 2, how, include_self=own) for how, own in kinds),
    )


def many_axes(x):
    y = x[..., :10].reshape(-1, 3, 3, 3, 5, 2).unsqueeze(3).repeat(1, 1, 1, 2, 1, 1, 1)
    z = y.permute(6, 1, 5, 3, 0, 4, 2)
    return z, z[:, 1:] * z[:1, :1, :, :1, :, :1], z > z[:, :1, :, :1, :, :1], z @ z.mT


def written_into(x):
    y = x.clone()
    y[:, :, 1::2] = -x[:, :, 1::2]
    y[..., -3:] = x[..., :3]
    return y, x[:, :, -100:, :100], x[:, :, 2], x.repeat(1, 1, 17, 2)


def solved(x):
    """Zeros on the diagonal, so that it takes pivoting."""
    a = 0.3 * x[:, 0, :4, :4] * (1 - torch.eye(4)) + 3 * torch.eye(4)[[2, 0, 3, 1]]
    b, solve = x[:, 1, :4], torch.linalg.solve
    systems = solve(a, b), solve(a, b[..., 0]), solve(a[0], b), solve(a, b.mT, left=False)
    return *systems, a.inverse(), a.det(), a[0].det(), (a * torch.arange(4)).det()


def cropped(x):
    """Boxes in both images, with a whole number of pixels in each bin, or far beyond the edges."""
    boxes = [[0, 1, 0, 7, 21], [1, -9.3, 2.2, 40.1, 3], [1, 2.1, -30.2, 2.4, 8.3], [0, 5, 5, 2, 2]]
    rois = torch.tensor(boxes).repeat(x.shape[0], 1)
    settings = itertools.product((-1, 2), (False, True))
    twice = torch.cat([x, -x])
    return tuple(roi_align(twice, rois, (7, 2), 1.0, *setting) for setting in settings)


FUNCTIONS = {
    "solved": solved,
    "cropped": cropped,
    "filled": lambda x: (x.masked_scatter(x[0, 0] > 0, -x), x.masked_scatter(x > 99, x[x > 99])),
    "repeated": lambda x: x.repeat_interleave((2 * x[0, 0, 0].abs()).long(), -1),
    "warped": warped,
    "scattered": scattered,
    "written_into": written_into,
    "pooled": lambda x: (
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(x.relu(), 3, 2, 1),
        F.adaptive_avg_pool2d(x, (2, 3)),
    ),
    "resized": lambda x: tuple(
        F.interpolate(x, scale_factor=factor, mode=mode)
        for factor in (2.0, 1.7)
        for mode in ("nearest", "bilinear", "bicubic")
    ),
    "padded": lambda x: tuple(
        F.pad(x, (2, 1, 0, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")
    ),
    "normalized": lambda x: (F.group_norm(x.repeat(1, 2, 1, 1), 2), x.softmax(1), x.flatten(2)),
    "convolved": lambda x: (
        F.conv_transpose2d(x, torch.arange(54.0).sin().view(3, 2, 3, 3), None, 2, 1, 1),
        F.conv3d(x[:, None], torch.arange(24.0).sin().view(2, 1, 2, 3, 2), None, (1, 2, 1), 1),
    ),
}
DYNAMIC = {"batch": 2, "height": 9, "width": 11}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "warped")) for name in FUNCTIONS],
)
def test_composed_ops_follow_dynamic_sizes(name, write):
    case = case_of(lambda: Function(FUNCTIONS[name]), ["batch", 3, "height", "width"], dims=DYNAMIC)
    # Sampling an image magnifies the rounding of its coordinates.
    tolerance = 5e-5 if name == "warped" else 1e-5
    assert_matches(modelpress.load(write(case.graph()).folder, 1), case, tolerance)


@pytest.mark.parametrize("function", [many_axes, lambda x: torch.cat([x[:, 3:], x, x[:, :0]], 1)])
def test_shapes_that_litert_has_no_kernels_for(function, write):
    case = case_of(lambda: Function(function), [2, 3, 9, 11])
    assert_matches(modelpress.load(write(case.graph()).folder, 1), case)


@pytest.mark.parametrize("batch", [2, pytest.param("batch", marks=pytest.mark.slow)])
def test_patches_fold_back_into_an_image(batch, write):
    def folded(x):
        settings = [(3, 1, 1, 2), ((2, 3), (2, 1), (0, 2), (3, 4)), (2, 1, 0, 1)]
        patches = [(F.unfold(x, *window).sin(), window) for window in settings]
        return [F.fold(y, (9, 11), *window) for p, window in patches for y in (p, p[0])]

    case = case_of(lambda: Function(folded), [batch, 3, 9, 11])
    assert_matches(modelpress.load(write(case.graph()).folder, 1), case)


def assigned(x):
    y = x.clone()
    y[y > 50] = y[y > 50].sqrt()
    y[y > 500] = y[y > 500] * 2
    return y


def hashed(x):
    n = x.long() * 1_000_003**2 + 17
    return torch.stack([n // 7, n // -1_000_003, n % 11, n.fmod(13), n.abs(), n.sort().values])


EDGES = torch.tensor([[0.0, -1.0, 2.0, -3.0, 21.0, -21.0, 0.5, 100.0, -100.0, 7.0, 14.0] * 3])
ON_EDGES = {
    "powers of negatives and zero": lambda x: x**3 + x**2 + (x / 50) ** 6,
    "fractional powers of zero": lambda x: x.abs() ** 0.01 + x.abs() ** 2.5 + x.abs().sqrt(),
    "tensor power": lambda x: x.clamp(-3, 3) ** x.abs().clamp(max=3).floor(),
    "logarithm of zero": lambda x: x.abs().log().exp(),
    "other bases": lambda x: x.abs().log2() + x.abs().log10(),
    "root of zero": lambda x: x.abs().rsqrt().clamp(max=9),
    "quotients": lambda x: (x / 7).floor() + (x / 7).long() + (x / 7).ceil(),
    "exact multiples": lambda x: x // 7 + x % 7 + x.fmod(-7) + x // 0.1,
    "rejected NaN": lambda x: torch.where(x > 0, x.sqrt(), -x),
    "infinite mask": lambda x: x.masked_fill(x < 0, -torch.inf).softmax(1),
    "equal infinities": lambda x: x.masked_fill(x < 0, -torch.inf) == -torch.inf,
    "overflow": lambda x: F.softplus(x) + x.log_softmax(1) + F.mish(x) + x.erf(),
    "tiny softplus": lambda x: F.softplus(x.clamp(min=-50)).log(),
    "wrapping integers": lambda x: (x * 3).int().to(torch.int8) * 3,
    "half precision": lambda x: (x.half() * 0.37 + 1000).float(),
    "double precision": lambda x: x.double() * 2,
    "first of equal extremes": lambda x: x.argmax(1) + x.argmin(1) + x.long().argmin(1),
    "stable sort": lambda x: x.sort(stable=True).indices,
    "empty selection": assigned,
    "large integers": hashed,
}


@pytest.mark.parametrize("name", ON_EDGES)
def test_values_at_the_edges(name, write):
    function = ON_EDGES[name]
    folder = write(import_graph(model_of(Function(function), [EDGES]))).folder
    got, want = modelpress.load(folder, 1)(EDGES)[0], function(EDGES).numpy()
    assert got.dtype == want.dtype
    assert np.allclose(got, want, 1e-5, 1e-5) if got.dtype.kind == "f" else (got == want).all()


@pytest.mark.parametrize(
    "names", ["tan asin acos atan exp2", "sinh cosh asinh acosh atanh expm1 log1p"]
)
def test_elementary_functions_keep_their_relative_precision(names, write):
    sizes = torch.tensor([0, 1e-20, 1e-8, 1e-4, 0.24, 0.3, 0.999, 1, 1.001, 7, 60])
    x = torch.cat([sizes, -sizes])[None]

    def functions(x):
        return torch.cat([getattr(torch, name)(x) for name in names.split()])

    folder = write(import_graph(model_of(Function(functions), [x]))).folder
    got, want = modelpress.load(folder, 1)(x)[0], functions(x).numpy()
    np.testing.assert_allclose(got[~np.isnan(want)], want[~np.isnan(want)], rtol=1e-5)


def test_a_result_may_have_no_elements(write):
    case = case_of(lambda: Function(lambda x: (x[x[:, 0] > 0], x[:, :0], x[:, :0] @ x[:0])), [3, 3])
    x = -np.ones((3, 3), "float32")
    selected, sliced, summed = modelpress.load(write(case.graph()).folder, 1)(x)
    assert (selected.shape, sliced.shape) == ((0, 3), (3, 0))
    assert np.array_equal(summed, np.zeros((3, 3)))


def test_a_fully_masked_row_of_attention_gives_zeros(write):
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask > 0)

    case = case_of(lambda: Function(attend), [1, 2, 3, 4], [3, 3])
    x, mask = torch.rand(1, 2, 3, 4), torch.tensor([[1.0, 0, 1], [0, 0, 0], [1, 1, 1]])
    (got,) = modelpress.load(write(case.graph()).folder, 1)(x, mask)
    assert np.allclose(got, attend(x, mask), atol=1e-6) and not got[:, :, 1].any()


def test_a_test_for_nan_is_refused(write):
    case = case_of(lambda: nn.Sequential(Function(lambda x: x.sqrt().isnan())), [1, 4])
    with pytest.raises(UnsupportedOp, match=r"aten::isnan \(layer '0'\): XNNPACK"):
        write(case.graph())


def sinc_graph():
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (1, 3)))
    graph.outputs, graph.output_names = [Builder(graph).op("aten::sinc", self=x)], ["output"]
    return graph


def test_a_plugin_adds_a_rule_for_an_op(write):
    def sinc(net, self):
        angle = self * np.pi
        return angle.through("SIN") / angle

    with pytest.raises(UnsupportedOp, match="aten::sinc"):
        write(sinc_graph())
    with plugin_rules("litert", {"aten::sinc": sinc}):
        folder = write(sinc_graph()).folder
    data = torch.tensor([[0.3, -1.2, 2.5]])
    assert np.allclose(modelpress.load(folder)(data)[0], data.sinc(), atol=1e-6)


def test_an_operator_that_litert_rejects_is_blamed_on_its_layer(write):
    rules = {"aten::sinc": lambda net, self: self.through("LOGICAL_NOT")}
    message = r"aten::sinc \(layer '.*'\): LiteRT refuses it"
    with plugin_rules("litert", rules), pytest.raises(UnsupportedOp, match=message):
        write(sinc_graph())
