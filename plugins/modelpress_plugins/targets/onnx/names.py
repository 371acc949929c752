"""How names in the file lead back to the graph, in whatever a runtime makes of them.

A tensor that stands for a graph value has that value's name. Every other tensor, and every node,
is called `<layer>/<ONNX op>#<number>`, which no graph value can be.
"""

import re

FILE, WEIGHTS = "model.onnx", "model.onnx.data"
ENCODER, DECODER = "encoder.onnx", "decoder.onnx"

_MADE_NAME = re.compile(r"(.*?)/\w+#\d+")


def made_name(layer: str, op_type: str, number: int) -> str:
    return f"{layer}/{op_type}#{number}"


def layer_of(name: str) -> str | None:
    """The layer in a made name, to which a runtime may have added a suffix."""
    match = _MADE_NAME.match(name)
    return match[1] if match else None


def is_graph_value(name: str) -> bool:
    return "/" not in name
