"""Telling the positions of an output that only pad a sequence from the real ones."""

import re
from collections.abc import Sequence

import numpy as np

from modelpress.ir.types import Array, Dim
from modelpress.serving.specs import TensorSpec


def real_positions(
    specs: Sequence[TensorSpec], inputs: Sequence[Array], dims: Sequence[Dim], output: Array
) -> Array | None:
    """A mask that broadcasts against an output with these `dims`, and is false at padding.

    None unless the model takes a [batch, length] mask, and the output has both of those axes.
    """
    for spec, array in zip(specs, inputs, strict=True):
        mask = _as_mask(spec.name or "", array) if len(inputs) > 1 else None
        if mask is None or output.shape[:1] != mask.shape[:1]:
            continue
        is_fixed = isinstance(spec.shape[1], int)
        for axis in range(1, output.ndim):
            alike = output.shape[axis] == mask.shape[1] and isinstance(dims[axis], int) == is_fixed
            # Of two fixed axes, the second may be as long as the sequence by chance.
            if alike and (output.ndim > 2 or not is_fixed):
                return np.expand_dims(mask, [a for a in range(1, output.ndim) if a != axis])
    return None


def _as_mask(name: str, array: Array) -> Array | None:
    if array.ndim != 2 or not array.size or not np.isin(array, (0, 1)).all():
        return None
    ones, name = array.astype(bool), name.lower()
    if "attention_mask" in name:  # Hugging Face's, which may pad on either side.
        return ones
    # Other masks may mark either, but a sequence starts with tokens and ends in its padding.
    mask = ones == ones[0, 0]
    is_mask = "mask" in name or "pad" in name or (re.fullmatch(r"input_\d+", name) and ones[0, 0])
    return mask if is_mask and mask[:, 0].all() and (mask[:, :-1] >= mask[:, 1:]).all() else None
