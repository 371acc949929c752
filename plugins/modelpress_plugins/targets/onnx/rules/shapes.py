"""Ops that rearrange a tensor or ask about its shape."""

import numpy as np

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor


def reshape(onnx: Emitter, node: Node) -> Tensor:
    x, shape = node["input"], node["shape"]
    # Unless told, Reshape reads a size of 0 as "keep". Only an empty tensor can have one.
    may_be_empty = any(size in (0, None) for size in x.shape)
    if may_be_empty and onnx.opset >= 14 and -1 not in shape:
        return onnx.Reshape(x, shape, allowzero=1)
    return onnx.Reshape(x, shape)


def expand(onnx: Emitter, node: Node) -> Tensor:
    return onnx.Expand(node["input"], [1 if size == -1 else size for size in node["size"]])


def repeat(onnx: Emitter, node: Node) -> Tensor:
    x, repeats = node["input"], node["repeats"]
    if len(repeats) > x.rank:
        x = onnx.Unsqueeze(x, list(range(len(repeats) - x.rank)))
    return onnx.Tile(x, repeats) if repeats else x


def permute(onnx: Emitter, node: Node) -> Tensor:
    return onnx.Transpose(node["input"], perm=node["dims"]) if node["dims"] else node["input"]


def flip(onnx: Emitter, node: Node) -> Tensor:
    x, dims = node["input"], node["dims"]
    backward, past_start = [-1] * len(dims), [-np.iinfo("int64").max] * len(dims)
    return onnx.Slice(x, backward, past_start, dims, backward) if dims and x.rank else x


def split(onnx: Emitter, node: Node) -> list[Tensor]:
    sizes = node["sizes"]
    return onnx.Split(node["input"], sizes, axis=node["dim"], outputs=len(sizes))


def full(onnx: Emitter, node: Node) -> Tensor:
    value, dtype = node["value"], node.output.dtype
    fill = onnx.cast(value, dtype) if isinstance(value, Value) else onnx.constant(value, dtype)
    return onnx.Expand(fill, node["size"]) if node["size"] else fill


RULES: dict[str, Rule] = {
    "reshape": reshape,
    "expand": expand,
    "repeat": repeat,
    "permute": permute,
    "flip": flip,
    "squeeze": lambda onnx, node: onnx.Squeeze(node["input"], [node["dim"]]),
    "unsqueeze": lambda onnx, node: onnx.Unsqueeze(node["input"], [node["dim"]]),
    "cat": lambda onnx, node: onnx.Concat(*node["tensors"], axis=node["dim"]),
    "split": split,
    "size": lambda onnx, node: onnx.size(node["input"], node["dim"]),
    "to": lambda onnx, node: onnx.cast(node["input"], node["dtype"]),
    "full": full,
}
