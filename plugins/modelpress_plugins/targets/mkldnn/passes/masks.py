"""Making attention's mask once, and not in each block, where it would end a segment."""

from collections.abc import Hashable

from modelpress.api import Graph, Value


def share_masks(graph: Graph) -> bool:
    first: dict[Hashable, Value] = {}
    changed = False
    for node in graph.nodes:
        mask = node["attn_mask"] if node.op == "scaled_dot_product_attention" else None
        if mask is not None and mask.producer is not None and mask.producer.op == "where":
            shared = first.setdefault(tuple(map(_contents, mask.producer.inputs)), mask)
            node.update(attn_mask=shared)
            changed |= shared is not mask
    return changed


def _contents(value: Value) -> Hashable:
    return value if value.data is None or value.rank else (value.dtype, value.data.tobytes())
