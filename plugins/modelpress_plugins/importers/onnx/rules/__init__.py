"""ONNX's ops as ATen calls. Importing a module adds its rules to the table."""

from modelpress_plugins.importers.onnx.rules import (  # noqa: F401
    activations,
    control,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
)
from modelpress_plugins.importers.onnx.rules.table import RULES, apply

__all__ = ["RULES", "apply"]
