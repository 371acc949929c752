"""The rules by op. Each gets the network and the node's arguments, and gives a tensor per output."""

from typing import Any

from modelpress_plugins.targets.litert.rules import (
    activations,
    arithmetic,
    convolution,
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

_FAMILIES = (
    *(activations, arithmetic, convolution, indexing, normalization, pooling),
    *(products, recurrent, reductions, resizing, rounding, shapes),
)
RULES: dict[str, Any] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
