import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import Bottleneck

import modelpress
from modelpress.api import Context, execute, load_graph, save_graph, simulated
from modelpress.builds.build import ServedBuild
from modelpress.testing import build, run_stage, split_of
from tests.plugins.targets.pnnx.builds import RESNET, case_of, findings
from tests.zoo import CASES, max_error


def quantized(case, scheme="ncnn", samples=None, **options):
    """With every layer in int8."""
    shape = case.inputs[0]
    if samples is None:
        samples = np.random.default_rng(0).normal(size=(10, *shape[1:])).astype(np.float32)
    context = Context(None, splits={"calibration": split_of(samples, fixed_batch=shape[0])})
    options |= {"scheme": scheme, "rounding": "nearest", "budget": None}
    return run_stage("quantize", case.graph(), context, **options)


def distances_from_simulation(built, inputs):
    """For each value that ncnn shows, its own error, given the inputs that ncnn had."""
    probed, distances = ServedBuild(built.folder, 1).probe(inputs), {}

    def substitute(value, array):
        if value.name in probed:
            distances[value.name] = np.linalg.norm(probed[value.name] - array) / np.linalg.norm(
                array
            )
        return probed.get(value.name)

    (expected,) = execute(load_graph(built.simulation_folder), inputs, observe=substitute)
    assert max_error(modelpress.load(built.folder, 1)(*inputs)[0], expected) < 1e-5
    return distances


def bottlenecks():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, bias=False), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        Bottleneck(16, 8, downsample=nn.Conv2d(16, 32, 1)),
        *(Bottleneck(32, 8), Bottleneck(32, 8), nn.Conv2d(32, 16, 3), nn.ReLU6()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)),
    )


INT8_CASES = {
    "resnet": RESNET,
    "depthwise": case_of(
        lambda: nn.Sequential(
            *(nn.Conv2d(3, 16, 3, 2, 1), nn.Hardswish(), nn.Conv2d(16, 16, 3, 1, 1, groups=16)),
            *(nn.ReLU6(), nn.Conv2d(16, 6, 1), nn.LeakyReLU(0.1), nn.Conv2d(6, 6, 5, groups=6)),
        ),
        [1, 3, 12, 12],
    ),
    "groups of eight outputs": case_of(
        lambda: nn.Sequential(nn.Conv2d(16, 16, 3, groups=2), nn.Conv2d(16, 32, 1, groups=16)),
        [1, 16, 6, 7],
    ),
    "one and three axes in a batch": case_of(
        lambda: nn.Sequential(nn.Conv3d(2, 8, 3, 2, 1), nn.Flatten(2), nn.Conv1d(8, 4, 3)),
        [2, 2, 5, 6, 7],
    ),
    "rows": case_of(
        lambda: nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)), [1, 5, 8]
    ),
    "attention": CASES["transformer_encoder"],
    "bottlenecks": case_of(bottlenecks, [1, 3, 16, 16]),
}


@pytest.mark.parametrize("name", INT8_CASES)
def test_int8_is_what_its_graph_simulates(name, tmp_path):
    case = INT8_CASES[name]
    built = build("ncnn", quantized(case), tmp_path)
    assert built.info.precision == "int8"
    assert max(distances_from_simulation(built, case.trials()[0]).values()) < 0.005
    assert not findings(built, case).misses


def test_convolutions_hand_int8_to_each_other_and_float_to_the_rest(tmp_path):
    text = (build("ncnn", quantized(RESNET), tmp_path).folder / "model.ncnn.param").read_text()
    rows = [line.split() for line in text.splitlines() if line.startswith("Convolution")]
    terms = {row[1]: next(word for word in row if word.startswith("8=")) for row in rows}
    assert (terms["same.0"], terms["same.3"], terms["stem.0"]) == ("8=102", "8=2", "8=2")


def test_a_rectified_input_gets_all_255_steps(tmp_path):
    def identity():
        layers = nn.Sequential(nn.Conv2d(1, 1, 1), nn.ReLU(), nn.Conv2d(1, 1, 1))
        for layer in layers[::2]:
            nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
        return layers

    case, ramp = case_of(identity, [1, 1, 1, 255]), np.arange(255, dtype="f4").reshape(1, 1, 1, -1)
    context = Context(None, splits={"calibration": split_of(ramp)})
    graph = run_stage("quantize", case.graph(), context, scheme="ncnn", exclude="0")
    (result,) = modelpress.load(build("ncnn", graph, tmp_path).folder, 1)(ramp)
    np.testing.assert_allclose(result, ramp, atol=1e-4)


@pytest.mark.parametrize("padding", [(1, 1), (0, 2)])
def test_a_padded_convolution_after_pooling_gets_all_255_steps(padding, tmp_path):
    def summing():
        conv = nn.Conv2d(1, 1, 3, padding=padding)
        layers = nn.Sequential(nn.Conv2d(1, 1, 1), nn.ReLU(), nn.MaxPool2d(2), conv)
        for layer in layers[::3]:
            nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
        return layers

    case, ramp = case_of(summing, [1, 1, 30, 34]), np.arange(255, dtype="f4").reshape(1, 1, 15, 17)
    image = ramp.repeat(2, 2).repeat(2, 3)
    built = build("ncnn", quantized(case, samples=image, exclude="0"), tmp_path)
    exact = case.module()(torch.from_numpy(image)).detach()
    np.testing.assert_allclose(modelpress.load(built.folder, 1)(image)[0], exact, atol=1e-3)
    assert max(distances_from_simulation(built, [image]).values()) < 1e-5


def test_the_budgets_simulation_has_the_builds_zero_points(tmp_path):
    case = INT8_CASES["bottlenecks"]
    graph, inputs = quantized(case), case.trials()[0]
    save_graph(graph, tmp_path / "saved")
    (expected,) = execute(simulated(load_graph(tmp_path / "saved")), inputs)
    (actual,) = modelpress.load(build("ncnn", graph, tmp_path / "built").folder, 1)(*inputs)
    (exact,) = execute(case.graph(), inputs)
    assert max_error(actual, expected) < 0.1 * max_error(actual, exact)


def test_zero_points_take_no_layer_of_their_own(tmp_path):
    case = INT8_CASES["bottlenecks"]
    exact, rounded = (
        (build("ncnn", graph, tmp_path / str(graph.scheme)).folder / "model.ncnn.param").read_text()
        for graph in (case.graph(), quantized(case, smoothing=False))
    )
    assert len(rounded.splitlines()) == len(exact.splitlines())
    assert (rounded.count("\nClip"), rounded.count("\nReLU")) == (3, 0)


def test_large_sums_do_not_overflow_the_winograd_kernel(tmp_path):
    def saturated():
        conv = nn.Conv2d(64, 16, 3, padding=1)
        nn.init.constant_(conv.weight, 0.5)
        return nn.Sequential(conv)

    case, ones = case_of(saturated, [1, 64, 12, 12]), np.ones((5, 64, 12, 12), np.float32)
    built = build("ncnn", quantized(case, samples=ones), tmp_path)
    want = case.module()(torch.from_numpy(ones[:1])).detach()
    assert max_error(modelpress.load(built.folder, 1)(ones[:1])[0], want) < 1e-5


def test_an_affine_graph_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(modelpress.InputError, match=r"scheme: affine.*with `scheme: ncnn`"):
        build("ncnn", quantized(RESNET, "affine"), tmp_path)


def test_files_shrink_to_a_half_and_a_quarter(tmp_path):
    case = case_of(lambda: nn.Sequential(nn.Conv2d(64, 64, 3)), [1, 64, 4, 4])
    full, half, quarter = (
        build("ncnn", graph, tmp_path / str(index), precision=precision).folder / "model.ncnn.bin"
        for index, (graph, precision) in enumerate(
            [(case.graph(), "fp32"), (case.graph(), "fp16"), (quantized(case), "fp32")]
        )
    )
    assert half.stat().st_size < 0.51 * full.stat().st_size
    assert quarter.stat().st_size < 0.26 * full.stat().st_size


@pytest.mark.parametrize("name", ["residual_network", "lstm_bidirectional", "transformer_encoder"])
def test_fp16_is_what_its_graph_simulates(name, tmp_path):
    built = build("ncnn", CASES[name].graph(), tmp_path, precision="fp16")
    assert max(distances_from_simulation(built, CASES[name].trials()[0]).values()) < 1e-5
    found = findings(built, CASES[name])
    assert not found.misses and 1e-5 < found.metrics["max_error"] < 2e-3


def test_weights_beyond_fp16_stay_in_fp32(tmp_path):
    def extreme():
        layers = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4, bias=False))
        layers[0].weight.data *= 1e6
        layers[2].weight.data *= 1e-8
        return layers

    case = case_of(extreme, [1, 4])
    built = build("ncnn", case.graph(), tmp_path, precision="fp16")
    assert findings(built, case).metrics["max_error"] < 1e-5
