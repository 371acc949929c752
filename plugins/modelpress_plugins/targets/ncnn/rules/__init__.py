"""One rule per op: `rule(net, **arguments)` returns a tensor for each output.

The arguments are the node's, with a `Tensor` for each value and an integer or `DynamicSize` for
each size. A rule raises `Inexpressible` rather than be wrong.
"""

from collections.abc import Callable
from typing import Any

from modelpress_plugins.targets.ncnn.rules import (
    activations,
    arithmetic,
    convolution,
    indexing,
    normalization,
    pooling,
    pooling_indices,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
)

RULES: dict[str, Callable[..., Any]] = {
    **activations.RULES,
    **arithmetic.RULES,
    **convolution.RULES,
    **indexing.RULES,
    **normalization.RULES,
    **pooling.RULES,
    **pooling_indices.RULES,
    **products.RULES,
    **recurrent.RULES,
    **reductions.RULES,
    **resizing.RULES,
    **shapes.RULES,
}
