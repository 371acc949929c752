"""MegEngine's operators against PyTorch, whose layouts each case is drawn in first."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.nn import functional

from modelpress.api import Builder, Graph, TensorType, execute
from modelpress.ops.megengine.backward import ConvolutionBackwardData
from modelpress.ops.megengine.forward import ConvBias, Convolution
from modelpress.ops.registry import infer
from tests.ops.drawing import Draw, drawn

NONLINEAR = {
    "IDENTITY": lambda x: x,
    "RELU": functional.relu,
    "H_SWISH": functional.hardswish,
    "SIGMOID": torch.sigmoid,
}
RANGES = {"qint8": (-128, 127), "quint8": (0, 255), "qint4": (-8, 7), "quint4": (0, 15)}
BACKENDS = pytest.mark.parametrize("backend", ["torch", "numpy"])


@dataclass
class Problem:
    """One convolution: its parameters, and the shapes of both sides and the filter."""

    parameters: dict
    groups: int
    wide: list
    filter: list
    narrow: list

    @classmethod
    def drawn(cls, draw, axes):
        kernel, stride, dilate = (draw.ints(axes, 1, 3) for _ in range(3))
        pad, last, grouped = draw.ints(axes, 0, 2), draw.flag(), draw.flag()
        groups = draw.int(1, 3) if grouped else 1
        batch, ins, outs = draw.ints(3, 1, 3)
        extents = [(k - 1) * d + 1 - 2 * p for k, d, p in zip(kernel, dilate, pad, strict=True)]
        sizes = [max(e, 1) + s - 1 + draw.int(0, 3) for e, s in zip(extents, stride, strict=True)]
        counts = [(n - e) // s + 1 for n, e, s in zip(sizes, extents, stride, strict=True)]

        def shape(first, channels, spatial):
            return [first, *spatial, channels] if last else [first, channels, *spatial]

        parameters = {
            "stride": stride,
            "pad": pad,
            "dilate": dilate,
            "format": "".join(shape("N", "C", "DHW"[-axes:])),
            "sparse": "GROUP" if grouped else "DENSE",
            "mode": draw.choice("CROSS_CORRELATION", "CONVOLUTION"),
        }
        filter = [groups] * grouped + shape(outs, ins, kernel)
        wide, narrow = shape(batch, groups * ins, sizes), shape(batch, groups * outs, counts)
        return cls(parameters, groups, wide, filter, narrow)

    @property
    def last(self):
        return self.parameters["format"].endswith("C")

    def convolve(self, data, filter):
        p = self.parameters
        weight = filter.reshape(-1, *filter.shape[1 - data.ndim :])
        if self.last:
            data, weight = data.movedim(-1, 1), weight.movedim(-1, 1)
        if p["mode"] == "CONVOLUTION":
            weight = weight.flip(list(range(2, weight.ndim)))
        convolve = functional.conv2d if data.ndim == 4 else functional.conv3d
        result = convolve(data, weight, None, p["stride"], p["pad"], p["dilate"], self.groups)
        return result.movedim(1, -1) if self.last else result

    def backward(self, filter, data, shape):
        """By definition: the gradient of the convolution with respect to its data."""
        wide = torch.zeros(shape, dtype=data.dtype, requires_grad=True)
        output = self.convolve(wide, filter)
        return torch.autograd.grad(output, wide, data, create_graph=data.requires_grad)[0]

    def least(self):
        """The smallest shape that convolves to `narrow`."""
        p, spatial = self.parameters, slice(1, -1) if self.last else slice(2, None)
        kernel = self.filter[-len(self.wide) :][spatial]
        axes = zip(self.narrow[spatial], p["stride"], kernel, p["dilate"], p["pad"], strict=True)
        shape = list(self.wide)
        shape[spatial] = [(n - 1) * s + (k - 1) * d + 1 - 2 * pad for n, s, k, d, pad in axes]
        return shape

    def bias_shape(self, draw):
        channel = 3 if self.last else 1
        return draw.choice(
            [n if axis == channel else 1 for axis, n in enumerate(self.narrow)], self.narrow
        )


def quantized(draw, name, shape, scales=(0.5, 0.125, 0.03125)):
    """Integers and their dtype. Scales are powers of two, so that ties are exact."""
    low, high = RANGES[name]
    dtype = [name, draw.choice(*scales), draw.int(0, high) if low == 0 else 0]
    return draw.between(shape, low, high, "uint8" if low == 0 else "int8"), dtype


def real(integers, dtype):
    return (integers.double() - dtype[2]) * dtype[1]


def requantize(reals, dtype):
    name, scale, zero_point = dtype
    low, high = RANGES.get(name, (-(2**31), 2**31 - 1))

    def nearest(number):
        steps = int(abs(Fraction(number) / Fraction(scale)) + Fraction(1, 2))
        return min(max((steps if number > 0 else -steps) + zero_point, low), high)

    storage = torch.int32 if name == "qint32" else torch.uint8 if low == 0 else torch.int8
    return torch.tensor(list(map(nearest, reals.flatten().tolist())), dtype=storage).view(
        reals.shape
    )


@pytest.mark.parametrize(("op", "axes"), [("Convolution", 2), ("Convolution3D", 3)])
@drawn(4)
def test_convolution(op, axes, data):
    draw = Draw(data)
    problem, dtype = Problem.drawn(draw, axes), draw.choice("float32", "float16", "int8")
    wide = {"float32": torch.float32, "float16": torch.float32, "int8": torch.float64}[dtype]

    def oracle(data, filter, **_):
        result = problem.convolve(data.to(wide), filter.to(wide))
        return result.to(torch.int32 if dtype == "int8" else data.dtype)

    draw.check(
        op,
        oracle,
        data=draw.array(problem.wide, dtype),
        filter=draw.array(problem.filter, dtype),
        compute_mode=draw.choice("DEFAULT", "FLOAT32") if dtype == "float16" else "DEFAULT",
        **problem.parameters,
    )


@pytest.mark.parametrize("inputs", [2, 3, 4])
@drawn(3)
def test_float_conv_bias(inputs, data):
    draw = Draw(data)
    problem = Problem.drawn(draw, 2)
    shapes = [problem.wide, problem.filter, problem.bias_shape(draw), problem.narrow][:inputs]
    arrays = dict(zip(["data", "filter", "bias", "z"], map(draw.array, shapes), strict=False))

    def oracle(data, filter, nonlinear_mode, bias=0, z=0, **_):
        return NONLINEAR[nonlinear_mode](problem.convolve(data, filter) + bias + z)

    mode = draw.choice(*NONLINEAR)
    draw.check("ConvBias", oracle, **arrays, nonlinear_mode=mode, **problem.parameters)


@pytest.mark.parametrize("inputs", [2, 3, 4])
@drawn(3)
def test_quantized_conv_bias(inputs, data):
    draw = Draw(data)
    problem, args = Problem.drawn(draw, 2), {}
    kinds = draw.choice(*((kind, kind) for kind in RANGES), ("quint4", "qint4"))
    args["data"], args["data_dtype"] = quantized(draw, kinds[0], problem.wide)
    args["filter"], args["filter_dtype"] = quantized(draw, kinds[1], problem.filter)
    summed = ["qint32", args["data_dtype"][1] * args["filter_dtype"][1], 0]
    _, output = quantized(draw, kinds[0], [], scales=(0.25, 2.0, 16.0))
    args["dtype"] = output if inputs == 4 else draw.maybe(output)
    if inputs > 2:
        args["bias_dtype"] = draw.maybe(summed)
        storage = "int32" if args["bias_dtype"] else "float32"
        args["bias"] = draw.between(problem.bias_shape(draw), -99, 99, storage)
    if inputs > 3:
        args["z"], args["z_dtype"] = quantized(draw, kinds[0], problem.narrow)

    def oracle(nonlinear_mode, dtype, **args):
        reals = {
            name: real(args[name].detach(), args[f"{name}_dtype"] or ["float32", 1, 0])
            for name in ["data", "filter", "bias", "z"][:inputs]
        }
        total = problem.convolve(reals.pop("data"), reals.pop("filter")) + sum(reals.values())
        return requantize(NONLINEAR[nonlinear_mode](total), dtype or summed)

    mode = draw.choice("IDENTITY", "RELU", "H_SWISH")
    draw.check("ConvBias", oracle, **args, nonlinear_mode=mode, **problem.parameters)


@pytest.mark.parametrize(
    ("op", "axes"), [("ConvolutionBackwardData", 2), ("Convolution3DBackwardData", 3)]
)
@drawn(4)
def test_backward_data(op, axes, data):
    draw = Draw(data)
    problem = Problem.drawn(draw, axes)

    def oracle(filter, data, shape, dtype, **_):
        result = problem.backward(filter, data, shape or problem.least())
        return result.half().detach() if dtype else result

    draw.check(
        op,
        oracle,
        filter=draw.array(problem.filter),
        data=draw.array(problem.narrow),
        shape=draw.maybe([draw.late(size) for size in problem.wide]),
        dtype=draw.maybe("float16"),
        **problem.parameters,
    )


@drawn(3)
def test_quantized_backward_data(data):
    draw = Draw(data)
    problem, kind, args = Problem.drawn(draw, 2), draw.choice("qint8", "quint8"), {}
    args["filter"], args["filter_dtype"] = quantized(draw, kind, problem.filter)
    args["data"], args["data_dtype"] = quantized(draw, kind, problem.narrow)

    def oracle(filter, data, filter_dtype, data_dtype, dtype, shape, **_):
        total = problem.backward(real(filter, filter_dtype), real(data, data_dtype), shape)
        return requantize(total, dtype or ["qint32", filter_dtype[1] * data_dtype[1], 0])

    _, dtype = quantized(draw, kind, [], scales=(2.0, 16.0))
    settings = {"dtype": draw.maybe(dtype), "shape": problem.wide, **problem.parameters}
    draw.check("ConvolutionBackwardData", oracle, **args, **settings)


def run(op, backend, **args):
    graph = Graph()
    placed = {k: graph.constant(v) if isinstance(v, np.ndarray) else v for k, v in args.items()}
    graph.outputs = Builder(graph).ops(op, **placed)
    return execute(graph, [], backend=backend)[0]


@BACKENDS
def test_convolution_mode_flips_the_kernel(backend):
    args = {"data": np.float32([[[[1, 2, 3]]]]), "filter": np.float32([[[[10, 1]]]])}
    assert run("Convolution", backend, **args).ravel().tolist() == [12, 23]
    assert run("Convolution", backend, **args, mode="CONVOLUTION").ravel().tolist() == [21, 32]


@BACKENDS
def test_requantizing_rounds_halves_away_from_zero_and_saturates(backend):
    result = run(
        "ConvBias",
        backend,
        data=np.int8([[[[1, -1, 5, -5, 127, -128]]]]),
        filter=np.int8([[[[5]]]]),
        data_dtype=["qint8", 1.0],
        filter_dtype=["qint8", 0.5],
        dtype=["qint8", 1.0],
    )
    assert result.ravel().tolist() == [3, -3, 13, -13, 127, -128]


@BACKENDS
def test_float32_compute_mode_holds_a_sum_that_float16_cannot(backend):
    result = run(
        "ConvBias",
        backend,
        data=np.full((1, 2, 1, 1), 200, np.float16),
        filter=np.full((1, 2, 1, 1), 200, np.float16),
        bias=np.full((1, 1, 1, 1), -60000, np.float16),
        compute_mode="FLOAT32",
    )
    assert (result.dtype, result.item()) == (np.float16, 20000)


def test_float32_compute_mode_keeps_bfloat16():
    data = torch.tensor([256, 1], dtype=torch.bfloat16).view(1, 2, 1, 1)
    bias = torch.full((1, 1, 1, 1), -256, dtype=torch.bfloat16)
    result = ConvBias(compute_mode="FLOAT32").run(data, torch.ones_like(data), bias)
    assert (result.dtype, result.item()) == (torch.bfloat16, 1)


def test_the_gradient_of_backward_data_with_one_channel_last():
    parameters = {"stride": [1, 2], "pad": [0, 0], "dilate": [1, 1], "format": "NHWC"}
    operator, shape = ConvolutionBackwardData(**parameters), [2, 4, 4, 1]
    filter, weights = torch.arange(9.0).view(1, 3, 3, 1), torch.arange(32.0).view(shape)
    data = torch.ones(2, 2, 1, 1, requires_grad=True)
    operator.run(filter, data, shape).backward(weights)
    expected = functional.conv2d(weights.view(2, 1, 4, 4), filter.view(1, 1, 3, 3), stride=[1, 2])
    assert torch.equal(data.grad.flatten(), expected.flatten())


def test_operators_are_values():
    assert len({Convolution(pad=[1, 2]), Convolution(pad=(1, 2)), Convolution()}) == 2
    assert Convolution() != ConvBias()


def typed(dtype, *shape):
    return Graph().add_input("input", TensorType(dtype, shape))


def test_an_unknown_shape_gives_the_dtype_and_the_channels():
    filter = typed("int8", 4, 3, 3, 3)
    unknown = infer("Convolution", {"data": typed("int8", *[None] * 4), "filter": filter})
    assert unknown == [TensorType("int32", (None, 4, None, None))]
    named = infer("Convolution", {"data": typed("int8", "n", 3, 5, 6), "filter": filter})
    assert named == [TensorType("int32", ("n", 4, 3, 4))]


FLOAT = {"data": typed("float32", 1, 2, 5, 5), "filter": typed("float32", 4, 2, 3, 3)}
INT8 = {
    "data": typed("int8", 1, 2, 5, 5),
    "filter": typed("int8", 4, 2, 3, 3),
    "data_dtype": ["qint8", 0.5],
    "filter_dtype": ["qint8", 0.25],
}
BACKWARD = {"filter": FLOAT["filter"], "data": typed("float32", 1, 4, 2, 2)}


@pytest.mark.parametrize(
    ("op", "args", "problem"),
    [
        ("Convolution", FLOAT | {"dilate": [3, 1]}, "a window of 7 does not fit"),
        ("Convolution", FLOAT | {"sparse": "GROUP"}, "a GROUP filter has 5 axes"),
        ("Convolution", FLOAT | {"format": "NCHW4"}, "format must be NCHW or NHWC"),
        ("Convolution", FLOAT | {"format": "NHWC"}, r"\[3, 5\] must be equal"),
        ("Convolution", FLOAT | {"filter": INT8["filter"]}, "cannot meet a int8 filter"),
        ("Convolution", INT8 | {"data_dtype": ["quint8", 1, 3]}, "is held in uint8"),
        ("Convolution", INT8 | {"data_dtype": ["qint8", 1, 3]}, "no zero point"),
        ("Convolution", INT8 | {"compute_mode": "FLOAT32"}, "needs float data"),
        ("ConvBias", INT8 | {"nonlinear_mode": "SIGMOID"}, "needs float data"),
        ("ConvBias", FLOAT | {"dtype": ["qint8", 1]}, "cannot give qint8"),
        ("ConvBias", FLOAT | {"bias": typed("float32", 4)}, "the bias must have the shape"),
        ("ConvBias", FLOAT | {"z": typed("float32", 1, 4, 1, 1)}, "the output's shape"),
        (
            "ConvBias",
            INT8 | {"bias": typed("int32", 1, 4, 1, 1), "bias_dtype": ["qint32", 0.126]},
            "must be the data's times the filter's",
        ),
        ("ConvolutionBackwardData", BACKWARD | {"pad": [2, 0]}, "leaves no output"),
        ("ConvolutionBackwardData", BACKWARD | {"shape": [1, 2, 5, 4]}, "does not convolve to"),
    ],
)
def test_arguments_that_cannot_work_are_refused(op, args, problem):
    with pytest.raises(ValueError, match=problem):
        infer(op, args)
