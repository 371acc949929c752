"""Rules for the ops with weights: modules where the weights are constant, else functions."""

from collections.abc import Callable
from typing import Any

from modelpress.api import Array, Node, Value
from modelpress_plugins.targets.pnnx.emitter import Emitter, OperatorSpec
from modelpress_plugins.targets.pnnx.functions import Rule, direct


def _args(node: Node, *keys: str) -> dict[str, Any]:
    return {key: node[key] for key in keys}


def convolution(node: Node) -> OperatorSpec:
    first, second, *kernel = node["weight"].shape
    params = _args(node, "stride", "padding", "dilation", "groups")
    params |= {"kernel_size": kernel, "bias": node["bias"] is not None}
    if node["transposed"]:
        params |= {"in_channels": first, "out_channels": second * node["groups"]}
        params |= _args(node, "output_padding")
    else:
        params |= {"in_channels": second * node["groups"], "out_channels": first}
        params |= {"padding_mode": "zeros"}
    type = f"nn.Conv{'Transpose' * node['transposed']}{len(kernel)}d"
    return OperatorSpec(type, params, _args(node, "weight", "bias"))


def _linear(node: Node) -> OperatorSpec | None:
    (out_features, in_features), bias = node["weight"].shape, node["bias"]
    if bias is not None and bias.shape != (out_features,):
        return None
    params = {"in_features": in_features, "out_features": out_features, "bias": bias is not None}
    return OperatorSpec("nn.Linear", params, _args(node, "weight", "bias"))


def affine(node: Node) -> dict[str, Array]:
    """A normalization module has both a weight and a bias, or neither."""
    weight, bias = (None if node[key] is None else node[key].data for key in ("weight", "bias"))
    if weight is None:
        return {} if bias is None else {"weight": bias * 0 + 1, "bias": bias}
    return {"weight": weight, "bias": weight * 0 if bias is None else bias}


def _batch_norm(node: Node) -> OperatorSpec | None:
    if node["input"].rank > 5:
        return None
    params = {"num_features": node["running_mean"].shape[0], "affine": bool(affine(node))}
    type = f"nn.BatchNorm{max(node['input'].rank - 2, 1)}d"
    tensors = affine(node) | _args(node, "running_mean", "running_var")
    return OperatorSpec(type, params | _args(node, "eps"), tensors)


def _layer_norm(node: Node) -> OperatorSpec:
    params = _args(node, "normalized_shape", "eps") | {"elementwise_affine": bool(affine(node))}
    return OperatorSpec("nn.LayerNorm", params, affine(node))


def _group_norm(node: Node) -> OperatorSpec | None:
    if not isinstance(channels := node["input"].shape[1], int):
        return None
    params = {"num_channels": channels, "affine": bool(affine(node))}
    return OperatorSpec("nn.GroupNorm", params | _args(node, "num_groups", "eps"), affine(node))


def _embedding(node: Node) -> OperatorSpec:
    count, width = node["weight"].shape
    params = {"num_embeddings": count, "embedding_dim": width, "sparse": False}
    return OperatorSpec("nn.Embedding", params, _args(node, "weight"))


def _prelu(node: Node) -> OperatorSpec:
    slopes = node["weight"].data.reshape(-1)
    return OperatorSpec("nn.PReLU", {"num_parameters": len(slopes)}, {"weight": slopes})


def recurrent(nodes: list[Node]) -> OperatorSpec:
    """A stack of `lstm` or `gru` nodes, time first."""
    directions, _, width = nodes[0]["weight_ih"].shape
    has_bias = any(node[key] is not None for node in nodes for key in ("bias_ih", "bias_hh"))
    params = {
        "input_size": width,
        "hidden_size": nodes[0]["weight_hh"].shape[2],
        "num_layers": len(nodes),
        "bias": has_bias,
        "batch_first": False,
        "bidirectional": directions == 2,
    }
    tensors = {}
    for depth, node in enumerate(nodes):
        for key in ("weight_ih", "weight_hh", *("bias_ih", "bias_hh") * has_bias):
            data = node["weight_ih"].data[..., 0] * 0 if node[key] is None else node[key].data
            for suffix, part in zip(("", "_reverse"), data, strict=False):
                tensors[f"{key}_l{depth}{suffix}"] = part
    if nodes[0].op == "gru":
        return OperatorSpec("nn.GRU", params, tensors)
    return OperatorSpec("nn.LSTM", params | {"proj_size": 0}, tensors)


_ACTIVATIONS = ("input", "indices", "h0", "c0")


def has_constant_weights(node: Node) -> bool:
    return all(
        item.data is not None
        for key, item in node.args.items()
        if isinstance(item, Value) and key not in _ACTIVATIONS
    )


def _path(node: Node) -> str | None:
    """The module that ran the node or, where code borrows a module's weight, that one."""
    weight = node.args.get("weight")
    owner = weight.parameter.removesuffix("weight") if weight and weight.parameter else ""
    is_own = node.scope and node.scope[-1].cls.startswith("torch.nn.")
    if owner.endswith(".") and not is_own:
        return owner[:-1]
    return node.scope[-1].path if node.scope else None


def _rule(describe: Callable[[Node], OperatorSpec | None], function: Rule | None = None) -> Rule:
    def rule(pnnx: Emitter, node: Node) -> Any:
        if not has_constant_weights(node) or (layer := describe(node)) is None:
            return function and function(pnnx, node)
        inputs = [node[key] for key in _ACTIVATIONS if key in node.args]
        if all(state.data is not None and not state.data.any() for state in inputs[1:]):
            del inputs[1:]  # A recurrent layer starts from zeros anyway.
        return pnnx.add_spec(layer._replace(inputs=inputs, outputs=len(node.outputs)), _path(node))

    return rule


def _functional_convolution(pnnx: Emitter, node: Node) -> Any:
    keys = ["input", "weight", "bias", "stride", "padding", "dilation", "groups"]
    keys += ["output_padding"] * node["transposed"]
    type = f"F.conv{'_transpose' * node['transposed']}{len(node['stride'])}d"
    return pnnx.add(type, **_args(node, *keys))


def _functional_embedding(pnnx: Emitter, node: Node) -> Any:
    return pnnx.add("F.embedding", input=node["indices"], weight=node["weight"])


RULES: dict[str, Rule] = {
    "convolution": _rule(convolution, _functional_convolution),
    "linear": _rule(_linear, direct("F.linear")),
    "batch_norm": _rule(_batch_norm, direct("F.batch_norm")),
    "layer_norm": _rule(_layer_norm, direct("F.layer_norm")),
    "group_norm": _rule(_group_norm, direct("F.group_norm")),
    "prelu": _rule(_prelu, direct("F.prelu")),
    "embedding": _rule(_embedding, _functional_embedding),
    **dict.fromkeys(("lstm", "gru"), _rule(lambda node: recurrent([node]))),
}
