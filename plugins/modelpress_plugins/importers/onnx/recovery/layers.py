"""Layers that ONNX writes as more general ops."""

from modelpress.api import Builder, Declined, Node, Op, Value, ops_tagged, rewrite, values_in
from modelpress_plugins.importers.onnx.recovery.matching import made_by, number_in

_KEEP_THE_SIGN = ("add", "mul", "cumsum", "to", "index_select", "gather", "where", "minimum")


@rewrite(pattern=Op(("add", "mul")))
def put_constants_right(builder: Builder, node: Node) -> Node | None:
    if node["input"].data is None or node["other"].data is not None:
        return None
    node.update(input=node["other"], other=node["input"])
    return node


@rewrite(pattern=Op(("reciprocal", "div")))
def inverse_root(builder: Builder, node: Node) -> Value | None:
    root = made_by(node.inputs[-1], "sqrt")
    if root is None or (node.op == "div" and number_in(node["input"], root.output.rank) != 1):
        return None
    return builder.op("rsqrt", input=root["input"])


@rewrite(pattern=Op("add", input=Op("convolution")))
def convolution_bias(builder: Builder, add: Node, conv: Node) -> Value | Declined | None:
    bias, per_channel = add["other"], (conv.output.shape[1], *[1] * (conv.output.rank - 2))
    if bias.data is None or bias.shape not in (per_channel, (1, *per_channel)):
        return None
    if conv["bias"] is not None or conv.output.sole_user is not add:
        return Declined("the layer has a bias, or another user")
    flat = builder.graph.constant(bias.data.ravel(), bias.name, bias.parameter)
    return Builder.at(conv).op("convolution", **{**conv.args, "bias": flat})


@rewrite(pattern=Op("index_select"))
def embedding(builder: Builder, node: Node) -> Value | Declined | None:
    """Rows of a stored table. An embedding refuses negative indices, and so does its build."""
    table = node["input"]
    if table.data is None or table.rank != 2 or table.data.dtype.kind != "f" or node["dim"]:
        return None
    if not _counts_from_start(node["index"], set()):
        return Declined("an index that the model computes may be negative")
    return builder.op("embedding", weight=table, indices=node["index"])


def _counts_from_start(index: Value, seen: set[Value]) -> bool:
    """Whether it cannot be negative, unless the model's inputs are."""
    node = index.producer
    if index in seen or index.dtype == "bool" or (node and node.op in ("size", "argmax", "argmin")):
        return True
    seen.add(index)
    if node is None:
        is_input = any(index in user.block.graph.inputs for user in index.users if user.block)
        return is_input if index.data is None else bool((index.data >= 0).all())
    if node.op == "full":
        return bool(node["value"] >= 0)
    if node.op not in (*_KEEP_THE_SIGN, "arange", *ops_tagged("rearrangement")):
        return False
    names = ("start", "step") if node.op == "arange" else ("input", "other", "tensors", "src")
    return all(_counts_from_start(x, seen) for x in values_in([node.args.get(n) for n in names]))


@rewrite(pattern=Op("mean"))
def global_pool(builder: Builder, node: Node) -> Value | None:
    x = node["input"]
    if not (3 < x.rank <= 5 and node["keepdim"] and node["dims"] == list(range(2, x.rank))):
        return None
    return builder.op("adaptive_avg_pool", input=x, output_size=[1] * (x.rank - 2))
