"""How many tokens are left after which blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from modelpress_plugins.compression.merge_tokens.blocks import Block

STRENGTHS = range(1, 65)

MERGES = 6
"""About so many at most, since each takes time that no count of products shows."""

FIRST_MERGES = (1 / 12, 1 / 6, 1 / 4, 1 / 3)
"""After these shares of the blocks. An early start saves most, and knows least of what matters."""

FEWEST_SHARE = 1 / 12
MULTIPLE = 8
"""Of the counts, if there are eight times as many tokens, as vector kernels want."""


@dataclass(frozen=True)
class Schedule:
    blocks: tuple[Block, ...]
    whole: int
    fewest: int
    is_geometric: bool
    """Whether each merge takes the same share of the tokens, and not the same number."""

    def counts(self, strength: int) -> dict[Block, int]:
        """At half the largest strength, the last merge leaves the fewest tokens."""
        multiple = MULTIPLE if self.whole >= 8 * MULTIPLE else 1
        counts, before = {}, self.whole
        for number, block in enumerate(self.blocks, 1):
            progress = min(1, 2 * strength / STRENGTHS[-1] * number / len(self.blocks))
            geometric = self.whole * (self.fewest / self.whole) ** progress
            linear = self.whole - (self.whole - self.fewest) * progress
            count = round((geometric if self.is_geometric else linear) / multiple) * multiple
            if (count := max(count, self.fewest)) <= before - multiple:
                counts[block] = before = count
        return counts


def schedules(blocks: Sequence[Block], whole: int, protected: int) -> list[Schedule]:
    fewest = max(protected + 1, round(whole * FEWEST_SHARE))
    step, useful = max(1, len(blocks) // MERGES), blocks[: max(1, len(blocks) - 1)]
    firsts = dict.fromkeys(max(0, round(share * len(blocks)) - 1) for share in FIRST_MERGES)
    return [
        Schedule(tuple(useful[first::step]), whole, fewest, is_geometric)
        for first in firsts
        for is_geometric in (False, True)
    ]
