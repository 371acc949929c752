"""LSTM and GRU layers, unrolled. LiteRT's own LSTM would keep its state from call to call."""

import functools
from collections.abc import Callable
from typing import Any

from modelpress_plugins.targets.litert.movement import cat, row, sliced
from modelpress_plugins.targets.litert.network import Network, fixed
from modelpress_plugins.targets.litert.rules.products import linear
from modelpress_plugins.targets.litert.tensors import Tensor


def _gates(x: Tensor, count: int) -> list[Tensor]:
    size = fixed(x.shape[2:], "its state")[0] // count
    return [sliced(x, 2, gate * size, (gate + 1) * size) for gate in range(count)]


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    admit, forget, candidate, emit = _gates(from_input + from_hidden, 4)
    c = forget.through("LOGISTIC") * c + admit.through("LOGISTIC") * candidate.through("TANH")
    return [emit.through("LOGISTIC") * c.through("TANH"), c]


def _gru_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor) -> list[Tensor]:
    reset, update, _ = _gates((from_input + from_hidden).through("LOGISTIC"), 3)
    candidate = (_gates(from_input, 3)[2] + reset * _gates(from_hidden, 3)[2]).through("TANH")
    return [candidate + update * (h - candidate)]


def _unrolled(
    cell: Callable[..., list[Tensor]],
    net: Network,
    input: Tensor,
    h0: Tensor,
    c0: Tensor | None = None,
    **weights: Tensor | None,
) -> list[Tensor]:
    length, directions = fixed((input.shape[0], h0.shape[0]), "unrolling a recurrent layer")
    outputs, finals = [], []
    for direction in range(directions):
        own = {name: x and row(x, 0, direction).squeeze(0) for name, x in weights.items()}
        weight_ih, weight_hh = own["weight_ih"], own["weight_hh"]
        assert weight_ih is not None and weight_hh is not None
        from_input = linear(net, input, weight_ih, own["bias_ih"])
        states, hidden = [row(x, 0, direction) for x in (h0, c0) if x is not None], {}
        for step in range(length)[:: -1 if direction else 1]:
            from_hidden = linear(net, states[0], weight_hh, own["bias_hh"])
            states = cell(row(from_input, 0, step), from_hidden, *states)
            hidden[step] = states[0]
        outputs.append(cat([hidden[step] for step in range(length)], 0))
        finals.append(states)
    return [cat(outputs, 2), *(cat(states, 0) for states in zip(*finals, strict=True))]


RULES: dict[str, Any] = {
    "lstm": functools.partial(_unrolled, _lstm_cell),
    "gru": functools.partial(_unrolled, _gru_cell),
}
