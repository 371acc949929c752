"""One pruning: whole blocks first, then channels in rounds."""

import dataclasses
import logging
import math
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Context,
    Graph,
    InputError,
    Node,
    Split,
    StageError,
    count_macs,
    suggest,
    torch_device,
)
from modelpress_plugins.compression.prune import PruneOptions
from modelpress_plugins.compression.prune.blocks import ResidualBlock, find_blocks, without_blocks
from modelpress_plugins.compression.prune.channels import Channels
from modelpress_plugins.compression.prune.goals import Goal, LatencyGoal, MacGoal
from modelpress_plugins.compression.prune.importance import (
    Reference,
    importance_by_samples,
    importance_by_weights,
)
from modelpress_plugins.compression.prune.refit import refit
from modelpress_plugins.compression.prune.selection import select

log = logging.getLogger(__name__)

SHARE_PER_ROUND = 0.75
"""Importance holds only for small changes, so it is estimated anew at this share of the MACs."""

MOST_BYTES = 2 * 2**30
"""A refit holds a few activations of every sample, and uses no more samples than fit in this."""

HELD_OUT_SHARE, MOST_HELD_OUT = 5, 32


class Job:
    def __init__(self, graph: Graph, options: PruneOptions, context: Context) -> None:
        self.graph, self.options, self.context = graph, options, context
        for pattern in options.exclude:
            if not _matching(graph.walk(), [pattern]):
                hint = suggest(pattern, dict.fromkeys(node.layer for node in graph.walk()))
                raise InputError(f"prune's exclude has '{pattern}', which matches no layer. {hint}")
        self.device = torch_device(options.device)
        self._blocks = [b for b in find_blocks(graph) if not _matching(b.branch, options.exclude)]
        split, self.tuning = context.splits.get("calibration"), context.splits.get("tuning")
        if options.bounds and self.tuning is None and split is not None and len(split) > 1:
            halves = (dataclasses.replace(split, indices=split.indices[n::2]) for n in (0, 1))
            split, self.tuning = halves
        batches = self._calibration(split)
        held_out = min(len(batches) // HELD_OUT_SHARE, MOST_HELD_OUT)
        self.fitting = batches[held_out:]
        judging = batches[:held_out] or batches
        self.reference = Reference(graph, judging, self.device) if batches else None

    def goal(self) -> Goal | None:
        if self.options.macs:
            return MacGoal(self.graph, self.options.macs)
        if self.options.latency_ms or self.options.speedup:
            # Sentences differ in length, and the captured sizes are what `benchmark` times.
            real = self.fitting and len(self.graph.dims) <= 1
            return LatencyGoal(self.graph, self.options, self.fitting[0].inputs if real else None)
        return None

    def blocks_to_remove(self, goal: Goal | None) -> list[ResidualBlock]:
        asked, left = self.options.blocks, self._blocks
        removed = [] if isinstance(asked, int) else _named_blocks(left, asked)
        if isinstance(asked, int) and asked > len(left):
            raise InputError(
                f"prune's blocks is {asked}, and {len(left)} residual blocks can be removed. "
                "Lower it."
            )

        def more_must_go() -> bool:
            if isinstance(asked, int) and len(removed) < asked:
                return True
            if goal is None or self.options.channels:
                return False
            return goal.macs_to_try(without_blocks(self.graph, removed)) is not None

        while more_must_go():
            if (block := self.least_useful(removed)) is None:
                raise _unreachable(goal, "without any residual block", "Set channels to true")
            removed.append(block)
        return removed

    def least_useful(self, removed: Sequence[ResidualBlock]) -> ResidualBlock | None:
        """Of the other blocks, the one whose loss errs least for the MACs that it saves."""
        current = count_macs(without_blocks(self.graph, removed))
        trials = {block: without_blocks(self.graph, [*removed, block]) for block in self._blocks}
        saved = {block: current - count_macs(trial) for block, trial in trials.items()}
        if not (useful := [block for block in self._blocks if saved[block] > 0]):
            return None
        if self.reference is None:
            raise InputError(
                "prune needs calibration samples to choose blocks. Add `data`, or list the "
                f"blocks by name: {', '.join(block.name for block in useful)}."
            )
        importance = {
            block: self.reference.error(trials[block]) / saved[block]
            for block in self.context.track(useful, "trying blocks", len(useful))
        }
        return min(useful, key=importance.__getitem__)

    def channels_of(self, graph: Graph) -> Channels:
        excluded = _matching(graph.nodes, self.options.exclude)
        return Channels(graph, excluded, self.options.multiple, self.options.min_share)

    def importance(self, channels: Channels, kept: Array, pruned: Graph) -> Array:
        if not self.fitting:
            return importance_by_weights(channels)
        batches = self.context.track(self.fitting, "weighing channels", len(self.fitting))
        refits = self.options.refit
        return importance_by_samples(channels, kept, pruned, batches, refits, self.device)

    def narrowed(self, graph: Graph, goal: Goal | None) -> Graph:
        """The graph with as few channels as the goal needs, refitted."""
        options, channels = self.options, self.channels_of(graph)
        kept, fewest = channels.all(), channels.fewest()
        aim = goal.macs_to_try(graph) if goal and options.channels else None
        limit = "with every layer that can lose channels at its narrowest"
        way_out = "Lower `multiple` or `min_share`, exclude less, remove `blocks`"
        if goal and aim is not None and goal.macs_to_try(channels.without(fewest)) is not None:
            raise _unreachable(goal, limit, way_out)
        pruned = graph if graph is self.graph else self.refitted(channels, kept)
        while goal and aim is not None:
            if kept.sum() == fewest.sum():
                raise _unreachable(goal, limit, way_out)
            importance = self.importance(channels, kept, pruned)
            # A count per sample is rounded down, so the estimate can be slightly above it.
            now = channels.macs(kept)
            most_macs = min(max(aim, SHARE_PER_ROUND * now), now - 1e-3)
            kept = select(channels, kept, importance, most_macs)
            pruned = self.refitted(channels, kept)
            aim = goal.macs_to_try(pruned)
        return pruned

    def refitted(self, channels: Channels, kept: Array) -> Graph:
        plain = channels.without(kept)
        if not self.options.refit or self.reference is None:
            return plain
        indices = {
            name: (track.axis, np.flatnonzero(kept[channels.unit_of[track.channels]]))
            for name, track in channels.trace.tracks.items()
        }
        fitted = plain.copy()
        nodes = self.context.track(fitted.nodes, "refitting", len(fitted.nodes))
        refit(fitted, self.graph, indices, self.fitting, nodes, self.device)
        errors = self.reference.error(plain), self.reference.error(fitted)
        log.debug("%d MACs: held-out error %.3g, refitted %.3g", channels.macs(kept), *errors)
        return fitted if errors[1] < errors[0] else plain

    def _calibration(self, split: Split | None) -> list[Batch]:
        if split is None:
            return []
        shapes = [value.shape for node in self.graph.nodes for value in node.outputs]
        largest = 4 * max(map(math.prod, map(self.graph.captured_shape, shapes)), default=1)
        count = max(2 * HELD_OUT_SHARE, MOST_BYTES // (4 * largest + 1)) * (split.fixed_batch or 1)
        batches = list(dataclasses.replace(split, indices=split.indices[:count]).batches(1))
        if any(np.isnan(array).any() for batch in batches for array in batch.inputs):
            raise InputError(
                "a calibration sample holds NaN. Check the samples and their preprocessing."
            )
        return batches


def _matching(nodes: Iterable[Node], patterns: Collection[str]) -> list[Node]:
    return [
        node
        for node in nodes
        if node.op in patterns
        or any(fnmatchcase(call.path, pattern) for call in node.scope for pattern in patterns)
    ]


def _named_blocks(blocks: Sequence[ResidualBlock], patterns: Sequence[str]) -> list[ResidualBlock]:
    named: dict[ResidualBlock, None] = {}
    for pattern in patterns:
        found = [b for b in blocks if fnmatchcase(f"{b.name}.", f"{pattern}.*")]
        if not found:
            names = ", ".join(block.name for block in blocks) or "none"
            raise InputError(
                f"prune's blocks has '{pattern}', which is no residual block that can be "
                f"removed. Those are: {names}."
            )
        named |= dict.fromkeys(found)
    return list(named)


def _unreachable(goal: Goal | None, limit: str, way_out: str) -> StageError:
    if goal is None:
        return StageError("prune's blocks is more than can be removed, as they nest. Lower it.")
    return StageError(
        f"prune cannot reach {goal.wanted}: {limit}, the graph has {goal.reached}.\n"
        f"{way_out}, or ease the goal."
    )
