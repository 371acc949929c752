"""Keeping a dynamic size's name where `x + table[:length]` would lose it.

The slice is as long as `length` or as the table, so its size is unknown. But it is never longer
than `length`, so if the two broadcast at all, the result's size is `length`.
"""

from modelpress.ir.graph import Value
from modelpress.ir.types import Dim, TensorType
from modelpress.ops.dims import dim_of


def broadcast_type(result: Value, *operands: Value) -> TensorType:
    shape = list(result.shape)
    for dim in range(-result.rank, 0):
        sides = [(value, dim % value.rank) for value in operands if value.rank >= -dim]
        names = {value.shape[axis] for value, axis in sides} - {None, 1}
        if shape[dim] is None and len(names) == 1:
            unknown = [side for side in sides if side[0].shape[side[1]] is None]
            if all(_upper_bound(*side) in names for side in unknown):
                shape[dim] = names.pop()
    return TensorType(result.dtype, tuple(shape))


def _upper_bound(value: Value, dim: int) -> Dim:
    node = value.producer
    if node is None:
        return None
    if node.op == "slice" and node["dim"] == dim:
        return None if node["end"] is None else dim_of(node["end"])
    if node.op == "embedding" and dim < node["indices"].rank:
        return _upper_bound(node["indices"], dim)
    if node.op == "unsqueeze":
        return _upper_bound(node["input"], dim - (dim > node["dim"]))
    return _upper_bound(node["input"], dim) if node.op in ("to", "slice") else None
