"""LSTM, GRU and RNN. ncnn runs one sequence per layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.ncnn.data_movement import concat, samples
from modelpress_plugins.targets.ncnn.layers import Tagged
from modelpress_plugins.targets.ncnn.network import Network, Tensor, expand
from modelpress_plugins.targets.ncnn.recurrent_loops import Recurrence
from modelpress_plugins.targets.ncnn.sizes import Inexpressible

_BIDIRECTIONAL = 2


def _gates(
    count: int, weight_ih: Tensor, weight_hh: Tensor, bias_ih: Tensor | None, bias_hh: Tensor | None
) -> list[Array]:
    """The four arrays, each as (direction, gate, unit, ...)."""
    arrays = []
    for tensor in (weight_ih, weight_hh, bias_ih, bias_hh):
        array = np.zeros(weight_ih.shape[:2], np.float32) if tensor is None else tensor.data
        if array is None:
            raise Inexpressible("a recurrent layer needs constant weights")
        arrays.append(array.reshape(len(array), count, -1, *array.shape[2:]))
    return arrays


def _layers(type: str, sequences: Sequence[Tensor], weights: Sequence[Array]) -> list[Tensor]:
    """`sequences` are the input and the states, each with the batch as axis 1."""
    net, length = sequences[0].net, sequences[0].shape[0]
    directions, widths = len(weights[0]), [state.shape[2] for state in sequences[1:]]
    params = {0: widths[0], 1: weights[0].size, 2: _BIDIRECTIONAL * (directions == 2)}
    params |= {3: widths[-1]} if widths[-1] != widths[0] else {}
    layouts = [(length, directions * widths[0]), *[(directions, width) for width in widths]]
    results = []
    for sample in zip(*(samples(tensor, 1) for tensor in sequences), strict=True):
        inputs = [tensor.view(tensor.shape[::2]) for tensor in sample]
        blobs = net.add(type, inputs, layouts, params, list(map(Tagged, weights))).outputs
        results.append([Tensor(net, (blob.layout[0], 1, blob.layout[1]), blob) for blob in blobs])
    return [concat(parts, 1) for parts in zip(*results, strict=True)]


def _lstm(
    net: Network,
    input: Tensor,
    h0: Tensor,
    c0: Tensor,
    projections: Sequence[Array] = (),
    **weights: Any,
) -> list[Tensor]:
    # ncnn has the output gate before the candidate.
    from_input, from_state, *biases = (array[:, [0, 1, 3, 2]] for array in _gates(4, **weights))
    arrays = [from_input, biases[0] + biases[1], from_state, *projections]
    return _layers("LSTM", [input, h0, c0], arrays)


def _gru(net: Network, input: Tensor, h0: Tensor, **weights: Tensor) -> list[Tensor]:
    from_input, from_state, first, second = _gates(3, **weights)
    # The reset gate scales the candidate's second bias, so those two stay apart.
    bias = np.concatenate([(first + second)[:, :2], first[:, 2:], second[:, 2:]], axis=1)
    return _layers("GRU", [input, h0], [from_input, bias, from_state])


def from_loop(found: Recurrence, input: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    """Every step's output, stacked, and the last states."""
    net, layers = input.net, {"ih": found.from_input, "hh": found.from_state}
    weights: dict[str, Any] = {
        f"{key}_{source}": layer[key] and net.constant(layer[key].data[None])
        for source, layer in layers.items()
        for key in ("weight", "bias")
    }
    first = [expand(state, (1, input.shape[1], state.shape[-1])) for state in states]
    if found.projection is None:
        from_input, from_state, *biases = _gates(1, **weights)
        arrays = [from_input, biases[0] + biases[1], from_state]
        output, *last = _layers("RNN", [input, *first], arrays)
    elif first[0].shape == first[1].shape:
        raise Inexpressible("an LSTM layer projects only to another width")
    else:
        projections = [found.projection["weight"].data]
        output, *last = _lstm(net, input, first[0], first[1], projections, **weights)
    return [output, *(state.reshape(*state.shape[1:]) for state in last)]


RULES: dict[str, Any] = {"lstm": _lstm, "gru": _gru}
