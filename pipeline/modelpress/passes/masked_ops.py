"""Computing `y[m] = f(y[m])` as `where(m, f(y), y)`, in which no size depends on the data.

Indexing by a mask is imported as `nonzero`, arithmetic on its coordinates, and `index_select`,
which gives a row for each chosen place. If those rows stay apart until they are written back or
summed, each gets a dense twin that has a row for every place, and the mask is applied at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelpress.ir.graph import Graph, Node, Value, map_values
from modelpress.ir.types import TensorType
from modelpress.ops.builder import Builder
from modelpress.ops.registry import infer, ops_tagged
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.mask_coordinates import (
    Coordinates,
    Size,
    follow_coordinates,
    grid_of,
    split_columns,
)
from modelpress.passes.row_wise_ops import keeps_rows_apart, operands_to_guard

_COUNT = "(count)"
"""Names the rows' axis while a type is inferred, which shows where an op puts it."""
_RESHAPES = ("reshape", "unsqueeze", "squeeze")


def densify_masked_ops(graph: Graph, with_layers: bool = False) -> bool:
    """A pass that computes what is done to `y[mask]` at every place, and then selects by the mask.

    It removes a `nonzero` whose rows are only worked on one by one, and written back or summed.
    Convolutions and matrix products cost more at every place than at a few, so they are included
    only `with_layers`, which is for runtimes that have no sizes that depend on the data.
    """
    changed = False
    for node in reversed(list(graph.walk())):
        if node.op == "nonzero" and node.block is not None and node["input"].rank:
            try:
                _Densifier(node, with_layers).run()
                changed = True
            except _NeedsTheRows:
                pass
            remove_dead_code(graph)
    return changed


class _NeedsTheRows(Exception):
    """Something depends on the number or the order of the chosen places."""


@dataclass(frozen=True)
class _Rows:
    """The dense twin of a tensor that has a row for each chosen place."""

    dense: Value
    axis: int
    is_flat: bool = False
    """Whether the tensor is flattened, which its twin is not."""
    source: _Source | None = None
    """Set if it is only picked from a tensor."""


class _Source(NamedTuple):
    tensor: Value
    grid: list[Size]
    """The sizes of the masked axes, which are merged in `tensor`."""


class _Densifier:
    def __init__(self, nonzero: Node, with_layers: bool) -> None:
        assert nonzero.block is not None
        self.block, self.mask, self.with_layers = nonzero.block, nonzero["input"], with_layers
        self.builder = Builder.at(nonzero)
        self.columns: dict[Value, Sequence[int]] = {}
        self.coordinates: dict[Value, Coordinates] = {}
        self.rows: dict[Value, _Rows] = {}
        self.counts: set[Value] = set()
        self.guarded: set[Value] = set()
        self.replacements: dict[Value, Value] = {}

    def run(self) -> None:
        for node in list(self.block.nodes):
            self.builder = Builder.at(node)
            if node.op == "nonzero" and node["input"] is self.mask:
                self.columns[node.output] = range(self.mask.rank)
            elif any(map(self.is_index, node.reads)):
                self.use_coordinates(node)
            elif any(value in self.rows for value in node.reads) or self.repeats_by_count(node):
                self.use_rows(node)
        if any(self.is_index(value) or value in self.rows for value in self.block.outputs):
            raise _NeedsTheRows
        for old, new in self.replacements.items():
            while new in self.replacements:
                new = self.replacements[new]
            new.range = new.range or old.range
            old.replace_uses(new)

    def is_index(self, value: Value) -> bool:
        return value in self.columns or value in self.coordinates

    def use_coordinates(self, node: Node) -> None:
        if parts := split_columns(node, self.columns):
            self.columns.update(parts)
        elif followed := follow_coordinates(node, self.columns, self.coordinates):
            self.coordinates.update(followed)
        elif node.op == "size" and node["dim"] == 0:
            self.count(node)
        elif node.op == "index_select":
            source, dim = self.source(node["input"], node["index"]), node["dim"]
            dense = self.guard(self.within_mask(source, dim), dim)
            dense.range = dense.range or node.output.range
            self.rows[node.output] = _Rows(dense, dim, source=source)
        elif node.op in ("aten::index_copy", "aten::index_add") and node.args.get("alpha", 1) == 1:
            target, dim = self.source(node["self"], node["index"]), node["dim"] % node.output.rank
            new = self.dense(node["source"], dim)
            self.replacements[node.output] = self.write(target, dim, new, "add" in node.op)
        else:
            raise _NeedsTheRows

    def use_rows(self, node: Node) -> None:
        subject = node.args.get("input")
        rows = self.rows.get(subject) if isinstance(subject, Value) else None
        if node.op in ("aten::scatter.src", "aten::scatter_add") and node.output.rank == 1:
            self.scatter(node)
        elif node.op == "aten::masked_scatter":
            self.masked_scatter(node)
        elif any(self.rows[value].is_flat for value in node.reads if value in self.rows):
            raise _NeedsTheRows
        elif rows and node.op == "size" and node["dim"] == rows.axis:
            self.count(node)
        elif rows and node.op == "size":
            self.replacements[node.output] = self.op("size", input=rows.dense, dim=node["dim"])
        elif rows and node.op in ("sum", "mean") and rows.axis in node["dims"]:
            self.replacements[node.output] = self.reduced(node, rows)
        elif rows and node.op == "reshape":
            self.rows[node.output] = self.reshaped(node, rows)
        elif node.op in ("expand", "full"):
            self.rows[node.output] = self.repeated(node, rows)
        else:
            self.row_by_row(node)

    def repeats_by_count(self, node: Node) -> bool:
        sizes = node["size"] if node.op in ("expand", "full") else []
        return not self.counts.isdisjoint(sizes)

    def count(self, size: Node) -> None:
        self.counts.add(size.output)
        self.replacements[size.output] = self.chosen_count()

    def row_by_row(self, node: Node) -> None:
        axes = {value: self.rows[value].axis for value in node.reads if value in self.rows}
        is_too_costly = node.op in ops_tagged("product") and not self.with_layers
        if is_too_costly or not keeps_rows_apart(node, axes):
            raise _NeedsTheRows

        def named(value: Value) -> Value:
            shape = [_COUNT if dim == axes[value] else n for dim, n in enumerate(value.shape)]
            return Value(value.name, TensorType(value.dtype, tuple(shape)))

        def twin(value: Value) -> Value:
            rows = self.rows[value]
            return self.guard(rows.dense, rows.axis) if value in guarded else rows.dense

        guarded, types = operands_to_guard(node), infer(node.op, _swapped(node, axes, named))
        if any(type.shape.count(_COUNT) != 1 for type in types):
            raise _NeedsTheRows
        outputs = self.builder.ops(node.op, **_swapped(node, axes, twin))
        for old, new, type in zip(node.outputs, outputs, types, strict=True):
            new.range, self.rows[old] = old.range, _Rows(new, type.shape.index(_COUNT))

    def reshaped(self, node: Node, rows: _Rows) -> _Rows:
        """The rows must keep an axis of their own, unless all is flattened."""
        old, new = node["input"].shape, node.output.shape
        unknown = [dim for dim, size in enumerate(new) if not isinstance(size, int)]
        if len(unknown) == 1 and _around(old, rows.axis) == _around(new, unknown[0]):
            shape = [size if isinstance(size, int) else -1 for size in new]
            return _Rows(self.op("reshape", input=rows.dense, shape=shape), unknown[0])
        if len(new) != 1:
            raise _NeedsTheRows
        return _Rows(rows.dense, rows.axis, True, rows.source)

    def repeated(self, node: Node, rows: _Rows | None) -> _Rows:
        size = list(node["size"])
        axes = {dim for dim, item in enumerate(size) if item in self.counts}
        axes |= {rows.axis} if rows else set()
        axis, args = min(axes), dict(node.args)
        is_kept = size[axis] in self.counts or size[axis] == -1
        if len(axes) > 1 or not is_kept:
            raise _NeedsTheRows
        if rows:
            args["input"] = rows.dense
        elif node.op == "expand" and node["input"].shape[axis] != 1:
            raise _NeedsTheRows
        size[axis] = self.sizes(self.flat_mask())[0]
        return _Rows(self.op(node.op, **{**args, "size": size}), axis)

    def reduced(self, node: Node, rows: _Rows) -> Value:
        dims, dtype = node["dims"], rows.dense.dtype
        mask, zero = self.along(rows.axis, rows.dense.rank), self.number(0, dtype)
        chosen = self.op("where", condition=mask, input=rows.dense, other=zero)
        if node.op == "sum":
            return self.op("sum", input=chosen, dims=dims, keepdim=node["keepdim"])
        if dtype == "float16":  # A sum may overflow where the mean does not.
            raise _NeedsTheRows
        total = self.op("sum", input=chosen, dims=[rows.axis], keepdim=True)
        count = self.op("to", input=self.chosen_count(), dtype=dtype)
        means = self.op("div", input=total, other=count)
        return self.op("mean", input=means, dims=dims, keepdim=node["keepdim"])

    def scatter(self, node: Node) -> None:
        """`index_put` finds its places by indexing the numbers 0, 1, ... in the tensor's shape."""
        index, src = self.rows.get(node["index"]), self.rows.get(node["src"])
        if not (index and index.source and src) or node["self"] in self.rows:
            raise _NeedsTheRows
        numbers, whole = index.source.tensor, node["self"]
        shapes = [_unflattened(node[key], self.rows).shape for key in ("index", "src")]
        if not _counts_up(numbers) or index.axis != src.axis or shapes[0] != shapes[1]:
            raise _NeedsTheRows

        def update(part: Value) -> Value:
            assert index.source is not None
            target = _Source(self.reshape(part, self.sizes(numbers)), index.source.grid)
            written = self.write(target, index.axis, src.dense, node.op.endswith("add"))
            return self.reshape(written, [-1])

        (total,) = self.sizes(self.reshape(numbers, [-1]))
        self.replacements[node.output] = self.update_corner(whole, {0: total}, update)

    def masked_scatter(self, node: Node) -> None:
        """The same mask, with an axis of 1 for each axis of a row."""
        whole, mask = node["self"], node["mask"]
        new, lead = self.dense(node["source"], 0), whole.rank - node["source"].rank + 1
        expected = (*whole.shape[:lead], *[1] * (new.rank - 1))
        is_same = _before_reshapes(mask) is _before_reshapes(self.mask) and mask.shape == expected
        if not is_same or None in whole.shape or new.shape[1:] != whole.shape[lead:]:
            raise _NeedsTheRows
        if whole in self.rows or mask in self.rows:
            raise _NeedsTheRows
        new = self.reshape(new, self.sizes(whole))
        self.replacements[node.output] = self.op("where", condition=mask, input=new, other=whole)

    def source(self, tensor: Value, index: Value) -> _Source:
        grid = grid_of(self.coordinates.get(index), self.mask.rank)
        if grid is None or tensor in self.rows or self.is_index(tensor):
            raise _NeedsTheRows
        return _Source(tensor, grid)

    def dense(self, value: Value, axis: int) -> Value:
        rows = self.rows.get(value)
        if rows is None or rows.is_flat or rows.axis != axis:
            raise _NeedsTheRows
        return rows.dense

    def unmerged(self, source: _Source, dim: int) -> tuple[Value, dict[int, Size]]:
        """The tensor with the masked axes apart, and the mask's size on those that may be longer.

        Coordinates from `torch.where(mask)` may index a tensor that is larger than the mask.
        """
        sizes = self.sizes(source.tensor)
        grid = [sizes[dim]] if self.mask.rank == 1 else source.grid
        apart = self.reshape(source.tensor, [*sizes[:dim], *grid, *sizes[dim + 1 :]])
        ends = {}
        for axis, (own, end) in enumerate(zip(self.mask.shape, self.sizes(self.mask), strict=True)):
            size = apart.shape[dim + axis]
            if isinstance(own, int) and isinstance(size, int) and own > size:
                raise _NeedsTheRows
            if own is None or own != size:
                ends[dim + axis] = end
        return apart, ends

    def within_mask(self, source: _Source, dim: int) -> Value:
        apart, ends = self.unmerged(source, dim)
        for axis, end in ends.items():
            apart = self.op("slice", input=apart, dim=axis, start=0, end=end, step=1)
        sizes = self.sizes(source.tensor)
        return self.reshape(apart, [*sizes[:dim], *self.sizes(self.flat_mask()), *sizes[dim + 1 :]])

    def write(self, target: _Source, dim: int, new: Value, adds: bool) -> Value:
        def update(old: Value) -> Value:
            rows = self.reshape(new, self.sizes(old))
            rows = self.op("add", input=old, other=rows) if adds else rows
            mask = self.truth()
            while mask.rank < old.rank - dim:
                mask = self.op("unsqueeze", input=mask, dim=mask.rank)
            return self.op("where", condition=mask, input=rows, other=old)

        written = self.update_corner(*self.unmerged(target, dim), update)
        return self.reshape(written, self.sizes(target.tensor))

    def update_corner(
        self, whole: Value, ends: dict[int, Size], update: Callable[[Value], Value]
    ) -> Value:
        """Update the part that reaches to `ends` on those axes."""
        ends = {dim: end for dim, end in ends.items() if end != whole.shape[dim]}
        if not ends:
            return update(whole)
        dim, end = ends.popitem()
        bounds = {"dim": dim, "start": 0, "end": end, "step": 1}
        part = self.update_corner(self.op("slice", input=whole, **bounds), ends, update)
        return self.op("slice_scatter", input=whole, src=part, **bounds)

    def guard(self, dense: Value, axis: int) -> Value:
        """Put 1 in the rows that are not chosen, which then make no NaN and divide by no 0."""
        if dense not in self.guarded and dense.dtype != "bool":
            mask, one = self.along(axis, dense.rank), self.number(1, dense.dtype)
            old, dense = dense, self.op("where", condition=mask, input=dense, other=one)
            dense.range = old.range
            self.guarded.add(dense)
        return dense

    def truth(self) -> Value:
        is_boolean = self.mask.dtype == "bool"
        return self.mask if is_boolean else self.op("to", input=self.mask, dtype="bool")

    def flat_mask(self) -> Value:
        return self.reshape(self.truth(), [-1])

    def along(self, axis: int, rank: int) -> Value:
        return self.reshape(self.truth(), [-1, *[1] * (rank - axis - 1)])

    def chosen_count(self) -> Value:
        flags = self.op("to", input=self.flat_mask(), dtype="int64")
        return self.op("sum", input=flags, dims=[0], keepdim=False)

    def sizes(self, value: Value) -> list[Size]:
        return [
            size if isinstance(size, int) else self.op("size", input=value, dim=dim)
            for dim, size in enumerate(value.shape)
        ]

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        return self.op("reshape", input=value, shape=list(shape))

    def number(self, number: int, dtype: str) -> Value:
        return self.builder.graph.constant(np.array(number, dtype))

    def op(self, op: str, /, **args: Any) -> Value:
        return self.builder.op(op, **args)


def _swapped(node: Node, axes: dict[Value, int], swap: Callable[[Value], Value]) -> dict[str, Any]:
    args: dict[str, Any] = map_values(node.args, lambda v: swap(v) if v in axes else v)
    return args


def _is_fixed(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _around(shape: Sequence[Any], axis: int) -> tuple[int, int] | None:
    """The numbers of elements before and after an axis, if they are fixed."""
    before, after = shape[:axis], shape[axis + 1 :]
    return (math.prod(before), math.prod(after)) if _is_fixed([*before, *after]) else None


def _unflattened(value: Value, rows: dict[Value, _Rows]) -> Value:
    return value.producer["input"] if value.producer and rows[value].is_flat else value


def _before_reshapes(value: Value) -> Value:
    while value.producer and value.producer.op in _RESHAPES:
        value = value.producer["input"]
    return value


def _counts_up(value: Value) -> bool:
    """Whether its elements are 0, 1, 2 and so on."""
    value = _before_reshapes(value)
    if value.data is not None:
        return np.array_equal(value.data.ravel(), np.arange(value.data.size))
    node = value.producer
    return bool(node and node.op == "arange" and (node["start"].data, node["step"].data) == (0, 1))
