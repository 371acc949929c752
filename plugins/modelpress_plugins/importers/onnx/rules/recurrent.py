"""LSTM, GRU and RNN: as one node where torch has that layer, and else step by step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from modelpress_plugins.importers.onnx.emitter import Emitter, Number, Tensor, fixed
from modelpress_plugins.importers.onnx.errors import Unsupported
from modelpress_plugins.importers.onnx.rules.table import rule

_ACTIVATIONS = {"lstm": ["sigmoid", "tanh", "tanh"], "gru": ["sigmoid", "tanh"], "rnn": ["tanh"]}
_GATES_IN_TORCH = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2)}
"""ONNX orders an LSTM's gates as i, o, f, c, and a GRU's as z, r, h."""

Cell = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""From the input's share of the gates, and the states, to the new states."""


@rule("LSTM", kind="lstm")
@rule("GRU", kind="gru")
@rule("RNN", kind="rnn")
def recurrent(
    g: Emitter,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    kind: str,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Tensor]:
    count, size = 1 + (direction == "bidirectional"), fixed("hidden size", r.shape[2])
    usual = _ACTIVATIONS[kind] * count
    functions = [name.lower() for name in activations] or usual
    if input_forget or set(functions) - {"sigmoid", "tanh", "relu"}:
        raise Unsupported("it couples its gates, or has activations beside Sigmoid, Tanh and Relu")
    x = x.transpose(0, layout)
    zeros = g.full([count, x.shape[1], size], 0, x.dtype)
    states = [
        zeros if s is None else s.transpose(0, layout) for s in [h0, c0][: 1 + (kind == "lstm")]
    ]
    biases = (b or g.full([count, 2 * r.shape[1]], 0, x.dtype)).split_with_sizes(
        [r.shape[1]] * 2, 1
    )
    if lengths is not None and lengths.data is not None and set(lengths.tolist()) == {x.shape[0]}:
        lengths = None
    is_torchs = (kind == "lstm" and peepholes is None) or (kind == "gru" and linear_before_reset)
    if is_torchs and functions == usual and lengths is None and direction != "reverse":
        y, *last = _whole_layer(g, kind, x, states, [w, r, *biases])
        y = y.reshape([*x.shape[:2], count, size]).transpose(1, 2)
    else:
        runs = []
        for way in range(count):
            own: list[Any] = [
                part and part.select(0, way) for part in (w, biases[0], r, biases[1], peepholes)
            ]
            named = functions[way * len(usual) // count :]
            cell = _cell(g, kind, own[2], own[3], own[4], named, bool(linear_before_reset))
            backward, initial = way or direction == "reverse", [s.select(0, way) for s in states]
            runs.append(_steps(g, cell, x.linear(*own[:2]), initial, lengths, bool(backward)))
        y, *last = (
            g.op("stack", list(parts), int(not at))
            for at, parts in enumerate(zip(*runs, strict=True))
        )
    return [y.permute([2, 0, 1, 3]) if layout else y, *(s.transpose(0, layout) for s in last)]


def _whole_layer(
    g: Emitter, kind: str, x: Tensor, states: list[Tensor], weights: list[Tensor]
) -> Sequence[Tensor]:
    count, _, size = states[0].shape
    order = g.tensor([gate * size + i for gate in _GATES_IN_TORCH[kind] for i in range(size)])
    weights = [part.index_select(1, order) for part in weights]
    params = [part.select(0, way) for way in range(count) for part in weights]
    initial = states if kind == "lstm" else states[0]
    return g.op(f"{kind}.input", x, initial, params, True, 1, 0.0, False, count == 2, False)


def _cell(
    g: Emitter,
    kind: str,
    r: Any,
    bias: Any,
    peepholes: Any,
    functions: list[str],
    resets_last: bool,
) -> Cell:
    size = r.shape[1]

    def gates(total: Tensor) -> list[Tensor]:
        return total.split_with_sizes([size] * (total.shape[-1] // size), -1)

    def lstm(given: Tensor, states: list[Tensor]) -> list[Tensor]:
        admit, emit, forget, candidate = gates(given + states[0].linear(r, bias))
        sees = gates(peepholes) if peepholes else [0, 0, 0]
        admit, forget = admit + states[1] * sees[0], forget + states[1] * sees[2]
        memory = g.op(functions[0], forget) * states[1]
        memory = memory + g.op(functions[0], admit) * g.op(functions[1], candidate)
        return [g.op(functions[0], emit + memory * sees[1]) * g.op(functions[2], memory), memory]

    def gru(given: Tensor, states: list[Tensor]) -> list[Tensor]:
        fresh, kept = gates(given), gates(states[0].linear(r, bias))
        update, reset = (g.op(functions[0], fresh[gate] + kept[gate]) for gate in (0, 1))
        past = kept[2] * reset if resets_last else gates((states[0] * reset).linear(r, bias))[2]
        return [(1 - update) * g.op(functions[1], fresh[2] + past) + update * states[0]]

    def rnn(given: Tensor, states: list[Tensor]) -> list[Tensor]:
        return [g.op(functions[0], given + states[0].linear(r, bias))]

    return {"lstm": lstm, "gru": gru, "rnn": rnn}[kind]


def _steps(
    g: Emitter, cell: Cell, given: Tensor, states: list[Tensor], lengths: Any, backward: bool
) -> list[Tensor]:
    """Every step's output, and the last states. Past its length, a row gives zeros and waits."""
    total = given.shape[0]

    def step(index: Number, before: list[Tensor]) -> tuple[bool, list[Tensor], list[Tensor]]:
        time = total - 1 - index if backward else index
        after = cell(given.select(0, time), before)
        if lengths is None:
            return True, after, after[:1]
        goes_on = lengths.to(torch.int64).gt(time).unsqueeze(1)
        kept = [goes_on.where(new, old) for new, old in zip(after, before, strict=True)]
        return True, kept, [goes_on.where(after[0], given.like(0))]

    last, (outputs,) = g.loop(total, True, states, step, collected=1)
    stacked = g.op("stack", outputs, 0)
    return [stacked.flip([0]) if backward else stacked, *last]
