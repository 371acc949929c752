"""Weights in half precision. The writer stores an array as fp16 whenever that loses nothing."""

import numpy as np

from modelpress.api import Array, Graph, ops_tagged

_OTHER_WEIGHTS = {
    "embedding": ("weight",),
    "matmul": ("input", "other"),
    "lstm": ("weight_ih", "weight_hh"),
    "gru": ("weight_ih", "weight_hh"),
}
_HALF = np.finfo(np.float16)


def round_weights(graph: Graph) -> bool:
    keys = dict.fromkeys(ops_tagged("weighted"), ("weight",)) | _OTHER_WEIGHTS
    values = [node[key] for node in graph.walk() for key in keys.get(node.op, ())]
    weights = [v for v in values if v.data is not None and v.dtype == "float32" and not v.quantized]
    for weight in weights:
        weight.data = rounded(weight.data)
    return bool(weights)


def rounded(weight: Array) -> Array:
    """Rounded to fp16, unless it would overflow or mostly vanish."""
    fits = _HALF.smallest_normal <= np.abs(weight).max(initial=0) <= _HALF.max
    return weight.astype(np.float16).astype(np.float32) if fits else weight
