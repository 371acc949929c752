"""Weights in half precision. The writer stores an array as fp16 whenever that loses nothing."""

import numpy as np

from modelpress.api import Graph, ops_tagged

_OTHER_WEIGHTS = {
    "embedding": ("weight",),
    "matmul": ("input", "other"),
    "lstm": ("weight_ih", "weight_hh"),
    "gru": ("weight_ih", "weight_hh"),
}
_HALF = np.finfo(np.float16)


def round_weights(graph: Graph) -> bool:
    """Round each weight to fp16, but for one that would overflow or mostly vanish."""
    keys = dict.fromkeys(ops_tagged("weighted"), ("weight",)) | _OTHER_WEIGHTS
    values = [node[key] for node in graph.walk() for key in keys.get(node.op, ())]
    weights = [v for v in values if v.data is not None and v.dtype == "float32" and not v.quantized]
    for weight in weights:
        if _HALF.smallest_normal <= np.abs(weight.data).max(initial=0) <= _HALF.max:
            weight.data = weight.data.astype(np.float16).astype(np.float32)
    return bool(weights)
