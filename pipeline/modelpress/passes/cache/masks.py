"""Recognizing an attention mask that only hides later tokens, and perhaps distant ones."""

import numpy as np

from modelpress.ir.graph import Graph, Value
from modelpress.passes.cache.copying import Copier, evaluated
from modelpress.passes.cache.dependence import Dependence, On

SHORTEST, LONGEST = 16, 4200
"""The lengths at which masks are looked at. A mask has the square of its length in elements."""
_HIDDEN = -1e30


def window_of(on: Dependence, mask: Value, context: int) -> int | None:
    """How many tokens each one sees, itself included, if that is all that the mask says.

    It is computed for a sequence longer than any number in it, as each may be a window's size.
    """
    if on[mask] != On.LENGTH:
        return None
    nodes = Copier(on, Graph()).ancestors([mask])
    literals = [x for node in nodes for x in node.args.values() if isinstance(x, int)]
    constants = [x.data for node in nodes for x in node.inputs if x.data is not None]
    if any(array.size > 1 for array in constants):
        length = context  # A table may say anything at any position.
    else:
        numbers = (abs(x) for x in (*literals, *(array.item() for array in constants)))
        length = min(max([SHORTEST, *(int(x) + 2 for x in numbers if x < context)]), context)
    if length > LONGEST:
        return None
    values = evaluated(on, mask, length)
    if values.shape[-2:] != (length, length) or values.size != length**2:
        return None
    values = values.reshape(length, length)
    window = int(np.count_nonzero(values[-1] == 0))
    seen = np.tri(length, dtype=bool) & ~np.tri(length, k=-window, dtype=bool)
    if not np.where(seen, values == 0, values < _HIDDEN).all():
        return None
    return context if window == length else int(window)
