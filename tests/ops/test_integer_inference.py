import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from modelpress.api import Builder, Context, Graph, QuantizedWeight, TensorType, execute, simulated
from modelpress.ops.integer_inference import IntegerInference
from modelpress.testing import import_graph, model_of, run_stage, split_of
from tests.ops.test_inference import pairs

GRIDS = st.sampled_from([(0, 0, 255), (97, 0, 255), (0, -127, 127), (-127, -127, 127), (3, 0, 15)])
STEP = 0.37


def rounded(builder, x, scale, grid):
    names = "zero_point", "quant_min", "quant_max"
    return builder.op("fake_quantize", input=x, scale=scale, **dict(zip(names, grid, strict=True)))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(pairs(3, 9), pairs(1, 3), pairs(1, 2), pairs(0, 1), GRIDS, GRIDS, st.booleans())
def test_a_convolution_equals_one_in_float64(sizes, kernel, stride, padding, before, after, relu):
    rng, graph = np.random.default_rng(0), Graph()
    graph.scheme, graph.portable, builder = "affine", True, Builder(graph)
    integers = rng.integers(-64, 65, (24, 6, *kernel), np.int8)
    quantized = QuantizedWeight(integers, rng.uniform(0.01, 0.1, 24).astype("float32"))
    weight, bias = graph.constant(quantized.dequantize()), rng.standard_normal(24, np.float32)
    weight.quantized = quantized
    x = rounded(builder, graph.add_input("x", TensorType("float32", (2, 6, *sizes))), 0.02, before)
    geometry = {"stride": stride, "padding": padding, "dilation": [1, 1], "transposed": False}
    geometry |= {"output_padding": [0, 0], "groups": 1}
    y = builder.op("convolution", input=x, weight=weight, bias=graph.constant(bias), **geometry)
    graph.outputs = [rounded(builder, builder.op("relu", input=y) if relu else y, STEP, after)]

    array = torch.from_numpy(rng.standard_normal(x.shape, np.float32) * 2)
    operands = torch.fake_quantize_per_tensor_affine(array, 0.02, *before), weight.data, bias
    exact = torch.convolution(*(torch.as_tensor(x).double() for x in operands), **geometry).numpy()
    ends = (np.array(after[1:]) - after[0]) * STEP
    expected = (np.maximum(exact, 0) if relu else exact).clip(*ends)
    (actual,) = IntegerInference(graph)([array.numpy()])
    np.testing.assert_allclose(actual, expected, atol=STEP / 2 + 1e-3)
    np.testing.assert_allclose(actual / STEP, np.rint(actual / STEP), atol=1e-3)


@pytest.mark.parametrize("scheme", ["affine", "ncnn", "litert"])
def test_a_network_and_its_inner_values_follow_the_numpy_reference(scheme, tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.body = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 1)
            self.head = nn.Linear(16, 5)

        def forward(self, x):
            x = self.stem(x).relu()
            return self.head((self.body(x) + x).relu().flatten(2).mT), x

    torch.manual_seed(0)
    samples = torch.randn(8, 3, 8, 8)
    graph = import_graph(model_of(Net().eval(), [samples]))
    context = Context(tmp_path, splits={"calibration": split_of(samples.numpy(), fixed_batch=8)})
    graph = simulated(run_stage("quantize", graph, context, scheme=scheme, budget=None))
    inputs, run, seen, wanted = [samples.numpy()], IntegerInference(graph), {}, {}
    expected = execute(graph, inputs, backend="numpy", observe=wanted.__setitem__)
    run(inputs, seen.__setitem__)
    for got, want in [
        *zip(run(inputs), expected, strict=True),
        *((seen[v], wanted[v]) for v in wanted),
    ]:
        assert np.isclose(got, want, atol=1e-4).mean() > 0.98  # A tie may round the other way.
