"""The list that `split`, `chunk` or `unbind` gives when its length depends on a dynamic size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Pieces:
    """Nothing is emitted until the program shows how it reads the list."""

    count: Any
    piece: Callable[[Any], Any]
    """One element, by a non-negative index that may be known only at run time."""
    unpack: Callable[[int], list[Any]]
    """All elements from one `split` node, when the program names as many as it expects."""


def pieces(count: Any, piece: Callable[[Any], Any], unpack: Callable[[int], list[Any]]) -> Any:
    """A plain list if the count is known, and otherwise `Pieces`."""
    return unpack(count) if isinstance(count, int) else Pieces(count, piece, unpack)
