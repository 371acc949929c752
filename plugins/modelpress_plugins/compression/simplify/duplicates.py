"""Common subexpression elimination. No op has a side effect, so equal nodes give equal values.

Only sizes are shared between module calls, so that each call keeps its inputs and outputs.
"""

from collections import ChainMap, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from modelpress.api import Block, Graph, Node, Value

_LARGEST_COMPARED = 2**16
"""In elements. Larger constants, and weights, are equal only to themselves."""


def merge_weights(graph: Graph) -> bool:
    """Folding a shared layer once per call makes equal copies of its weight."""
    changed = False
    earlier: dict[Hashable, list[Value]] = defaultdict(list)
    for weight in graph.constants():
        if weight.parameter and weight.quantized is None:
            same_name = earlier[weight.parameter, weight.type]
            twin = next((old for old in same_name if np.all(old.data == weight.data)), None)
            if twin is None:
                same_name.append(weight)
            else:
                weight.replace_uses(twin)
                changed = True
    return changed


def merge_duplicates(graph: Graph) -> bool:
    return _merge(graph, ChainMap())


def _merge(block: Block, earlier: ChainMap[Hashable, Node]) -> bool:
    changed = False
    for node in list(block.nodes):
        for nested in node.blocks:
            changed |= _merge(nested, earlier.new_child())
        if node.blocks:
            continue
        is_number = all(value.rank == 0 and value.dtype == "int64" for value in node.outputs)
        scope = () if is_number else node.scope
        key = (node.op, scope, *((name, _key(item)) for name, item in sorted(node.args.items())))
        first = earlier.setdefault(key, node)
        if first is not node:
            for old, new in zip(node.outputs, first.outputs, strict=True):
                old.replace_uses(new)
            node.remove()
            changed = True
    return changed


def _key(item: Any) -> Hashable:
    if isinstance(item, list):
        return tuple(map(_key, item))
    if not isinstance(item, Value):
        return repr(item)  # 0.0 equals -0.0, and 1 equals True.
    if item.data is None or item.parameter or item.data.size > _LARGEST_COMPARED:
        return item
    return item.type, item.data.tobytes()
