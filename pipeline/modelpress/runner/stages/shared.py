"""What the stages of one run work out once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from modelpress.ir.nests import instances_in
from modelpress.ir.types import Array
from modelpress.sources.samples import arrays_digest

T = TypeVar("T")

MOST_BYTES, MOST_FOR_OUTPUTS = 800_000_000, 150_000_000


class SharedResults:
    """Results in memory, by a key that covers all that decides them. The oldest give way.

    A stage must give the same result whether or not it finds one, and must not change it. Keep
    arrays in lists, tuples and mappings, where their size is counted.
    """

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Any, int]] = {}
        self._bytes = 0

    def get(self, key: Hashable, compute: Callable[[], T], *, keep: bool = True) -> T:
        """The result that is there, or else a new one, which stays if `keep`."""
        if key in self._results:
            return self._results[key][0]
        result = compute()
        size = sum(array.nbytes for array in instances_in(np.ndarray, result))
        if keep and size <= MOST_BYTES:
            self._results[key], self._bytes = (result, size), self._bytes + size
            while self._bytes > MOST_BYTES:
                self._bytes -= self._results.pop(next(iter(self._results)))[1]
        return result

    def outputs(
        self,
        whose: Hashable,
        run: Callable[[Sequence[Array]], list[Array]],
        inputs: Sequence[Array],
        *,
        keep: bool = True,
    ) -> list[Array]:
        """`run(inputs)`. `whose` is a build's folder, or `"source"`."""
        keep = keep and self._bytes < MOST_FOR_OUTPUTS
        return self.get((whose, arrays_digest(inputs)), lambda: run(inputs), keep=keep)
