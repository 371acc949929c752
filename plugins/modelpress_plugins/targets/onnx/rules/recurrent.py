"""LSTM and GRU, whose gates ONNX orders differently from torch."""

import numpy as np

from modelpress.api import Node, Value
from modelpress_plugins.targets.onnx.emitter import Emitter, Rule, Tensor

_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}
"""torch's (input, forget, cell, output) and (reset, update, new), in ONNX's order."""


def recurrent(onnx: Emitter, node: Node) -> list[Tensor]:
    directions, rows, hidden = node["weight_hh"].shape
    order = np.arange(rows).reshape(-1, hidden)[_GATES[node.op]].ravel()

    def reordered(value: Value | None) -> Tensor:
        if value is None:
            return onnx.constant(np.zeros((directions, rows)), node["input"].dtype)
        if (data := value.data) is None:
            return onnx.Gather(value, order, axis=1)
        return onnx.weight(f"{value.name}/reordered", lambda: np.take(data, order, axis=1))

    inputs = (
        node["input"],
        reordered(node["weight_ih"]),
        reordered(node["weight_hh"]),
        onnx.Concat(reordered(node["bias_ih"]), reordered(node["bias_hh"]), axis=1),
        None,
        node["h0"],
    )
    common = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if node.op == "lstm":
        steps, *states = onnx.LSTM(*inputs, node["c0"], outputs=3, **common)
    else:
        steps, *states = onnx.GRU(*inputs, outputs=2, linear_before_reset=1, **common)
    by_sample = onnx.Transpose(steps, perm=[0, 2, 1, 3])
    return [onnx.Reshape(by_sample, [0, 0, directions * hidden]), *states]


RULES: dict[str, Rule] = dict.fromkeys(_GATES, recurrent)
