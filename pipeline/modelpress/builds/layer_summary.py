"""A graph in figures, layer by layer."""

from modelpress.ir.graph import Graph, Value
from modelpress.ops.macs import macs_by_node
from modelpress.serving.build_info import LayerSummary


def summarize(graph: Graph) -> list[LayerSummary]:
    """The layers in running order. A shared weight counts where it is first read."""
    macs = macs_by_node(graph)
    layers: dict[str, LayerSummary] = {}
    counted: set[Value] = set()
    for node in graph.walk():
        layer = layers.setdefault(node.layer, LayerSummary(name=node.layer))
        layer.ops = list(dict.fromkeys([*layer.ops, node.op]))
        layer.output = ", ".join(str(value.type) for value in node.outputs)
        layer.macs += macs.get(node, 0)
        for value in node.inputs:
            is_weight = value.parameter or (value.rank and value.dtype.startswith("float"))
            if value.data is not None and is_weight and value not in counted:
                layer.parameters += value.data.size
                counted.add(value)
    return list(layers.values())
