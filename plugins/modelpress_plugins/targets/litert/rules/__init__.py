"""The rules by op. Each takes the network and a node's arguments, and gives its outputs."""

from typing import Any

from modelpress_plugins.targets.litert.rules import (
    activations,
    arithmetic,
    convolution,
    indexing,
    linear_systems,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    regions,
    resizing,
    rounding,
    shapes,
)

_FAMILIES = (
    *(activations, arithmetic, convolution, indexing, linear_systems, normalization, pooling),
    *(products, recurrent, reductions, regions, resizing, rounding, shapes),
)
RULES: dict[str, Any] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
