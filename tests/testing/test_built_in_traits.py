"""Every built-in op passes the checks that a plugin's op must."""

import numpy as np
import pytest

from modelpress.ops.registry import traits
from modelpress.testing import assert_trait_conforms

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


X, IMAGE, VOLUME = floats(2, 3, 4), floats(2, 4, 6, 7), floats(1, 2, 4, 5, 6)
INDEX, PARTS = np.array([2, 0]), (floats(2, 3), floats(2, 3))
AFFINE = {"weight": floats(4), "bias": floats(4), "eps": 1e-5}
WINDOW = {"input": IMAGE, "kernel_size": [3, 2], "stride": [2, 1], "padding": [1, 0]}
SLICE = {"input": X, "dim": 2, "start": 1, "end": None, "step": 2}


def recurrent(gates):
    return {
        "input": floats(5, 2, 3),
        "h0": floats(1, 2, 4),
        "weight_ih": floats(1, gates * 4, 3),
        "weight_hh": floats(1, gates * 4, 4),
        "bias_ih": floats(1, gates * 4),
        "bias_hh": None,
    }


FAMILIES = {
    "relu sigmoid tanh silu mish hardswish hardsigmoid abs neg sign floor ceil round trunc exp "
    "log sqrt rsqrt reciprocal erf sin cos isnan isinf nonzero": {"input": X},
    "add sub mul div floor_divide remainder fmod pow maximum minimum eq ne lt le gt ge": {
        "input": X,
        "other": floats(3, 1),
    },
    "logical_not": {"input": X > 0},
    "logical_and logical_or logical_xor": {"input": X > 0, "other": floats(4) > 0},
    "where": {"condition": X > 0, "input": X, "other": floats(4)},
    "gelu": {"input": X, "approximate": "tanh"},
    "leaky_relu": {"input": X, "negative_slope": 0.1},
    "elu": {"input": X, "alpha": 0.5},
    "softplus": {"input": X, "beta": 2.0, "threshold": 3.0},
    "clamp": {"input": X, "min": -0.5, "max": None},
    "prelu": {"input": X, "weight": floats(3)},
    "softmax log_softmax cumsum unsqueeze size": {"input": X, "dim": 1},
    "convolution": {
        "input": IMAGE,
        "weight": floats(6, 2, 3, 2),
        "bias": floats(6),
        "stride": [2, 1],
        "padding": [1, 0],
        "dilation": [1, 2],
        "transposed": False,
        "output_padding": [0, 0],
        "groups": 2,
    },
    "Convolution ConvBias ConvolutionBackwardData": {"data": IMAGE, "filter": floats(4, 4, 3, 2)},
    "Convolution3D Convolution3DBackwardData": {"data": VOLUME, "filter": floats(2, 2, 3, 2, 1)},
    "linear": {"input": X, "weight": floats(5, 4), "bias": floats(5)},
    "matmul": {"input": X, "other": floats(4, 5)},
    "scaled_dot_product_attention": {
        **{name: floats(2, 3, 5, 4) for name in ("query", "key", "value")},
        "attn_mask": floats(5, 5),
        "scale": 0.5,
    },
    "lstm": recurrent(4) | {"c0": floats(1, 2, 4)},
    "gru": recurrent(3),
    "batch_norm": {
        "input": IMAGE,
        "running_mean": floats(4),
        "running_var": np.exp(floats(4)),
        **AFFINE,
    },
    "layer_norm": {"input": X, "normalized_shape": [4], **AFFINE},
    "group_norm": {"input": IMAGE, "num_groups": 2, **AFFINE},
    "max_pool": WINDOW | {"dilation": [1, 1], "ceil_mode": True},
    "avg_pool": WINDOW | {"ceil_mode": True, "count_include_pad": False, "divisor_override": None},
    "adaptive_avg_pool adaptive_max_pool": {"input": IMAGE, "output_size": [4, 3]},
    "interpolate": {
        "input": IMAGE,
        "size": [9, 5],
        "scales": None,
        "mode": "linear",
        "align_corners": False,
    },
    "pad": {"input": X, "pad": [1, 2], "mode": "reflect", "value": 0.0},
    "reshape": {"input": X, "shape": [-1, 6]},
    "expand": {"input": floats(2, 1), "size": [-1, 5]},
    "repeat": {"input": X, "repeats": [1, 2, 3]},
    "permute flip": {"input": X, "dims": [2, 0, 1]},
    "squeeze": {"input": floats(2, 1, 3), "dim": 1},
    "cat": {"tensors": [X, floats(2, 5, 4)], "dim": 1},
    "split": {"input": X, "sizes": [1, 3], "dim": 2},
    "to": {"input": X * 5, "dtype": "int64"},
    "slice": SLICE,
    "slice_scatter": SLICE | {"src": floats(2, 3, 2)},
    "select": {"input": X, "dim": 1, "index": -1},
    "index_select": {"input": X, "dim": 1, "index": INDEX},
    "gather": {"input": X, "dim": 1, "index": INDEX.reshape(2, 1, 1)},
    "embedding": {"weight": floats(3, 4), "indices": INDEX},
    "topk": {"input": X, "k": 2, "dim": 2, "largest": True},
    "sum mean prod amax amin": {"input": X, "dims": [0, 2], "keepdim": False},
    "argmax argmin": {"input": X, "dim": 1, "keepdim": True},
    "full": {"size": [2, np.array(3)], "value": 1.5, "dtype": "float32"},
    "arange": {"start": np.array(1), "end": np.array(8), "step": np.array(3)},
    "sequence": {"tensors": list(PARTS), "dtype": "float32", "rank": 2},
    "sequence_append": {"input": PARTS, "tensor": floats(4, 3)},
    "sequence_get": {"input": PARTS, "index": 1},
    "sequence_length": {"input": PARTS},
    "sequence_cat": {"input": PARTS, "dim": 0, "stack": True},
    "fake_quantize": {"input": X, "scale": 0.25, "zero_point": 3, "quant_min": 0, "quant_max": 7},
    "fake_quantize_dynamic": {"input": X, "bits": 8, "symmetric": False, "group_size": None},
    "round_to": {"input": X, "precision": "bf16"},
}
ARGUMENTS = {op: args for ops, args in FAMILIES.items() for op in ops.split()}


@pytest.mark.parametrize("op", ARGUMENTS)
def test_a_built_in_trait_conforms(op):
    assert_trait_conforms(op, ARGUMENTS[op])


def test_no_built_in_trait_is_left_out():
    assert set(ARGUMENTS) == {op for op in traits() if "::" not in op}
