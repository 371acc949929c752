"""Simulating a build that OpenVINO runs in bfloat16."""

from modelpress.api import Block, Builder, Graph, Node, Value, is_quantized, ops_tagged


def round_to_bf16(graph: Graph) -> bool:
    """Round the operands of products, and whatever is computed from a float input or a product.

    The file holds float32, and what is fused is not rounded, so OpenVINO rounds no more than this.
    """
    floats = {value for value in graph.inputs if value.dtype == "float32"}
    _round_block(graph, floats)
    return bool(floats)


def _round_block(block: Block, floats: set[Value]) -> None:
    nodes, products = list(block.nodes), ops_tagged("product", "attention", "recurrent")
    for node, following in zip(nodes, [*nodes[1:], None], strict=False):
        for nested in node.blocks:
            floats.update(nested.inputs)
            _round_block(nested, floats)
        if node.op in products and not is_quantized(node):
            for value in filter(_is_unrounded, dict.fromkeys(node.inputs)):
                _round(value, Builder.at(node), [node])
        if node.op in products or node.blocks or floats.intersection(node.inputs):
            after = Builder(block, following, node.scope)
            for value in filter(_is_unrounded, node.outputs):
                exact = node.op == "fake_quantize"  # It stands for integers.
                floats.add(value if exact else _round(value, after, list(value.users)))


def _is_unrounded(value: Value) -> bool:
    rounded = value.producer is not None and value.producer.op == "round_to"
    return value.dtype == "float32" and not value.type.sequence and not rounded


def _round(value: Value, builder: Builder, users: list[Node]) -> Value:
    rounded = builder.op("round_to", input=value, precision="bf16")
    value.replace_uses(rounded, users)
    return rounded
