"""Sequences. One is a Python list, or a value of the graph if its length depends on the input."""

from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Tensor, fixed, is_known
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.table import rule

aten = torch.ops.aten

rule("SequenceEmpty")(lambda g, dtype=None: [[]])
rule("SequenceConstruct")(lambda g, *tensors: [list(tensors)])
rule("Optional")(lambda g, item=None, type=None: [item])
rule("OptionalGetElement")(lambda g, item: [item])
rule("OptionalHasElement")(lambda g, item=None: g.tensor(item is not None, torch.bool))


def _box(g: Emitter, sequence: Any) -> Any:
    return g.capture.box(g.unwrap(sequence))


def _list(sequence: Any) -> list[Tensor]:
    if not isinstance(sequence, list):
        raise Unsupported("a sequence whose length depends on the input can only grow at its end")
    return list(sequence)


@rule("SequenceLength")
def length(g: Emitter, sequence: Any) -> Tensor:
    return g.tensor(g.capture.call(aten.len.t, [_box(g, sequence)]))


@rule("SequenceAt")
def element(g: Emitter, sequence: Any, position: Tensor) -> Tensor:
    return g.wrap(g.capture.element(_box(g, sequence), position.item()))


@rule("SequenceInsert")
def insert(g: Emitter, sequence: Any, tensor: Tensor, position: Tensor | None = None) -> list[Any]:
    if position is None:
        box = g.capture.call(aten.append.t, [_box(g, sequence), tensor.stand_in])
        return [g.wrap(g.capture.call(aten.list.t, [box]))]
    items = _list(sequence)
    items.insert(fixed("position", position.item()), tensor)
    return [items]


@rule("SequenceErase")
def erase(g: Emitter, sequence: Any, position: Tensor | None = None) -> list[Any]:
    items = _list(sequence)
    del items[-1 if position is None else fixed("position", position.item())]
    return [items]


@rule("ConcatFromSequence")
def concatenate(g: Emitter, sequence: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    return g.op("stack" if new_axis else "cat", sequence, axis)


@rule("SplitToSequence")
def split(g: Emitter, x: Tensor, sizes: Any = None, axis: int = 0, keepdims: int = 1) -> list[Any]:
    if sizes is not None and sizes.rank:
        return [list(x.split_with_sizes(sizes.tolist(), axis))]
    step, keeps_axis = (1, keepdims) if sizes is None else (sizes.item(), True)
    if is_known(step, x.shape[axis]):
        return [list(x.split(step, axis) if keeps_axis else g.op("unbind.int", x, axis))]

    def piece(at: Any, _: list[Any]) -> tuple[bool, list[Any], list[Tensor]]:
        part = x.slice(axis, at * step, (at + 1) * step) if keeps_axis else x.select(axis, at)
        return True, [], [part]

    return g.loop((x.shape[axis] + step - 1) // step, True, [], piece, collected=1)[1]
