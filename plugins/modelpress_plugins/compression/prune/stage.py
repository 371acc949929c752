"""The `prune` stage: whole blocks first, then channels in rounds, until the goal is met."""

import dataclasses
import logging
import math
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from modelpress.api import Array, Batch, Context, Graph, InputError, Node, StageError, suggest
from modelpress_plugins.compression.prune import PruneOptions
from modelpress_plugins.compression.prune.blocks import ResidualBlock, find_blocks, without_blocks
from modelpress_plugins.compression.prune.channels import Channels
from modelpress_plugins.compression.prune.goals import Goal, LatencyGoal, MacGoal, count_macs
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


def run(graph: Graph, options: PruneOptions, context: Context) -> Graph:
    if graph.scheme is not None:
        raise InputError(
            "prune was given a quantized graph. Put it before quantize, or name a float graph "
            "with `from`."
        )
    job = _Job(graph, options, context)
    goal = job.goal()
    removed = job.blocks_to_remove(goal)
    shallow = without_blocks(graph, removed) if removed else graph
    pruned = job.narrowed(shallow, goal)
    macs = count_macs(graph), count_macs(pruned)
    if macs[0] == macs[1]:
        context.warn("the graph meets the goal as it is, so nothing was pruned.")
        return graph
    pruned.lossy = True
    context.facts |= {
        "macs": f"{macs[0]:,} to {macs[1]:,}",
        "removed_blocks": [block.name for block in removed],
        "channels": _narrowed_layers(graph, pruned),
        **(goal.facts if goal else {}),
    }
    if not job.fitting:
        context.warn(
            "without calibration samples, channels are chosen by their weights alone and "
            "nothing is refitted. Add `data` to lose less accuracy."
        )
    return pruned


class _Job:
    def __init__(self, graph: Graph, options: PruneOptions, context: Context) -> None:
        self.graph, self.options, self.context = graph, options, context
        for pattern in options.exclude:
            if not _matching(graph.walk(), [pattern]):
                hint = suggest(pattern, dict.fromkeys(node.layer for node in graph.walk()))
                raise InputError(f"prune's exclude has '{pattern}', which matches no layer. {hint}")
        batches = self._calibration()
        held_out = min(len(batches) // HELD_OUT_SHARE, MOST_HELD_OUT)
        self.fitting = batches[held_out:]
        self.reference = Reference(graph, batches[:held_out] or batches) if batches else None

    def goal(self) -> Goal | None:
        if self.options.macs:
            return MacGoal(self.graph, self.options.macs)
        if self.options.latency_ms or self.options.speedup:
            # Sentences differ in length, and the captured sizes are what `benchmark` times.
            real = self.fitting and len(self.graph.dims) <= 1
            return LatencyGoal(self.graph, self.options, self.fitting[0].inputs if real else None)
        return None

    def blocks_to_remove(self, goal: Goal | None) -> list[ResidualBlock]:
        asked = self.options.blocks
        left = [b for b in find_blocks(self.graph) if not _matching(b.branch, self.options.exclude)]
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
            current = count_macs(without_blocks(self.graph, removed))
            trials = {block: without_blocks(self.graph, [*removed, block]) for block in left}
            saved = {block: current - count_macs(trial) for block, trial in trials.items()}
            useful = [block for block in left if saved[block] > 0]
            if not useful:
                raise _unreachable(goal, "without any residual block", "Set channels to true")
            if self.reference is None:
                raise InputError(
                    "prune needs calibration samples to choose blocks. Add `data`, or list the "
                    f"blocks by name: {', '.join(block.name for block in useful)}."
                )
            importance = {
                block: self.reference.error(trials[block]) / saved[block]
                for block in self.context.track(useful, "trying blocks", len(useful))
            }
            removed.append(min(useful, key=importance.__getitem__))
        return removed

    def narrowed(self, graph: Graph, goal: Goal | None) -> Graph:
        """The graph with as few channels as the goal needs, refitted."""
        options = self.options
        excluded = _matching(graph.nodes, options.exclude)
        channels = Channels(graph, excluded, options.multiple, options.min_share)
        kept, fewest = channels.all(), channels.fewest()
        aim = goal.macs_to_try(graph) if goal and options.channels else None
        limit = "with every layer that can lose channels at its narrowest"
        way_out = "Lower `multiple` or `min_share`, exclude less, remove `blocks`"
        if goal and aim is not None and goal.macs_to_try(channels.without(fewest)) is not None:
            raise _unreachable(goal, limit, way_out)
        pruned = graph if graph is self.graph else self._refitted(channels, kept)
        while goal and aim is not None:
            if kept.sum() == fewest.sum():
                raise _unreachable(goal, limit, way_out)
            if self.fitting:
                batches = self.context.track(self.fitting, "weighing channels", len(self.fitting))
                importance = importance_by_samples(channels, kept, pruned, batches, options.refit)
            else:
                importance = importance_by_weights(channels)
            # A count per sample is rounded down, so the estimate can be slightly above it.
            now = channels.macs(kept)
            most_macs = min(max(aim, SHARE_PER_ROUND * now), now - 1e-3)
            kept = select(channels, kept, importance, most_macs)
            pruned = self._refitted(channels, kept)
            aim = goal.macs_to_try(pruned)
        return pruned

    def _refitted(self, channels: Channels, kept: Array) -> Graph:
        plain = channels.without(kept)
        if not self.options.refit or self.reference is None:
            return plain
        indices = {
            name: (track.axis, np.flatnonzero(kept[channels.unit_of[track.channels]]))
            for name, track in channels.trace.tracks.items()
        }
        fitted = plain.copy()
        nodes = self.context.track(fitted.nodes, "refitting", len(fitted.nodes))
        refit(fitted, self.graph, indices, self.fitting, nodes)
        errors = self.reference.error(plain), self.reference.error(fitted)
        log.debug("%d MACs: held-out error %.3g, refitted %.3g", channels.macs(kept), *errors)
        return fitted if errors[1] < errors[0] else plain

    def _calibration(self) -> list[Batch]:
        split = self.context.splits.get("calibration")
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


def _narrowed_layers(graph: Graph, pruned: Graph) -> list[str]:
    def widths(of: Graph) -> dict[tuple[str, str], object]:
        axes = {"convolution": 1, "linear": -1}
        nodes = [node for node in of.nodes if node.op in axes]
        return {(n.layer, n.output.name): n.output.shape[axes[n.op]] for n in nodes}

    old = widths(graph)
    return [f"{k[0]} {old[k]} to {new}" for k, new in widths(pruned).items() if new != old[k]]
