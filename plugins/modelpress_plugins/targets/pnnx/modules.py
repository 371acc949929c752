"""Rules for modules, by class. A rule yields the operators that a call might be."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from modelpress.api import Node, TensorType, Value, values_in
from modelpress_plugins.targets.pnnx import layers
from modelpress_plugins.targets.pnnx.emitter import OperatorSpec
from modelpress_plugins.targets.pnnx.functions import resize_arguments
from modelpress_plugins.targets.pnnx.module_matching import CapturedCall

ModuleRule: TypeAlias = Callable[[CapturedCall], Iterable[OperatorSpec] | None]


def _type(call: CapturedCall) -> str:
    return f"nn.{call.cls.rpartition('.')[2]}"


def _without_settings(call: CapturedCall) -> Iterator[OperatorSpec]:
    yield call.candidate(_type(call))


def _arguments(node: Node, *left_out: str) -> dict[str, Any]:
    return {key: item for key, item in node.args.items() if key not in ("input", *left_out)}


def _from_op(op: str, settings: Callable[[Node], dict[str, Any]] = _arguments) -> ModuleRule:
    """A module whose settings are the arguments of one op, or follow from them."""

    def rule(call: CapturedCall) -> Iterator[OperatorSpec]:
        for params in map(settings, call.find(op)):
            if not any(values_in(params)):
                yield call.candidate(_type(call), **params)

    return rule


def _gelu_settings(node: Node) -> dict[str, Any]:
    return {} if node["approximate"] == "none" else _arguments(node)


def _padded_convolution(call: CapturedCall) -> Iterator[OperatorSpec]:
    """Without a `pad` node, the op's own rule finds the module."""
    for pad, node in itertools.product(call.find("pad"), call.find("convolution")):
        if layers.has_constant_weights(node) and len(pad.inputs) == 1:
            layer = layers.convolution(node)
            sides = [*pad["pad"][::2], 0, 0][: len(node["stride"])][::-1]
            mode = "zeros" if pad["mode"] == "constant" else pad["mode"]
            for padding in (sides, "same"):
                params: Any = layer.arguments | {"padding": padding, "padding_mode": mode}
                yield call.candidate(layer.type, tensors=layer.tensors, **params)


def _padding(call: CapturedCall) -> Iterator[OperatorSpec]:
    for node in call.find("pad"):
        if len(node.inputs) == 1:
            padding = [*node["pad"], *[0] * 6][: 2 * int(call.cls[-2])]
            value: Any = {"value": node["value"] or 0.0} if "Constant" in call.cls else {}
            yield call.candidate(_type(call), padding=padding, **value)


def _instance_norm(call: CapturedCall) -> Iterator[OperatorSpec]:
    for node in filter(layers.has_constant_weights, call.find("group_norm")):
        tensors = layers.affine(node)
        params = {"num_features": node["num_groups"], "eps": node["eps"], "affine": bool(tensors)}
        yield call.candidate(_type(call), tensors=tensors, track_running_stats=False, **params)


def _rms_norm(call: CapturedCall) -> Iterator[OperatorSpec]:
    weights = [v for node in call.find("mul") for v in node.inputs if v.data is not None]
    tensors = {"weight": weights[-1]} if weights else {}
    for mean, add in itertools.product(call.find("mean"), call.find("add")):
        shape = [mean["input"].shape[dim] for dim in mean["dims"]]
        for eps in (v.data for v in add.inputs if v.data is not None and v.data.size == 1):
            params = {"normalized_shape": shape, "eps": eps.item()}
            params["elementwise_affine"] = bool(tensors)
            yield OperatorSpec("nn.RMSNorm", params, tensors, call.tensors)


def _shuffle(key: str) -> ModuleRule:
    def rule(call: CapturedCall) -> Iterator[OperatorSpec]:
        for node in call.find("permute"):
            sizes = {size for size in node["input"].shape if isinstance(size, int)}
            for size in sorted(sizes):
                yield OperatorSpec(_type(call), {key: size}, inputs=call.tensors)

    return rule


def _recurrent(call: CapturedCall) -> Iterator[OperatorSpec]:
    nodes = call.find("lstm", "gru")
    if not nodes or not all(map(layers.has_constant_weights, nodes)):
        return
    layer = layers.recurrent(nodes)
    keys = [key for key in ("input", "h0", "c0") if key in nodes[0].args]
    sources = [_source(call, nodes[0][key]) for key in keys]
    inputs = [source for source in sources if source is not None]
    for given, batch_first in itertools.product((inputs, inputs[:1]), (False, True)):
        params = layer.arguments | {"batch_first": batch_first}
        yield OperatorSpec(layer.type, params, layer.tensors, given or call.tensors, len(sources))


def _source(call: CapturedCall, value: Value) -> Value | None:
    """The call's input that a value is a rearrangement of."""
    while value not in call.inputs:
        if value.producer is None or "input" not in value.producer.args:
            return None
        value = value.producer["input"]
    return value


def _attention(call: CapturedCall) -> Iterator[OperatorSpec]:
    linears = call.find("linear")
    products = call.find("scaled_dot_product_attention", "matmul")
    if len(linears) < 2 or not products or not all(map(layers.has_constant_weights, linears)):
        return
    *projections, merge = linears
    width, head = merge["weight"].shape[0], products[0].inputs[0].shape[-1]
    weights, sources = [], []
    for node in projections:
        parts = node["weight"].shape[0] // width
        weights += np.array_split(node["weight"].data, max(parts, 1))
        sources += [_source(call, node["input"])] * parts
    if len(sources) != 3 or None in sources or not isinstance(head, int):
        return
    tensors = {"out_proj.weight": merge["weight"], "out_proj.bias": merge["bias"]}
    if all(node["bias"] is not None for node in projections):
        tensors["in_proj_bias"] = np.concatenate([node["bias"].data for node in projections])
    if all(weight.shape[1] == width for weight in weights):
        tensors["in_proj_weight"] = np.concatenate(weights)
    else:
        tensors |= {f"{part}_proj_weight": w for part, w in zip("qkv", weights, strict=True)}
    params = {
        "embed_dim": width,
        "num_heads": width // head,
        "kdim": weights[1].shape[1],
        "vdim": weights[2].shape[1],
        "bias": merge["bias"] is not None,
        "add_bias_kv": False,
        "add_zero_attn": False,
    }
    inputs: Any = sources[:1] if len(set(sources)) == 1 else sources
    for masks, batch_first in itertools.product(_masks(call, sources, products[0]), (False, True)):
        arguments = params | {"batch_first": batch_first} | masks
        yield OperatorSpec("nn.MultiheadAttention", arguments, tensors, inputs, outputs=2)


def _masks(call: CapturedCall, sources: list[Any], product: Node) -> Iterator[dict[str, Value]]:
    """The ways to pass the call's other inputs, and a constant mask if it has one."""
    masks = [value for value in call.tensors if value not in sources]
    added = [product.args.get("attn_mask"), *(v for n in call.find("add") for v in n.inputs)]
    for value in added:
        if value is not None and value.data is not None and value.rank >= 2:
            planes, size = math.prod(value.data.shape[:-2]), value.data.shape[-2:]
            data = value.data.reshape(size if planes == 1 else (planes, *size))
            masks.append(Value("mask", TensorType.of(data), data))
    for keys in itertools.permutations(("attn_mask", "key_padding_mask"), len(masks)):
        yield dict(zip(keys, masks, strict=True))


_NO_INDICES = {"return_indices": False}
_BY_NAME: dict[str, ModuleRule] = {
    **dict.fromkeys(
        (
            *("ReLU", "ReLU6", "Sigmoid", "Tanh", "SiLU", "Mish", "Hardswish", "Hardsigmoid"),
            *("SELU", "LogSigmoid", "Softsign", "Tanhshrink", "Softmax2d"),
        ),
        _without_settings,
    ),
    "GELU": _from_op("gelu", _gelu_settings),
    "LeakyReLU": _from_op("leaky_relu"),
    "ELU": _from_op("elu"),
    "Softplus": _from_op("softplus"),
    "Softmax": _from_op("softmax"),
    "LogSoftmax": _from_op("log_softmax"),
    "Hardtanh": _from_op("clamp", lambda node: {"min_val": node["min"], "max_val": node["max"]}),
    "MaxPool#d": _from_op("max_pool", lambda node: _arguments(node) | _NO_INDICES),
    "AvgPool#d": _from_op("avg_pool"),
    "AvgPool1d": _from_op("avg_pool", lambda node: _arguments(node, "divisor_override")),
    "AdaptiveAvgPool#d": _from_op("adaptive_avg_pool"),
    "AdaptiveMaxPool#d": _from_op("adaptive_max_pool", lambda node: _arguments(node) | _NO_INDICES),
    "Upsample": _from_op("interpolate", resize_arguments),
    "Conv#d": _padded_convolution,
    **dict.fromkeys(
        ("ConstantPad#d", "ZeroPad#d", "ReflectionPad#d", "ReplicationPad#d", "CircularPad#d"),
        _padding,
    ),
    "InstanceNorm#d": _instance_norm,
    "RMSNorm": _rms_norm,
    "PixelShuffle": _shuffle("upscale_factor"),
    "PixelUnshuffle": _shuffle("downscale_factor"),
    "ChannelShuffle": _shuffle("groups"),
    "LSTM": _recurrent,
    "GRU": _recurrent,
    "MultiheadAttention": _attention,
}


def _class_path(name: str) -> str:
    return f"{getattr(nn, name).__module__}.{name}"


RULES: dict[str, ModuleRule] = {
    _class_path(name.replace("#", rank)): rule for name, rule in _BY_NAME.items() for rank in "123"
}
