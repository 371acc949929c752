"""Single ops at their edges: dtypes, dynamic sizes, empty tensors. PyTorch's kernels are the truth.

In a variant an array is an input of the graph, and a `Weight` a constant.
"""

import itertools
from typing import NamedTuple

import numpy as np

from modelpress.api import Builder, Graph, ModuleCall, TensorType, execute

INTEGERS = ("int64", "int32", "uint8")


class Weight(NamedTuple):
    data: np.ndarray


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).normal(0, 2, shape).astype("float32")


def numbers(dtype, *shape):
    values = np.abs(floats(*shape)) if dtype == "uint8" else floats(*shape)
    return values > 0 if dtype == "bool" else (values * 3).astype(dtype)


def size(number):
    return np.array(number, "int64")


def activations():
    x = np.array([[-200, -90, -20, -3, -0.5, 0, 1e-3, 0.5, 2.5, 3, 25, 95, 300]], "float32")
    for values in (x, floats(2, 3, 4), floats()):
        for op in ("relu", "sigmoid", "tanh", "silu", "mish", "hardswish", "hardsigmoid"):
            yield op, {"input": values}
        for approximate in ("none", "tanh"):
            yield "gelu", {"input": values, "approximate": approximate}
        yield "leaky_relu", {"input": values, "negative_slope": 1.5}
        yield "elu", {"input": values, "alpha": 0.3}
        yield "softplus", {"input": values, "beta": 0.5, "threshold": 3}
    for dtype, (low, high) in itertools.product(
        ("float32", "int64"), [(None, 2), (-1, None), (-1, 2), (3, 1)]
    ):
        yield "clamp", {"input": numbers(dtype, 3, 4), "min": low, "max": high}
    yield "relu", {"input": numbers("int64", 5)}
    for shape, slopes in [
        ((3,), 1),
        ((3, 3), 3),
        ((3, 3, 3), 3),
        ((1, 3, 3, 3), 3),
        ((2, 3, 4), 1),
    ]:
        yield "prelu", {"input": floats(*shape), "weight": Weight(floats(slopes))}
    for op, dim in itertools.product(("softmax", "log_softmax"), range(3)):
        yield op, {"input": floats(2, 3, 4) * 40, "dim": dim}


def arithmetic():
    edges = np.array([-np.inf, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.7, np.inf], "float32")
    for op in ("abs", "neg", "sign", "floor", "ceil", "round", "trunc"):
        yield op, {"input": edges}
        yield op, {"input": numbers("int64", 5)}
    for op in ("exp", "log", "sqrt", "rsqrt", "reciprocal", "erf", "sin", "cos"):
        yield op, {"input": np.abs(floats(7))}
    for op in ("isnan", "isinf"):
        yield op, {"input": np.append(edges, np.float32("nan"))}
    for dtype in ("float32", *INTEGERS):
        x, y = numbers(dtype, 4, 1, 6), np.array([[3], [2], [5], [7]], dtype)
        y = y if dtype == "uint8" else y * np.array([[1], [-1], [-1], [1]], dtype)
        for op in ("add", "sub", "mul", "floor_divide", "remainder", "fmod", "maximum", "minimum"):
            yield op, {"input": x, "other": y}
        for op in ("floor_divide", "remainder", "eq", "ne", "lt", "le", "gt", "ge"):
            yield op, {"input": x, "other": Weight(np.array(3, dtype))}
        for exponent in (0, 2, 3):
            yield "pow", {"input": x, "other": Weight(np.array(exponent, dtype))}
        yield "pow", {"input": x // 2, "other": np.array([1, 2, 3, 0, 1, 2], dtype)}
        yield "where", {"condition": numbers("bool", 6), "input": x, "other": y}
    flags = {"input": numbers("bool", 3, 4), "other": numbers("bool", 4)}
    for op in ("logical_and", "logical_or", "logical_xor", "eq", "ne", "add", "mul", "maximum"):
        yield op, flags
    yield "where", {"condition": numbers("bool", 3, 1), **flags}
    yield "where", {"condition": numbers("bool", 9), "input": edges, "other": edges[::-1].copy()}
    dtypes = ("float32", "int64", "uint8", "bool")
    for old, new in itertools.permutations(dtypes, 2):
        yield "to", {"input": np.array([0, 0.4, 1, 2.6, 200]).astype(old), "dtype": new}
    yield "to", {"input": np.array([-2.6, -0.4], "float32"), "dtype": "int64"}
    yield "to", {"input": np.array([-2, 256, 300], "int64"), "dtype": "uint8"}
    yield "to", {"input": np.array([-2, 256, 0], "int64"), "dtype": "bool"}


def large_integers():
    """Beyond 2 ** 24, where going through float32 drops the low bits."""
    x = np.array([2**24 + 1, -(2**27) - 3, 2**29 + 7, 5])
    for op in ("add", "sub", "mul", "floor_divide", "remainder", "fmod", "maximum", "minimum"):
        yield op, {"input": x, "other": np.array([3, 2, -3, 7])}
        yield op, {"input": x, "other": Weight(size(3))}
    for op in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield op, {"input": x, "other": x + np.array([-1, 1, 0, 0])}
    for op in ("abs", "neg", "relu"):
        yield op, {"input": x}
    yield "where", {"condition": x > 0, "input": x, "other": -x}
    yield "clamp", {"input": x, "min": -9, "max": None}
    yield "cumsum", {"input": x, "dim": 0}


def products():
    for stride, padding, dilation, extra, groups in [
        (2, 1, 1, 1, 1),
        (3, 0, 2, 2, 2),
        (1, 2, 3, 2, 4),
        (2, 0, 1, 1, 4),
        (2, 3, 3, 2, 1),
    ]:
        for rank, transposed in itertools.product((1, 2), (False, True)):
            weight = floats(4, 2 if transposed else 4 // groups, *(3, 2)[:rank])
            yield (
                "convolution",
                {
                    "input": floats(2, 4, *(9, 8)[:rank]),
                    "weight": Weight(weight) if stride > 1 else weight,
                    "bias": None if transposed else Weight(floats(4)),
                    "stride": [stride] * rank,
                    "padding": [padding] * rank,
                    "dilation": [dilation] * rank,
                    "transposed": transposed,
                    "output_padding": [extra * transposed] * rank,
                    "groups": groups,
                },
            )
    for shape, bias in itertools.product([(5,), (2, 5), (2, 1, 3, 5)], (None, Weight(floats(3)))):
        yield "linear", {"input": floats(*shape), "weight": Weight(floats(3, 5)), "bias": bias}
    for dtype in ("float32", "int64"):
        yield "matmul", {"input": numbers(dtype, 2, 1, 3, 4), "other": numbers(dtype, 5, 4, 2)}
    hidden = np.where(floats(2, 1, 5, 6) > 1, -np.inf, 0).astype("float32")
    hidden[0, 0, 2] = -np.inf
    tensors = {"query": floats(2, 3, 5, 4), "key": floats(2, 3, 6, 4), "value": floats(2, 3, 6, 8)}
    for mask in (None, hidden, Weight(hidden), floats(6)[None], Weight(floats(5, 6))):
        yield "scaled_dot_product_attention", {**tensors, "attn_mask": mask, "scale": 0.3}


def normalization():
    for shape, affine in itertools.product([(3, 4), (2, 4, 5), (2, 4, 3, 2, 5)], (False, True)):
        common = {"input": floats(*shape) + 50, "eps": 1e-3}

        def scaling(*shape, affine=affine):
            weight, bias = Weight(floats(*shape)), Weight(floats(*shape) + 1)
            return {"weight": weight, "bias": bias} if affine else {"weight": None, "bias": None}

        statistics = {"running_mean": Weight(floats(4)), "running_var": Weight(floats(4) ** 2)}
        yield "batch_norm", {**common, **scaling(4), **statistics}
        for tail in (shape[-1:], shape[1:]):
            yield "layer_norm", {**common, **scaling(*tail), "normalized_shape": list(tail)}
        for groups in (1, 2, 4)[: len(shape)]:
            yield "group_norm", {**common, **scaling(4), "num_groups": groups}


def pooling():
    windows = [(2, 2, 0), (2, 2, 1), (3, 2, 1), (1, 3, 0), (4, 3, 2), (2, 5, 0), (5, 1, 2)]
    for (kernel, stride, padding), ceil in itertools.product(windows, (False, True)):
        window = {"kernel_size": [kernel, 2], "stride": [stride, 2], "padding": [padding, 0]}
        args = {"input": floats(1, 2, 7 + stride % 2, 5) - 3, "ceil_mode": ceil, **window}
        for dilation in (1, 2)[: 1 + (kernel < 4)]:
            yield "max_pool", {**args, "dilation": [dilation, 1]}
        for counted, divisor in [(False, None), (True, None), (False, 3)]:
            yield "avg_pool", {**args, "count_include_pad": counted, "divisor_override": divisor}
    for op, counts in itertools.product(
        ("adaptive_avg_pool", "adaptive_max_pool"), [[1, 1], [2, 3], [4, 4], [11, 1]]
    ):
        yield op, {"input": floats(2, 2, 6, 9), "output_size": counts}


def resizing():
    modes = [("nearest", False), ("nearest-exact", False)]
    modes += itertools.product(("linear", "cubic"), (False, True))
    for (mode, corners), (sizes, scales) in itertools.product(
        modes,
        [
            ([12, 21], [2.0, 3.0]),
            ([10, 4], [1.7, 0.6]),
            ([6, 14], [1.1, 2.1]),
            ([6, 140], [1.1, 20.0]),
            ([1, 1], None),
            ([size(14), size(3)], None),
        ],
    ):
        args = {"size": sizes, "scales": scales, "mode": mode, "align_corners": corners}
        yield "interpolate", {"input": floats(1, 2, 6, 7), **args}
    for mode, pad in itertools.product(
        ("constant", "reflect", "replicate", "circular"), ([3, 0, 1, 2], [size(1), size(2), 0, 1])
    ):
        value = -np.inf if mode == "constant" else None
        yield "pad", {"input": floats(1, 2, 3, 4), "pad": pad, "mode": mode, "value": value}
    for dtype in ("int64", "bool"):
        yield "pad", {"input": numbers(dtype, 2, 3), "pad": [1, 2], "mode": "constant", "value": 1}


def shapes():
    for x in (floats(2, 1, 6), numbers("bool", 2, 1, 6), floats(0, 1, 6)):
        yield "reshape", {"input": x, "shape": [size(len(x)), 3, 2]}
        yield "reshape", {"input": x, "shape": [3, -1]}
        yield "expand", {"input": x, "size": [-1, size(3), 6]}
        yield "repeat", {"input": x, "repeats": [2, 1, 3]}
        yield "permute", {"input": x, "dims": [2, 0, 1]}
        yield "flip", {"input": x, "dims": [0, 2]}
        yield "squeeze", {"input": x, "dim": 1}
        yield "unsqueeze", {"input": x, "dim": 3}
        yield "cat", {"tensors": [x, x[:, :, :0], x[:, :, 2:]], "dim": 2}
        yield "split", {"input": x, "sizes": [size(2), 0, 4], "dim": 2}
        yield "size", {"input": x, "dim": 0}
    for dtype, value in [("float32", -np.inf), ("int64", -3), ("bool", True)]:
        yield "full", {"size": [size(2), 3], "value": value, "dtype": dtype}
    for dtype, bounds in [
        ("int64", (7, -2, -3)),
        ("int64", (2, 2, 1)),
        ("float32", (0, 1.1, 0.25)),
    ]:
        arrays = [np.array(bound, dtype) for bound in bounds]
        yield "arange", dict(zip(("start", "end", "step"), arrays, strict=True))


def indexing():
    x = floats(3, 7, 2)
    for start, end, step in [
        (1, None, 1),
        (-3, -1, 1),
        (-99, 2**63 - 1, 3),
        (5, 2, 1),
        (size(-6), size(6), 2),
        (size(2), size(-1), 1),
    ]:
        bounds = {"input": x, "dim": 1, "start": start, "end": end, "step": step}
        yield "slice", bounds
        yield "slice_scatter", {**bounds, "src": -x[:, start:end:step]}
    for source in (x, numbers("bool", 3, 7, 2)):
        for index in (0, -2, size(-1)):
            yield "select", {"input": source, "dim": 1, "index": index}
        for index in (np.array([[6, -1], [0, -7]]), size(2), np.array([1], "int32")):
            yield "index_select", {"input": source, "dim": 1, "index": index}
        yield "gather", {"input": source, "dim": 1, "index": np.array([[[6], [0]], [[2], [2]]])}
    yield "embedding", {"weight": Weight(floats(5, 3)), "indices": np.array([[4, 0], [1, 1]])}
    for source in (x.round(), x > 99, np.array([0, 0.25], "float32")):
        yield "nonzero", {"input": source}
    for k, largest in [(1, True), (3, False), (size(2), True)]:
        yield "topk", {"input": x, "k": k, "dim": 1, "largest": largest}
    yield "topk", {"input": np.array([3, 9, -4, 7]), "k": 2, "dim": 0, "largest": True}


def reductions():
    for dims, keepdim in [([1], True), ([0, 3], False), ([2, 3], False), ([0, 1, 2, 3], False)]:
        along = {"dims": dims, "keepdim": keepdim}
        for op in ("sum", "mean", "prod", "amax", "amin"):
            yield op, {"input": floats(2, 3, 1, 2), **along}
        for op, dtype in itertools.product(("sum", "amax", "amin"), ("int64", "bool")):
            yield op, {"input": numbers(dtype, 2, 3, 1, 2), **along}
    for op in ("sum", "prod"):
        yield op, {"input": floats(2, 0), "dims": [1], "keepdim": False}
    yield "amax", {"input": np.full((2, 3), -np.inf, "float32"), "dims": [1], "keepdim": False}
    for dtype, dim in itertools.product(("float32", "int64"), (0, 1)):
        ties = np.sign(floats(9, 20)).astype(dtype)
        for op in ("argmax", "argmin"):
            yield op, {"input": ties, "dim": dim, "keepdim": bool(dim)}
        yield "cumsum", {"input": ties, "dim": dim}


FAMILIES = {
    family.__name__: family
    for family in (
        activations,
        arithmetic,
        large_integers,
        products,
        normalization,
        pooling,
        resizing,
        shapes,
        indexing,
        reductions,
    )
}


def graph_of(variants, dynamic=False):
    """A graph with a node per variant, and its inputs. `dynamic` leaves most sizes open."""
    graph, inputs = Graph(), []

    def operand(item, fixed):
        if isinstance(item, Weight):
            return graph.constant(item.data)
        if isinstance(item, list):
            return [operand(part, fixed) for part in item]
        if not isinstance(item, np.ndarray | np.generic):
            return item
        shape = [n if fixed or axis == 1 else f"n{n}" for axis, n in enumerate(item.shape)]
        graph.dims.update({dim: int(dim[1:]) for dim in shape if isinstance(dim, str)})
        inputs.append(np.array(item))
        return graph.add_input("x", TensorType(item.dtype.name, tuple(shape)))

    for number, (op, args) in enumerate(variants):
        operands = {
            name: operand(item, not dynamic or name == "weight") for name, item in args.items()
        }
        builder = Builder(graph, scope=[ModuleCall(f"variant{number}", "Variant")])
        graph.outputs += builder.ops(op, **operands)
    graph.output_names = [f"output_{index}" for index in range(len(graph.outputs))]
    return graph, inputs


def wrong_nodes(graph, inputs, run):
    """The nodes whose results from `run` are not PyTorch's."""
    wrong = []
    for value, got, want in zip(graph.outputs, run(*inputs), execute(graph, inputs), strict=True):
        slack = 1e-4 * np.abs(want[np.isfinite(want)]).max(initial=0) * (want.dtype.kind == "f")
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            wrong.append(f"{value.producer}: {got.dtype}{got.shape}")
        elif not np.allclose(got, want, rtol=0, atol=slack, equal_nan=True):
            wrong.append(f"{value.producer}: {got.ravel()[:12]} is not {want.ravel()[:12]}")
    return wrong
