"""Layers that ONNX writes as more general ops."""

from modelpress.api import Builder, Declined, Node, Op, Value, rewrite
from modelpress_plugins.importers.onnx.recovery.matching import made_by, number_in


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


@rewrite(pattern=Op("mean"))
def global_pool(builder: Builder, node: Node) -> Value | None:
    x = node["input"]
    if not (3 < x.rank <= 5 and node["keepdim"] and node["dims"] == list(range(2, x.rank))):
        return None
    return builder.op("adaptive_avg_pool", input=x, output_size=[1] * (x.rank - 2))
