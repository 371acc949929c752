"""Pruning as far as a budget allows."""

from modelpress.api import Budget, Graph, InputError, Judge, StageError
from modelpress_plugins.compression.prune.blocks import ResidualBlock, without_blocks
from modelpress_plugins.compression.prune.job import Job
from modelpress_plugins.compression.prune.selection import select

STEPS = (0.16, 0.08, 0.04)
"""The share of the MACs that a round takes. After each miss, the next of these is tried."""


def within_budget(job: Job, removed: list[ResidualBlock]) -> tuple[Graph, list[ResidualBlock]]:
    """The smallest graph found that meets it, and the blocks that it lacks."""
    if job.tuning is None:
        raise InputError("a budget needs samples of its own. Give data.tuning or data.calibration.")
    search = _Search(job, Judge(job.graph, job.tuning, job.tuning, job.context.task, job.device))
    if removed and not search.accepts_without(removed):
        raise StageError(
            f"without these blocks the graph misses the budget ({search.budget}). Remove fewer, or "
            "widen it."
        )
    if job.options.channels:
        search.narrow(without_blocks(job.graph, removed))
    while not job.options.channels and (block := job.least_useful(removed)):
        if not search.accepts_without([*removed, block]):
            break
        removed = [*removed, block]
    return search.best, removed


class _Search:
    def __init__(self, job: Job, judge: Judge) -> None:
        self._job, self.best = job, job.graph
        self.budget = Budget(job.options, judge, job.context.warn)

    def accepts(self, graph: Graph) -> bool:
        """It is then the best."""
        found = self.budget.measure(graph)
        if is_met := self.budget.is_met(found):
            self.best = graph
            self._job.context.facts |= self.budget.facts(found)
        return is_met

    def accepts_without(self, blocks: list[ResidualBlock]) -> bool:
        channels = self._job.channels_of(without_blocks(self._job.graph, blocks))
        return self.accepts(self._job.refitted(channels, channels.all()))

    def narrow(self, shallow: Graph) -> None:
        channels = self._job.channels_of(shallow)
        kept, importance = channels.all(), None
        for step in STEPS:
            while kept.sum() > channels.fewest().sum():
                if importance is None:
                    importance = self._job.importance(channels, kept, self.best)
                fewer = select(channels, kept, importance, (1 - step) * channels.macs(kept))
                if not self.accepts(self._job.refitted(channels, fewer)):
                    break
                kept, importance = fewer, None
