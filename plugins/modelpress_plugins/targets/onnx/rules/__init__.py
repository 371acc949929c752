"""How each canonical op is written in ONNX, by family."""

from modelpress_plugins.targets.onnx.emitter import Rule
from modelpress_plugins.targets.onnx.rules import (
    activations,
    antialiasing,
    arithmetic,
    control,
    indexing,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
    rounding,
    shapes,
)

RULES: dict[str, Rule] = {
    **activations.RULES,
    **antialiasing.RULES,
    **arithmetic.RULES,
    **control.RULES,
    **indexing.RULES,
    **normalization.RULES,
    **pooling.RULES,
    **products.RULES,
    **recurrent.RULES,
    **reductions.RULES,
    **resizing.RULES,
    **rounding.RULES,
    **shapes.RULES,
}
