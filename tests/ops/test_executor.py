"""Running graphs: blocks, freeing, observing, fusion and errors."""

import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional

from modelpress.api import (
    Block,
    Builder,
    Graph,
    InputError,
    ModuleCall,
    StageError,
    TensorType,
    execute,
    run_node,
)
from modelpress.ops.megengine.forward import ConvBias
from tests.ops.drawing import assert_close

BACKENDS = pytest.mark.parametrize("backend", ["torch", "numpy"])
INTEGER = TensorType("int64", ())


def start(*shape):
    graph = Graph()
    return graph, Builder(graph), graph.add_input("x", TensorType("float32", shape))


def branching():
    """exp(x) * 2 if the sum is positive, else exp(x), which is made outside the blocks."""
    graph, build, x = start("n")
    outer = build.op("exp", input=x)
    total = build.op("sum", input=x, dims=[0], keepdim=False)
    positive = build.op("gt", input=total, other=graph.constant(np.float32(0)))
    then, otherwise = Block(graph), Block(graph)
    then.outputs = [Builder(then).op("add", input=outer, other=outer)]
    otherwise.outputs = [outer]
    graph.outputs = build.node("if", {"condition": positive}, [x.type], [then, otherwise]).outputs
    return graph


@BACKENDS
def test_if_runs_one_branch_and_reads_outer_values(backend):
    graph = branching()
    for x, factor in [(np.float32([1, 2]), 2), (np.float32([1, -2, 0]), 1)]:
        assert_close(execute(graph, [x], backend=backend)[0], np.exp(x) * factor)


@BACKENDS
@pytest.mark.parametrize(
    ("count", "enters", "passes"), [(2, True, 2), (99, True, 4), (0, True, 0), (5, False, 0)]
)
def test_loop_stops_at_its_count_or_condition_and_carries_values(backend, count, enters, passes):
    graph, build, x = start(2)
    step = build.op("abs", input=x)
    body = Block(graph)
    index = body.add_input("index", INTEGER)
    a, b = body.add_input("a", x.type), body.add_input("b", x.type)
    inner = Builder(body)
    again = inner.op("lt", input=index, other=graph.constant(np.int64(3)))
    total = inner.op("add", input=inner.op("add", input=a, other=b), other=step)
    body.outputs = [again, total, a]
    args = {"count": graph.constant(np.int64(count)), "condition": graph.constant(enters)}
    graph.outputs = build.node("loop", args | {"carried": [x, x]}, [x.type] * 2, [body]).outputs

    first = second = given = np.float32([1, -2])
    for _ in range(passes):
        first, second = first + second + np.abs(given), first
    assert np.array_equal(execute(graph, [given], backend=backend), [first, second])


def test_a_value_is_freed_after_its_last_use():
    graph, build, value = start(8)
    for _ in range(6):
        value = build.op("sin", input=value)
    graph.outputs = [value]
    made, alive = [], []

    def observe(value, array):
        if value.producer:
            made.append(weakref.ref(array))
            alive.append(sum(reference() is not None for reference in made))

    execute(graph, [np.ones(8, np.float32)], backend="numpy", observe=observe)
    assert alive == [1, 2, 2, 2, 2, 2]


@BACKENDS
def test_an_observer_sees_nested_values_and_may_replace_one(backend):
    seen = []

    def observe(value, array):
        seen.append(value.producer.op if value.producer else value.name)
        return np.float32([5, 7]) if seen[-1] == "exp" else None

    (result,) = execute(branching(), [np.float32([1, 2])], backend=backend, observe=observe)
    assert seen == ["x", "exp", "sum", "gt", "add", "if"]
    assert result.tolist() == [10, 14]


@BACKENDS
def test_outputs_share_no_memory_with_inputs_or_weights(backend):
    graph, build, x = start(2)
    weight, given = graph.constant(np.float32([3, 4])), np.float32([1, 2])
    graph.outputs = [x, build.op("unsqueeze", input=weight, dim=0)]
    for output in execute(graph, [given], backend=backend):
        output[...] = 0
    assert (given.tolist(), weight.data.tolist()) == ([1, 2], [3, 4])


@pytest.mark.parametrize("given", [np.ones((2, 4), "f4"), np.ones((2, 3)), np.ones(3, "f4")])
def test_an_input_of_another_type_is_refused(given):
    graph, _, x = start("n", 3)
    graph.outputs = [x]
    with pytest.raises(InputError, match=r"'x' must be float32\[n, 3\]"):
        execute(graph, [given])


@BACKENDS
def test_a_failure_names_the_op_and_the_layer(backend):
    graph, _, x = start("n")
    build = Builder(graph, scope=[ModuleCall("head.pick", "Pick")])
    graph.outputs = [build.op("select", input=x, dim=0, index=5)]
    with pytest.raises(StageError, match=r"select \(layer 'head.pick'\) failed"):
        execute(graph, [np.ones(2, np.float32)], backend=backend)


def convolve(build, x, weight, bias):
    axes = x.rank - 2
    ones, zeros = [1] * axes, [0] * axes
    geometry = {"stride": ones, "padding": ones, "dilation": ones, "output_padding": zeros}
    tensors = {"weight": build.graph.constant(weight), "bias": build.graph.constant(bias)}
    return build.op("convolution", input=x, **tensors, **geometry, transposed=False, groups=1)


@pytest.fixture
def conv_biases(monkeypatch):
    """The nonlinearity of each ConvBias that runs, and whether it has a fourth input."""
    calls, run = [], ConvBias.run

    def recording(self, data, filter, bias=None, z=None):
        calls.append((self.nonlinear_mode, z is not None))
        return run(self, data, filter, bias, z)

    monkeypatch.setattr(ConvBias, "run", recording)
    return calls


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize(
    ("ending", "calls"),
    [
        ("relu", [("IDENTITY", False), ("RELU", True)]),
        ("sigmoid", [("IDENTITY", False), ("SIGMOID", True)]),
        ("hardswish", [("IDENTITY", False), ("H_SWISH", True)]),
        ("tanh", [("IDENTITY", False), ("IDENTITY", True)]),
    ],
)
def test_a_residual_block_runs_as_conv_bias(axes, ending, calls, conv_biases):
    rng = np.random.default_rng(0)
    given = rng.standard_normal([2, 3, *[5] * axes], np.float32)
    weights = rng.standard_normal([2, 4, 3, *[3] * axes], np.float32)
    biases = rng.standard_normal([2, 4], np.float32)
    graph, build, x = start("n", *given.shape[1:])
    main, shortcut = (convolve(build, x, *pair) for pair in zip(weights, biases, strict=True))
    graph.outputs = [build.op(ending, input=build.op("add", input=main, other=shortcut))]

    summed = map(torch.tensor, (given, weights.sum(0), biases.sum(0)))
    expected = getattr(functional, ending)(getattr(functional, f"conv{axes}d")(*summed, padding=1))
    assert_close(execute(graph, [given], backend="numpy")[0], expected.numpy())
    assert conv_biases == calls


def test_a_convolution_that_is_read_twice_or_broadcast_is_not_fused(conv_biases):
    graph, build, x = start(1, 1, 1, 1)
    weight, bias = np.full((1, 1, 3, 3), -2, np.float32), np.float32([1])
    twice, spread = convolve(build, x, weight, bias), convolve(build, x, weight, bias)
    wide = graph.constant(np.float32([[[[10, 20]]]]))
    graph.outputs = [
        build.op("relu", input=twice),
        twice,
        build.op("add", input=spread, other=wide),
    ]
    results = execute(graph, [np.full((1, 1, 1, 1), 3, np.float32)], backend="numpy")
    assert [result.ravel().tolist() for result in results] == [[0], [-5], [5, 15]]
    assert conv_biases == [("IDENTITY", False)] * 2


def test_gradients_flow_through_blocks_and_into_constants_that_are_given():
    graph, build, x = start(2)
    weight, body = graph.constant(np.float32([0, 0])), Block(graph)
    body.add_input("index", INTEGER)
    product = Builder(body).op("mul", input=body.add_input("carried", x.type), other=weight)
    body.outputs = [graph.constant(True), product]
    args = {"count": graph.constant(np.int64(3)), "condition": graph.constant(True), "carried": [x]}
    loop = build.node("loop", args, [x.type], [body])
    trained = torch.tensor([2.0, 3.0], requires_grad=True)
    run_node(loop, {x: torch.ones(2), weight: trained})[0].sum().backward()
    assert trained.grad.tolist() == [12, 27]


@pytest.mark.parametrize(
    ("op", "args", "gradient"),
    [
        ("fake_quantize", {"scale": 0.5, "zero_point": 2, "quant_min": 0, "quant_max": 7}, 0),
        ("round_to", {"precision": "bf16"}, 1),
    ],
)
def test_gradients_pass_straight_through_rounding_but_not_saturation(op, args, gradient):
    _, build, x = start(3)
    tensor = torch.tensor([0.3, -4.0, 9.0], requires_grad=True)
    run_node(build.op(op, input=x, **args).producer, {x: tensor})[0].sum().backward()
    assert tensor.grad.tolist() == [1, gradient, gradient]
