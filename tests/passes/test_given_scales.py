"""A model's own quantizers become a quantized graph that computes the same."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import modelpress
from modelpress.api import (
    Builder,
    Graph,
    TensorType,
    WeightGrid,
    execute,
    is_quantized,
    keep_scales,
    run_passes,
    write_build,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 6, 6)).astype("float32")
FILTERS = RANDOM.normal(0, 0.2, (8, 4, 3, 3)).astype("float32")
MATRIX = RANDOM.normal(0, 0.2, (32, 5)).astype("float32")
FILTER_SCALES = np.abs(FILTERS).max((1, 2, 3)) / 60
INPUT, HIDDEN, WEIGHT = (0.03, 0, -128, 127), (0.04, 0, 0, 127), (0.01, 0, -60, 60)


def rounded(builder, value, grid):
    names = "scale", "zero_point", "quant_min", "quant_max"
    return builder.op("fake_quantize", input=value, **dict(zip(names, grid, strict=True)))


def network():
    graph = Graph()
    builder, filters = Builder(graph), graph.constant(FILTERS)
    x = rounded(builder, graph.add_input("x", TensorType.of(X)), INPUT)
    window = {"stride": [2, 2], "padding": [0, 0], "dilation": [1, 1], "output_padding": [0, 0]}
    x = builder.op(
        "convolution", input=x, weight=filters, bias=None, transposed=False, groups=1, **window
    )
    x = rounded(builder, builder.op("relu", input=x), HIDDEN)
    x = builder.op("reshape", input=x, shape=[2, 32])
    matrix = rounded(builder, graph.constant(MATRIX), WEIGHT)
    graph.outputs, graph.output_names = [builder.op("matmul", input=x, other=matrix)], ["y"]
    grid = WeightGrid(FILTER_SCALES.reshape(-1, 1, 1, 1), np.zeros(()), -127, 127)
    assert run_passes(graph, [lambda graph: keep_scales(graph, {filters: grid})])
    return graph


def in_torch():
    scales, zeros = torch.tensor(FILTER_SCALES), torch.zeros(8, dtype=torch.int32)
    w = torch.fake_quantize_per_channel_affine(torch.tensor(FILTERS), scales, zeros, 0, -127, 127)
    x = torch.fake_quantize_per_tensor_affine(torch.tensor(X), *INPUT)
    x = torch.fake_quantize_per_tensor_affine(functional.conv2d(x, w, stride=2).relu(), *HIDDEN)
    matrix = torch.fake_quantize_per_tensor_affine(torch.tensor(MATRIX), *WEIGHT)
    return (x.flatten(1) @ matrix).numpy()


def test_layers_get_the_given_scales():
    graph = network()
    conv, linear = filter(is_quantized, graph.nodes)
    assert graph.scheme == "affine" and graph.portable
    assert np.array_equal(conv["weight"].quantized.scale, FILTER_SCALES)
    assert np.array_equal(linear["weight"].quantized.scale, np.full(5, 0.01, "float32"))
    assert linear["input"].producer["scale"] == 0.04
    np.testing.assert_allclose(execute(graph, [X])[0], in_torch(), atol=1e-5)


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn"])
def test_an_int8_build_computes_what_the_model_does(target, tmp_path):
    build = modelpress.load(write_build(target, network(), tmp_path).folder)
    assert build.info.precision == "int8"
    np.testing.assert_allclose(build(X)[0], in_torch(), atol=1e-4)


GROUPED = np.repeat(RANDOM.uniform(0.05, 0.1, (4, 5)), 8, axis=0)


@pytest.mark.parametrize(
    ("grid", "scales", "has_zero_points"),
    [
        (WeightGrid(0.002, 20, 0, 255), (5,), True),
        (WeightGrid(0.01, 128, 0, 255), (5,), False),
        (WeightGrid(GROUPED, 8, 0, 15), (5, 4), False),
        (WeightGrid(0.0001, 0, -32768, 32767), None, False),
    ],
)
def test_weights_alone_are_stored_as_integers_if_they_fit(grid, scales, has_zero_points):
    graph = Graph()
    x, matrix = graph.add_input("x", TensorType("float32", (32, 32))), graph.constant(MATRIX)
    graph.outputs = [Builder(graph).op("matmul", input=x, other=matrix)]
    assert keep_scales(graph, {matrix: grid}) == (scales is not None)
    steps = np.rint(MATRIX / np.float32(grid.scale)) + grid.zero_point
    expected = (steps.clip(grid.quant_min, grid.quant_max) - grid.zero_point) * grid.scale
    (weight,) = graph.constants()
    np.testing.assert_allclose(weight.data.T, expected, atol=1e-6)
    assert graph.scheme == ("weights" if scales else None)
    if scales:
        assert weight.quantized.storage_only and weight.quantized.scale.shape == scales
        assert (weight.quantized.zero_point is not None) == has_zero_points
