"""Attention as ONNX Runtime's fused ops. `GroupQueryAttention` writes into its cache in place."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from modelpress.api import (
    Builder,
    CachedAttention,
    CachedParts,
    Graph,
    Node,
    TensorType,
    Value,
    remove_dead_code,
)
from modelpress_plugins.targets.onnx.generation.rotation import Rotation, rotation_of

_SWAP = [0, 2, 1, 3]
_HEAD_MULTIPLE, _ROTATED_MULTIPLE = 8, 16
"""What the kernel needs of a head's size."""


def fuse_cached_attention(parts: CachedParts, context: int) -> None:
    graph = parts.decoder
    op = Builder(graph, graph.nodes[0]).op
    total = op("to", input=op("size", input=graph.inputs[1], dim=1), dtype="int32")
    last = op("unsqueeze", input=op("sub", input=total, other=graph.constant(np.int32(1))), dim=0)
    table = functools.cache(_table)
    for layer in parts.layers:
        node, builder = layer.node, Builder.at(layer.node)
        size = _head_size(layer)
        query, key = node["query"], layer.new[0]
        tables: list[Value | None] = [None, None]
        rotation = _shared_rotation(query, key, parts.start, size)
        if rotation:
            query, key = (each.input for each in rotation)
            tables = [table(each) for each in (rotation[0].cos, rotation[0].sin)]
        heads = [_merged_heads(builder, x, size) for x in (query, key, layer.new[1])]
        for value in layer.past:
            value.type = replace(value.type, shape=(*value.shape[:3], size))
        bias = None if layer.window else _of_rank_4(builder, node["attn_mask"])
        attributes = {
            "num_heads": query.shape[1],
            "kv_num_heads": key.shape[1],
            "scale": float(node["scale"]),
            "do_rotary": int(bool(rotation)),
        }
        if layer.window and layer.window < context:
            attributes["local_window_size"] = layer.window
        operands = [*_packed(heads), *layer.past, last, total, *tables, None, bias]
        caches = [replace(x.type, shape=(*x.shape[:2], "total", size)) for x in layer.past]
        args = {"operands": operands, **attributes}
        result, *present = builder.node(
            "GroupQueryAttention", args, [heads[0].type, *caches]
        ).outputs
        _replace_result(builder, node, result, size)
        for old, new in zip(layer.present, present, strict=True):
            old.replace_uses(new)
    remove_dead_code(graph)


def fuse_unmasked_attention(graph: Graph) -> bool:
    """On long inputs, such as a sound's frames, the fused op never holds all the scores."""
    nodes = [node for node in graph.nodes if _is_plain_self_attention(node)]
    for node in nodes:
        builder, size = Builder.at(node), node["query"].shape[3]
        heads = [_merged_heads(builder, node[name], size) for name in ("query", "key", "value")]
        args = {
            "operands": heads,
            "num_heads": node["query"].shape[1],
            "scale": float(node["scale"]),
        }
        result = builder.node("MultiHeadAttention", args, [heads[0].type]).output
        _replace_result(builder, node, result, size)
    remove_dead_code(graph)
    return bool(nodes)


def _is_plain_self_attention(node: Node) -> bool:
    if node.op != "scaled_dot_product_attention" or node["attn_mask"] is not None:
        return False
    shape = node["query"].shape
    is_known = shape[0] == 1 and isinstance(shape[1], int) and isinstance(shape[3], int)
    return is_known and node["key"].shape == node["value"].shape == shape


def _packed(heads: list[Value]) -> list[Value | None]:
    """The kernel also takes queries, keys and values side by side."""
    split = heads[0].producer
    is_whole = split is not None and split.op == "split" and split.outputs == heads
    return [split["input"], None, None] if split and is_whole and split["dim"] == 2 else [*heads]


def _head_size(layer: CachedAttention) -> int:
    """Zeros that fill a head up change no score."""
    largest = max(int(value.shape[3] or 0) for value in layer.new)
    return -(-largest // _HEAD_MULTIPLE) * _HEAD_MULTIPLE


def _shared_rotation(query: Value, key: Value, start: Value, size: int) -> list[Rotation] | None:
    first, second = (rotation_of(value, start) for value in (query, key))
    if not (first and second) or size % _ROTATED_MULTIPLE or query.shape[3] != size:
        return None
    return [first, second] if (first.cos, first.sin) == (second.cos, second.sin) else None


def _table(whole: Value) -> Value:
    """[positions, half a head], right after the values for whole heads."""
    assert whole.producer is not None and whole.producer.block is not None
    block, size = whole.producer.block, int(whole.shape[-1] or 0)
    op = Builder(block, block.nodes[block.nodes.index(whole.producer) + 1], whole.producer.scope).op
    rows = op("reshape", input=whole, shape=[-1, size])
    return op("slice", input=rows, dim=1, start=0, end=size // 2, step=1)


def _merged_heads(builder: Builder, value: Value, size: int) -> Value:
    """From [1, heads, tokens, size] to [1, tokens, heads * size], which the model began with."""
    _, heads, tokens, own_size = value.shape
    assert isinstance(heads, int) and isinstance(own_size, int)
    type, made = TensorType(value.dtype, (1, tokens, heads * size)), value.producer
    if made and made.op == "permute" and made["dims"] == _SWAP:
        value, made = made["input"], made["input"].producer
        if made and made.op == "reshape" and made["input"].type == type:
            return made["input"]
    else:
        value = builder.op("permute", input=value, dims=_SWAP)
    if own_size < size:
        pad: dict[str, Any] = {"pad": [0, size - own_size], "mode": "constant", "value": 0.0}
        value = builder.op("pad", input=value, **pad)
    return builder.node("reshape", {"input": value, "shape": [1, -1, heads * size]}, [type]).output


def _replace_result(builder: Builder, node: Node, merged: Value, size: int) -> None:
    swap = node.output.sole_user
    join = (
        swap.output.sole_user if swap and swap.op == "permute" and swap["dims"] == _SWAP else None
    )
    if join and join.op == "reshape" and join.output.type == merged.type:
        join.output.replace_uses(merged)
        return
    _, heads, _, own_size = node.output.shape
    apart = builder.op("reshape", input=merged, shape=[1, -1, heads, size])
    if own_size != size:
        apart = builder.op("slice", input=apart, dim=3, start=0, end=own_size, step=1)
    node.output.replace_uses(builder.op("permute", input=apart, dims=_SWAP))


def _of_rank_4(builder: Builder, mask: Value) -> Value:
    while mask.rank < 4:
        mask = builder.op("unsqueeze", input=mask, dim=0)
    return mask
