"""DataSplit tangles of layers, sums and views: fusion and sums in place must change no value."""

import random

import numpy as np
import pytest

import modelpress
from modelpress.api import Builder, Context, Graph, TensorType, execute, load_graph
from modelpress.testing import build, run_stage, split_of
from modelpress_plugins.targets.mkldnn.runtime.inspection import probe
from tests.zoo import max_error

SHAPE = (2, 4, 5, 5)


def draw_graph(seed):
    rng, numbers, graph = random.Random(seed), np.random.default_rng(seed), Graph()
    op, values = Builder(graph).op, [graph.add_input("x", TensorType("float32", SHAPE))]

    def pick():
        return rng.choice(values[-3:])

    def constant(*shape):
        return graph.constant(numbers.standard_normal(shape, np.float32) / 4)

    def convolution(x):
        size, groups = rng.choice([1, 3]), rng.choice([1, 1, 1, 4])
        weight = constant(4, x.shape[1] // groups, size, size)
        geometry = {"stride": [1, 1], "padding": [size // 2] * 2, "dilation": [1, 1]}
        geometry |= {"transposed": False, "output_padding": [0, 0], "groups": groups}
        return op("convolution", input=x, weight=weight, bias=constant(4), **geometry)

    def gated(x):
        squeezed = op("mean", input=x, dims=[2, 3], keepdim=True)
        return op("mul", input=x, other=op("hardsigmoid", input=convolution(squeezed)))

    pool = {"kernel_size": [3, 3], "stride": [1, 1], "padding": [1, 1], "dilation": [1, 1]}
    steps = [
        lambda: convolution(pick()),
        lambda: op("relu", input=convolution(pick())),
        lambda: op("add", input=pick(), other=convolution(pick())),
        lambda: op("relu", input=op("add", input=convolution(pick()), other=pick())),
        lambda: op("add", input=convolution(pick()), other=convolution(pick())),
        lambda: op(
            "add", input=convolution(pick()), other=constant(*rng.choice([SHAPE, (4, 1, 1)]))
        ),
        lambda: op("mul", input=convolution(pick()), other=op("tanh", input=pick())),
        lambda: convolution(op("cat", tensors=[pick(), pick()], dim=1)),
        lambda: op(
            "add", input=op("linear", input=pick(), weight=constant(5, 5), bias=None), other=pick()
        ),
        lambda: gated(convolution(pick())),
        lambda: op("max_pool", input=convolution(pick()), ceil_mode=False, **pool),
        lambda: op("max_pool", input=pick(), ceil_mode=False, **pool),
        lambda: op("permute", input=pick(), dims=[0, 1, 3, 2]),
        lambda: op("reshape", input=pick(), shape=list(SHAPE)),
    ]
    values.append(convolution(values[0]))
    for _ in range(8):
        values.append(rng.choice(steps)())
    graph.outputs, graph.output_names = [values[-1], rng.choice(values[1:-1])], ["last", "other"]
    return graph, numbers.standard_normal(SHAPE, np.float32)


@pytest.mark.usefixtures("either_route")
@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("seed", range(12))
def test_each_step_of_a_build_is_its_simulations(seed, precision, tmp_path):
    graph, x = draw_graph(seed)
    if precision == "int8":
        context = Context(tmp_path, splits={"calibration": split_of(x, fixed_batch=2)})
        graph = run_stage("quantize", graph, context, rounding="nearest", ranges="minmax")
    made = build("mkldnn", graph, tmp_path, precision=precision)
    probed = probe(made.folder, made.info, [x])
    # A tie may round the other way, which is one step; going on from the build's value ends that.
    bound = 1e-5 if precision == "fp32" else 0.02

    def compare(value, array):
        if value.name in probed:
            assert max_error(probed[value.name], array) < bound, value.name
        return probed.get(value.name)

    simulated = execute(load_graph(made.simulation_folder), [x], observe=compare)
    for actual, expected in zip(modelpress.load(made.folder)(x), simulated, strict=True):
        assert max_error(actual, expected) < bound
