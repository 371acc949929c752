"""Reading and writing parts of a tensor."""

import numpy as np

from modelpress.api import Node
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor
from modelpress_plugins.targets.onnx.rules.dtypes import narrowed, widened
from modelpress_plugins.targets.onnx.rules.rounding import embedding


def _slice(onnx: Emitter, node: Node, source: Tensor, axis: int) -> Tensor:
    end = np.iinfo("int64").max if node["end"] is None else node["end"]
    return onnx.Slice(source, [node["start"]], [end], [axis], [node["step"]])


def slice_scatter(onnx: Emitter, node: Node) -> Tensor:
    x, dim, src = node["input"], node["dim"], node["src"]
    size = onnx.size(x, dim)
    if node["step"] == 1:
        before = onnx.Slice(x, [0], [node["start"]], [dim])
        written = onnx.Add(onnx.Gather(onnx.Shape(before), dim), onnx.size(src, dim))
        return onnx.Concat(before, src, onnx.Slice(x, [written], [size], [dim]), axis=dim)
    positions = _slice(onnx, node, onnx.Range(0, size, 1), 0)
    along = onnx.Reshape(positions, [-1, *[1] * (x.rank - 1 - dim)])
    return onnx.ScatterElements(x, onnx.Expand(along, onnx.Shape(src)), src, axis=dim)


def take(onnx: Emitter, node: Node) -> Tensor:
    return onnx.Gather(node["input"], node["index"], axis=node["dim"])


def gather(onnx: Emitter, node: Node) -> Tensor:
    return onnx.GatherElements(cut_to_index(onnx, node), node["index"], axis=node["dim"])


def cut_to_index(onnx: Emitter, node: Node) -> Tensor:
    """torch lets a gather's index be smaller along the other axes; not every runtime does."""
    x, index, dim = node["input"], node["index"], node["dim"]
    axes = [
        axis
        for axis in range(x.rank)
        if axis != dim and (x.shape[axis] is None or x.shape[axis] != index.shape[axis])
    ]
    if axes:
        x = onnx.Slice(x, [0] * len(axes), [onnx.size(index, axis) for axis in axes], axes)
    return x


def nonzero(onnx: Emitter, node: Node) -> Tensor:
    return onnx.Transpose(onnx.NonZero(onnx.cast(node["input"], "bool")), perm=[1, 0])


def topk(onnx: Emitter, node: Node) -> list[Tensor]:
    x = node["input"]
    values, indices = onnx.TopK(
        widened(onnx, x), [node["k"]], axis=node["dim"], largest=int(node["largest"]), outputs=2
    )
    return [narrowed(onnx, values, x), indices]


def sort(onnx: Emitter, node: Node) -> list[Tensor]:
    """Equal elements keep their order, which torch promises only with `stable`."""
    x = node["self"]
    if not x.rank:
        return [x, onnx.constant(0, "int64")]
    dim, largest = node["dim"] % x.rank, int(node["descending"])
    values, indices = onnx.TopK(
        widened(onnx, x), [onnx.size(x, dim)], axis=dim, largest=largest, outputs=2
    )
    return [narrowed(onnx, values, x), indices]


RULES: dict[str, Rule] = {
    "slice": lambda onnx, node: _slice(onnx, node, node["input"], node["dim"]),
    "slice_scatter": slice_scatter,
    "select": take,
    "index_select": take,
    "gather": gather,
    "embedding": embedding,
    "nonzero": nonzero,
    "topk": topk,
    **dict.fromkeys(("aten::sort", "aten::sort.stable"), sort),
}
