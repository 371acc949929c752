"""Recurrent layers: one canonical node per layer of an LSTM or GRU, and the rest step by step."""

import functools
from collections.abc import Callable
from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.errors import NoRule, random_op
from modelpress.aten.rules.indexing import index
from modelpress.aten.rules.packing import unpacked
from modelpress.aten.rules.products import linear
from modelpress.aten.rules.shape import cat, flip, stack, transpose
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Block, Value
from modelpress.ir.types import TensorType

Step = Callable[[Value, list[Value]], list[Value]]
"""From one time step's input and the states to the new states, of which the first is output."""


def _gates(g: Emitter, value: Value, count: int) -> list[Value]:
    sizes = [g.size(value, -1) // count] * count
    return g.ops("split", input=value, sizes=sizes, dim=value.rank - 1)


@rule("lstm_cell")
def lstm_cell(
    g: Emitter, input: Value, hx: list[Value], w_ih: Value, w_hh: Value, b_ih: Any, b_hh: Any
) -> tuple[Value, Value]:
    total = g.add(linear(g, hx[0], w_hh, b_hh), linear(g, input, w_ih, b_ih))
    gates = zip(("sigmoid", "sigmoid", "tanh", "sigmoid"), _gates(g, total, 4), strict=True)
    admit, forget, candidate, emit = (g.op(op, input=gate) for op, gate in gates)
    cell = g.add(g.mul(forget, hx[1]), g.mul(admit, candidate))
    return g.mul(emit, g.op("tanh", input=cell)), cell


@rule("gru_cell")
def gru_cell(
    g: Emitter, input: Value, hx: Value, w_ih: Value, w_hh: Value, b_ih: Any, b_hh: Any
) -> Value:
    fresh = _gates(g, linear(g, input, w_ih, b_ih), 3)
    kept = _gates(g, linear(g, hx, w_hh, b_hh), 3)
    reset, update = (g.op("sigmoid", input=g.add(kept[i], fresh[i])) for i in (0, 1))
    candidate = g.op("tanh", input=g.add(fresh[2], g.mul(kept[2], reset)))
    return g.add(g.mul(g.sub(hx, candidate), update), candidate)


@rule("rnn_tanh_cell", op="tanh")
@rule("rnn_relu_cell", op="relu")
def rnn_cell(
    g: Emitter, input: Value, hx: Value, w_ih: Value, w_hh: Value, b_ih: Any, b_hh: Any, *, op: str
) -> Value:
    return g.op(op, input=g.add(linear(g, hx, w_hh, b_hh), linear(g, input, w_ih, b_ih)))


def _step(
    g: Emitter, kind: str, weights: list[Any], masked: bool, x: Value, states: list[Value]
) -> list[Value]:
    """If `masked`, the last feature is 0 for a row that has ended, whose states then stay."""
    if masked:
        real, x = g.slice(x, 1, -1, None), g.slice(x, 1, 0, -1)
        after = _step(g, kind, weights, False, x, states)
        return [g.where(real, new, old) for new, old in zip(after, states, strict=True)]
    if kind == "gru":
        return [gru_cell(g, x, states[0], *weights)]
    if kind != "lstm":
        return [rnn_cell(g, x, states[0], *weights, op=kind.removeprefix("rnn_"))]
    hidden, memory = lstm_cell(g, x, states, *weights[:4])
    return [linear(g, hidden, weights[4], None) if weights[4:] else hidden, memory]


def _scan(g: Emitter, step: Step, input: Value, states: list[Value]) -> list[Value]:
    """Every step's output, stacked, and the last states."""
    length = g.size(input, 0)
    if isinstance(length, int):
        outputs = []
        for time in range(length):
            states = step(g.select(input, 0, time), states)
            outputs.append(states[0])
        return [stack(g, outputs, 0), *states]
    empty = g.op("sequence", tensors=[], dtype=input.dtype, rank=2)
    types = [empty.type, *(state.type for state in states)]
    with g.inside(Block(g.graph)) as body:
        time_value = body.add_input("time", TensorType("int64", ()))
        history, *before = (body.add_input("state", type) for type in types)
        after = step(g.select(input, 0, time_value), before)
        history = g.op("sequence_append", input=history, tensor=after[0])
        body.outputs = [g.tensor(True), history, *after]
    args = {"count": length.value, "condition": g.tensor(True), "carried": [empty, *states]}
    history, *states = g.builder.node("loop", args, types, [body]).outputs
    return [g.reshape(stack(g, history, 0), [length, *g.sizes(states[0])]), *states]


def _layer(
    g: Emitter, kind: str, input: Value, states: list[Value], weights: Any, real: Value | None
) -> list[Value]:
    """`weights` has, per direction, w_ih, w_hh, b_ih, b_hh and perhaps a projection."""
    if kind in ("lstm", "gru") and len(weights[0]) == 4 and real is None:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        stacked = {
            name: parts[0] and stack(g, list(parts), 0)
            for name, parts in zip(names, zip(*weights, strict=True), strict=True)
        }
        return g.ops(kind, input=input, **dict(zip(("h0", "c0"), states, strict=False)), **stacked)
    runs = []
    input = input if real is None else cat(g, [input, g.unsqueeze(real, 2)], 2)
    for backwards, own in enumerate(weights):
        step = functools.partial(_step, g, kind, own, real is not None)
        initial = [g.select(state, 0, backwards) for state in states]
        output, *last = _scan(g, step, flip(g, input, [0] * backwards), initial)
        runs.append([flip(g, output, [0] * backwards), *last])
    outputs, *finals = map(list, zip(*runs, strict=True))
    return [cat(g, outputs, 2), *(stack(g, final, 0) for final in finals)]


@rule("lstm", "gru", "rnn_tanh", "rnn_relu")
def network(
    g: Emitter,
    input: Value,
    /,
    op: str,
    hx: Any,
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    batch_sizes: Value | None = None,
) -> tuple[Value, ...]:
    if train and dropout and num_layers > 1:
        raise random_op("dropout between recurrent layers in training mode")
    initial, real = hx if isinstance(hx, list) else [hx], None
    if batch_sizes is not None:  # The input is a packed sequence.
        input, real = unpacked(g, input, batch_sizes, g.size(initial[0], 1))
    if input.rank != 3:
        raise NoRule("the input is not batched")
    directions = 1 + bidirectional
    each = len(params) // (num_layers * directions)
    groups: list[list[Any]] = [params[at : at + each] for at in range(0, len(params), each)]
    if not has_biases:
        groups = [[*group[:2], None, None, *group[2:]] for group in groups]
    value, finals = transpose(g, input, 0, int(batch_first)), []
    for first in range(0, len(groups), directions):
        states = [
            g.slice(state, 0, first, first + directions) if num_layers > 1 else state
            for state in initial
        ]
        value, *last = _layer(g, op, value, states, groups[first : first + directions], real)
        finals.append(last)
    joined = [cat(g, list(parts), 0) for parts in zip(*finals, strict=True)]
    output = transpose(g, value, 0, int(batch_first))
    return output if real is None else index(g, output, [real]), *joined
