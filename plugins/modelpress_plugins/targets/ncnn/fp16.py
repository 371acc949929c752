"""Weights in half precision. The writer stores an array as fp16 whenever that loses nothing."""

import numpy as np

from modelpress.api import Graph

_WEIGHTS = {
    "convolution": ("weight",),
    "linear": ("weight",),
    "embedding": ("weight",),
    "matmul": ("input", "other"),
    "lstm": ("weight_ih", "weight_hh"),
    "gru": ("weight_ih", "weight_hh"),
}
_HALF = np.finfo(np.float16)


def round_weights(graph: Graph) -> bool:
    """Round each weight to fp16, but for one that would overflow or mostly vanish."""
    weights = [node[key] for node in graph.walk() for key in _WEIGHTS.get(node.op, ())]
    weights = [
        w for w in weights if w.data is not None and w.dtype == "float32" and not w.quantized
    ]
    for weight in weights:
        if _HALF.smallest_normal <= np.abs(weight.data).max(initial=0) <= _HALF.max:
            weight.data = weight.data.astype(np.float16).astype(np.float32)
    return bool(weights)
