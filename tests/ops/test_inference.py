import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from modelpress.api import Builder, Graph, Inference, TensorType
from modelpress.testing import import_graph, model_of
from tests.zoo.case import max_error


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 3), st.sampled_from([1, 2, 16]))
def test_convolutions_of_any_geometry_equal_torchs(
    sizes, kernel, stride, padding, dilation, groups
):
    spans = [(k - 1) * d + 1 - 2 * p for k, d, p in zip(kernel, dilation, padding, strict=True)]
    rng, graph = np.random.default_rng(0), Graph()
    weight = rng.standard_normal((32, 16 // groups, *kernel), np.float32)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "transposed": False}
    geometry |= {"output_padding": [0, 0], "groups": groups}
    x = graph.add_input("x", TensorType("float32", ("batch", 16, "height", "width")))
    convolved = Builder(graph).op(
        "convolution", input=x, weight=graph.constant(weight), bias=None, **geometry
    )
    graph.outputs, run = [convolved], Inference(graph)
    for batch, extra in ((2, 0), (1, 0), (1, 5)):
        shape = (batch, 16, *(max(*pair) + extra for pair in zip(sizes, spans, strict=True)))
        array = rng.standard_normal(shape, np.float32)
        wide = (torch.tensor(operand).double() for operand in (array, weight))
        expected = torch.convolution(*wide, None, **geometry).numpy()
        np.testing.assert_allclose(run([array])[0], expected, atol=1e-4)


def test_ops_after_packed_layers_see_the_same_values():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.wide = nn.Conv2d(3, 8, 3), nn.Linear(288, 40_000)

        def forward(self, x):
            y = self.conv(x)
            return y, y.sort(1).values, self.wide(y.flatten(1))

    module, x = Net().eval(), torch.randn(2, 3, 8, 8)
    outputs = Inference(import_graph(model_of(module, [x])))([x.numpy()])
    for got, want in zip(outputs, module(x), strict=True):
        assert got.flags.c_contiguous and max_error(got, want.detach().numpy()) < 1e-5
