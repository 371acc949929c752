"""Reordering a tensor once, for all the layers that would each have to."""

from torch import Tensor

from modelpress.api import Builder, Graph, Node, Value
from modelpress_plugins.targets.mkldnn import rules
from modelpress_plugins.targets.mkldnn.dialect import NARROWING, REORDER, RUN, prepack_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes, Tensors
from modelpress_plugins.targets.mkldnn.runtime.algorithms import ALGORITHMS


def insert_reorders(graph: Graph, sizes: Sizes) -> bool:
    tensors, changed = Tensors(graph, sizes), False
    for run in graph.walk():
        if run.op != RUN:
            continue
        prepack = prepack_of(run)
        channels_last = "stride" in prepack.args
        format = rules.source_format(run.output.rank, channels_last)
        if format is None or ALGORITHMS[prepack["algorithm"]].reads_plain:
            continue
        source = tensors[run["input"]]
        if not (rules.has_format(source, format) if channels_last else _is_matrix(source)):
            changed |= _reorder(run, "input", format)
        other = run.args.get("other")
        if other and not rules.binary_valid(tensors[run.output], tensors[other]):
            changed |= _reorder(run, "other", format)
    return changed


def _is_matrix(source: Tensor) -> bool:
    """A linear layer joins the leading axes of its input into the rows of one matrix."""
    try:
        rows = source.view(-1, source.shape[-1])
    except RuntimeError:
        return False
    return rules.matmul_strides_valid(rows)


def _reorder(reader: Node, name: str, format: str) -> bool:
    value: Value = reader[name]
    if value.producer is not None and value.producer.op in NARROWING:
        # torch transposes floats several times faster than bytes.
        return _reorder(value.producer, "input", format)
    if value.producer is not None and _is_reorder(value.producer, format):
        return False
    assert reader.block is not None
    earlier = reader.block.nodes[: reader.block.nodes.index(reader)]
    reorder = next((u for u in value.users if _is_reorder(u, format) and u in earlier), None)
    args = {"input": value, "format": format}
    reorder = reorder or Builder.at(reader).node(REORDER, args, [value.type])
    reader.update(**{name: reorder.output})
    return True


def _is_reorder(node: Node, format: str) -> bool:
    return node.op == REORDER and node["format"] == format
