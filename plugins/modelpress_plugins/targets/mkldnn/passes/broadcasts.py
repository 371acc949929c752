"""Putting broadcasts as oneDNN writes them, so that more of the graph can be fused."""

from modelpress.api import Builder, Graph, Node, Op, Value, rewrite
from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes, Tensors
from modelpress_plugins.targets.mkldnn.post_ops import AFTER_BINARY

_OPERANDS = (("input", "other"), ("other", "input"))


def undo_broadcasts(graph: Graph, sizes: Sizes) -> bool:
    """Let a sum or product read an operand before its `expand`, if the other has the full size."""
    tensors, changed = Tensors(graph, sizes), False
    for node in graph.walk():
        if node.op in AFTER_BINARY:
            candidates = [rules.undo_broadcast(tensors[node[name]]) for name, _ in _OPERANDS]
            axes = node.output.rank
        elif node.op == "matmul":
            operands = tensors[node["input"]], tensors[node["other"]]
            candidates, axes = list(rules.undo_broadcast_on_batch(*operands)), node.output.rank - 2
        else:
            continue
        for (name, partner), undone in zip(_OPERANDS, candidates, strict=True):
            source = _before_expand(node[name])
            if source and undone.numel() < tensors[node[name]].numel():
                shapes = node.output.shape, node[partner].shape
                full = len(shapes[0]) == len(shapes[1]) and shapes[0][:axes] == shapes[1][:axes]
                matrix_kept = node.op != "matmul" or source.shape[-2:] == node[name].shape[-2:]
                if full and matrix_kept and None not in shapes[0]:
                    node.update(**{name: source})
                    changed = True
    return changed


def _before_expand(value: Value) -> Value | None:
    return value.producer["input"] if value.producer and value.producer.op == "expand" else None


@rewrite(pattern=Op(AFTER_BINARY))
def align_constant_ranks(builder: Builder, node: Node) -> Node | None:
    """Give a constant added to a convolution, or multiplied with one, the same rank as it."""
    for name, partner in _OPERANDS:
        constant, producer = node[name], node[partner].producer
        lower = constant.data is not None and constant.rank < node.output.rank
        if lower and producer and producer.op == "convolution":
            data = constant.data.reshape((1,) * (node.output.rank - constant.rank) + constant.shape)
            node.update(**{name: builder.graph.constant(data, constant.name)})
            return node
    return None
