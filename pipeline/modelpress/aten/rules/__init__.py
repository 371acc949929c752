"""Rules from ATen ops to canonical ops, by family. Importing a family registers its rules."""

from modelpress.aten.rules import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    indexing,
    normalization,
    numbers,
    packing,
    pooling,
    products,
    recurrent,
    reduction,
    resizing,
    shape,
    splitting,
)
from modelpress.aten.rules.table import apply, as_declared, find

__all__ = ["apply", "as_declared", "find"]
