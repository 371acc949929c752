"""One layer of an LSTM or GRU, time first, in one or two directions."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from modelpress.ir.graph import Value
from modelpress.ir.types import Array, TensorType
from modelpress.ops.arguments import arguments_of
from modelpress.ops.dims import require, shared_dtype, unify
from modelpress.ops.families.activations import sigmoid
from modelpress.ops.families.precision import widened
from modelpress.ops.trait import Trait

Cell = Callable[..., list[Array]]
"""From the input's and the hidden state's share of the gates, and the states, to new states."""


def infer_gru(input: Value, h0: Value, weight_ih: Value, weight_hh: Value, **_: Any) -> Any:
    require(input.rank == h0.rank == weight_ih.rank == weight_hh.rank == 3, "ranks must be 3")
    unify([input.shape[2], weight_ih.shape[2]])
    directions = unify([h0.shape[0], weight_hh.shape[0]])
    batch = unify([input.shape[1], h0.shape[1]])
    hidden = unify([h0.shape[2], weight_hh.shape[2]])
    width = directions * hidden if isinstance(directions, int) and isinstance(hidden, int) else None
    dtype = shared_dtype(input, h0, weight_ih, weight_hh)
    state = TensorType(dtype, (directions, batch, hidden))
    return [TensorType(dtype, (input.shape[0], batch, width)), state]


def _unroll(
    cell: Cell,
    input: Array,
    initial: Sequence[Array],
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
) -> list[Array]:
    outputs, finals = [], []
    for direction in range(len(weight_ih)):
        order = slice(None, None, -1 if direction else 1)
        from_input = widened(input) @ weight_ih[direction].T
        from_input += 0 if bias_ih is None else bias_ih[direction]
        states, hidden = [widened(state[direction]) for state in initial], []
        for gates in from_input[order]:
            from_hidden = states[0] @ weight_hh[direction].T
            from_hidden += 0 if bias_hh is None else bias_hh[direction]
            states = cell(gates, from_hidden, *states)
            hidden.append(states[0])
        outputs.append(np.stack(hidden[order]))
        finals.append(states)
    results = [np.concatenate(outputs, axis=2), *map(np.stack, zip(*finals, strict=True))]
    return [result.astype(input.dtype) for result in results]


def _layer_arguments(
    weight_ih: torch.Tensor,
    weight_hh: torch.Tensor,
    bias_ih: torch.Tensor | None,
    bias_hh: torch.Tensor | None,
) -> dict[str, Any]:
    parameters = [weight_ih, weight_hh]
    if has_biases := bias_ih is not None or bias_hh is not None:
        zeros = weight_ih.new_zeros(weight_ih.shape[:2])
        parameters += [zeros if bias is None else bias for bias in (bias_ih, bias_hh)]
    return {
        "params": [part[direction] for direction in range(len(weight_ih)) for part in parameters],
        "has_biases": has_biases,
        "num_layers": 1,
        "dropout": 0.0,
        "train": False,
        "bidirectional": len(weight_ih) == 2,
        "batch_first": False,
    }


def infer_lstm(**args: Any) -> list[TensorType]:
    output, state = infer_gru(**args)
    return [output, state, state]


def lstm_reference(input: Array, h0: Array, c0: Array, **weights: Any) -> list[Array]:
    def cell(from_input: Array, from_hidden: Array, h: Array, c: Array) -> list[Array]:
        admit, forget, candidate, emit = np.split(from_input + from_hidden, 4, axis=1)
        c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(candidate)
        return [sigmoid(emit) * np.tanh(c), c]

    return _unroll(cell, input, [h0, c0], **weights)


def lstm_kernel(input: torch.Tensor, h0: torch.Tensor, c0: torch.Tensor, **weights: Any) -> Any:
    return torch.lstm(input, (h0, c0), **_layer_arguments(**weights))


def gru_reference(input: Array, h0: Array, **weights: Any) -> list[Array]:
    def cell(from_input: Array, from_hidden: Array, h: Array) -> list[Array]:
        reset, update, _ = np.split(sigmoid(from_input + from_hidden), 3, axis=1)
        new = slice(2 * h.shape[1], None)
        candidate = np.tanh(from_input[:, new] + reset * from_hidden[:, new])
        return [(1 - update) * candidate + update * h]

    return _unroll(cell, input, [h0], **weights)


def gru_kernel(input: torch.Tensor, h0: torch.Tensor, **weights: Any) -> Any:
    return torch.gru(input, h0, **_layer_arguments(**weights))


def recurrent_macs(
    output: Sequence[int], weight_ih: Sequence[int], weight_hh: Sequence[int], **_: Any
) -> int:
    return output[0] * output[1] * (math.prod(weight_ih) + math.prod(weight_hh))


_GRU = arguments_of(infer_gru) | {"bias_ih": "tensor?", "bias_hh": "tensor?"}
_LSTM = _GRU | {"c0": "tensor"}
recurrent = partial(Trait, macs=recurrent_macs, tags=["recurrent"])

TRAITS = (
    recurrent("lstm", lstm_kernel, lstm_reference, infer_lstm, arguments=_LSTM),
    recurrent("gru", gru_kernel, gru_reference, infer_gru, arguments=_GRU),
)
