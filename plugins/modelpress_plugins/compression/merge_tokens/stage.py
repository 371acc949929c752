"""The `merge-tokens` stage: the best of some schedules, as strong as the goal asks or allows."""

import bisect
import dataclasses
import functools

from modelpress.api import (
    Budget,
    Context,
    Graph,
    InputError,
    Judge,
    StageError,
    count_macs,
    torch_device,
)
from modelpress_plugins.compression.merge_tokens import MergeTokensOptions
from modelpress_plugins.compression.merge_tokens.blocks import find_blocks
from modelpress_plugins.compression.merge_tokens.merging import merged
from modelpress_plugins.compression.merge_tokens.schedules import STRENGTHS, Schedule, schedules

CHOOSING_SAMPLES = 16
CHOOSING_SHARE = 0.65
"""Under a budget, schedules are compared at this share of the multiply-accumulates."""


def run(graph: Graph, options: MergeTokensOptions, context: Context) -> Graph:
    if graph.scheme is not None:
        raise InputError(
            "merge-tokens was given a quantized graph. Put it before quantize, or name a float "
            "graph with `from`."
        )
    search = _Search(graph, options, context)
    if options.macs == 1:
        context.warn("the graph meets the goal as it is, so no tokens were merged.")
        return graph
    if options.macs:
        schedule, strength = search.best_at(options.macs)
    else:
        schedule, strength = search.within_budget()
    if not (counts := schedule.counts(strength)):
        context.warn("the budget allows no merging, so the graph stays as it is. Widen it.")
        return graph
    result = search.graph_of(schedule, strength)
    context.facts["macs"] = f"{count_macs(graph):,} to {count_macs(result):,}"
    context.facts["tokens"] = [f"{count} after {block.layer}" for block, count in counts.items()]
    return result


class _Search:
    def __init__(self, graph: Graph, options: MergeTokensOptions, context: Context) -> None:
        self._graph, self._options, self._context = graph, options, context
        self._device = torch_device(options.device)
        blocks, self._axes = find_blocks(graph)
        assert isinstance(self._axes.count, int)
        self._schedules = schedules(blocks, self._axes.count, self._axes.protected)
        whole = count_macs(graph)
        self._share = functools.cache(lambda *plan: count_macs(self.graph_of(*plan)) / whole)
        self._least = min(self._share(each, STRENGTHS[-1]) for each in self._schedules)

    @functools.cached_property
    def _judge(self) -> Judge | None:
        splits = self._context.splits
        if (split := splits.get("tuning") or splits.get("calibration")) is None:
            return None
        if self._options.macs:
            split = dataclasses.replace(split, indices=split.indices[:CHOOSING_SAMPLES])
        return Judge(self._graph, split, split, self._context.task, self._device)

    def graph_of(self, schedule: Schedule, strength: int) -> Graph:
        return merged(self._graph, self._axes, schedule.counts(strength))

    def best_at(self, share: float) -> tuple[Schedule, int]:
        """The schedule that errs least, with the lowest strength that reaches the share."""
        if share < self._least:
            raise StageError(
                f"merge-tokens cannot reach {share:g} of the multiply-accumulates: with the fewest "
                f"tokens, the graph has {self._least:.3g}. Raise macs."
            )
        plans = [
            (each, self._weakest(each, share))
            for each in self._schedules
            if self._share(each, STRENGTHS[-1]) <= share
        ]
        if (judge := self._judge) is None:
            self._context.warn("without samples, no schedules are compared. Add `data`.")
            return plans[len(plans) // 2]
        errors = {
            plan: judge.error(self.graph_of(*plan), samples=CHOOSING_SAMPLES).distance
            for plan in self._context.track(plans, "trying schedules", len(plans))
        }
        return min(errors, key=errors.__getitem__)

    def _weakest(self, schedule: Schedule, share: float) -> int:
        return STRENGTHS[
            bisect.bisect(STRENGTHS, False, key=lambda n: self._share(schedule, n) <= share)
        ]

    def within_budget(self) -> tuple[Schedule, int]:
        """The greatest strength that meets the budget, which may be 0."""
        if self._judge is None:
            raise InputError("a budget needs samples. Add `data`, or give macs.")
        budget = Budget(self._options, self._judge, self._context.warn)
        schedule, _ = self.best_at(max(CHOOSING_SHARE, self._least))
        # Counts are rounded, so neighbouring strengths can be one.
        distinct = {tuple(schedule.counts(n).items()): n for n in (0, *STRENGTHS)}
        # Merging a few tokens costs more products than it saves.
        strengths = [
            n for counts, n in distinct.items() if not counts or self._share(schedule, n) < 1
        ]
        measured = functools.cache(lambda n: budget.measure(self.graph_of(schedule, n)))
        end = bisect.bisect(strengths, False, 1, key=lambda n: not budget.is_met(measured(n), 1))
        self._context.facts |= budget.facts(measured(strengths[end - 1]))
        return schedule, strengths[end - 1]
