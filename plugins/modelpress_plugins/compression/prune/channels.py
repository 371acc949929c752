"""A graph's removable channels, and the graph without some of them.

A *unit* is a set of channels that can only go together: one index of every layer on a residual
stream, say, or an attention head. A *group* is the units that appear in the same places, and so
cost the same.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from modelpress.api import Array, Graph, Node, TensorType, Value, macs_by_node
from modelpress_plugins.compression.prune.channel_groups import key
from modelpress_plugins.compression.prune.channel_rules import trace_channels


@dataclass(frozen=True)
class Group:
    units: Array
    step: int
    """Unless it is whole, it keeps a multiple of this many units."""
    fewest: int


class Channels:
    """A choice of channels, `kept`, is a boolean per unit."""

    def __init__(
        self, graph: Graph, excluded: Collection[Node] = (), multiple: int = 1, share: float = 0
    ) -> None:
        self.graph, self.trace = graph, trace_channels(graph)
        for node in excluded:
            for value in node.outputs:
                self.trace.pin(value)
        sides = np.concatenate([np.zeros((2, 0), np.int64), *self.trace.ties], axis=1)
        links = coo_array((np.ones(sides.shape[1]), tuple(sides)), shape=(self.trace.count,) * 2)
        self.count, self.unit_of = connected_components(links, directed=False)
        self.groups = self._groups(multiple, share)
        self._macs = [
            (macs, [self.unit_of[factor] for factor in self.trace.factors.get(key(node), [])])
            for node, macs in macs_by_node(graph).items()
        ]

    def all(self) -> Array:
        return np.ones(self.count, bool)

    def fewest(self) -> Array:
        kept = self.all()
        for group in self.groups:
            kept[group.units[group.fewest :]] = False
        return kept

    def macs(self, kept: Array) -> float:
        return sum(
            macs * math.prod(np.count_nonzero(kept[units]) / len(units) for units in factors)
            for macs, factors in self._macs
        )

    def without(self, kept: Array) -> Graph:
        """A copy of the graph with only the kept units. Values keep their names."""
        graph, stays = self.graph.copy(), kept[self.unit_of]

        def count(channels: Array) -> int:
            return int(np.count_nonzero(stays[channels]))

        for node in graph.nodes:
            cut: dict[str, Array] = {}
            for argument, axis, channels in self.trace.cuts.get(key(node), []):
                if not stays[channels].all():
                    data = cut.get(argument, node[argument].data)
                    cut[argument] = data.compress(stays[channels], axis)
            for argument, data in cut.items():
                set_constant(node, argument, data)
            if resize := self.trace.resizes.get(key(node)):
                for argument, new in resize(count).items():
                    if isinstance(new, dict):
                        new = [new.get(index, old) for index, old in enumerate(node[argument])]
                    node.update(**{argument: new})
            for value in node.outputs:
                if track := self.trace.of(value):
                    shape = list(value.shape)
                    shape[track.axis] = count(track.channels)
                    value.type = TensorType(value.dtype, tuple(shape))
        return graph

    def _groups(self, multiple: int, share: float) -> list[Group]:
        places: list[list[tuple[str, int]]] = [[] for _ in range(self.count)]
        for name, track in self.trace.tracks.items():
            units, counts = np.unique(self.unit_of[track.channels], return_counts=True)
            for unit, count in zip(units.tolist(), counts.tolist(), strict=True):
                places[unit].append((name, count))
        pinned = {unit for channels in self.trace.pinned for unit in self.unit_of[channels]}
        alike = defaultdict(list)
        for unit, where in enumerate(places):
            if unit not in pinned:
                alike[tuple(where)].append(unit)
        groups = []
        for shared, members in alike.items():
            width = math.gcd(*(count for name, count in shared if name in self.trace.made))
            step = multiple // math.gcd(multiple, width)
            fewest = step * max(1, math.ceil(share * len(members) / step))
            if fewest < len(members):
                groups.append(Group(np.array(members), step, fewest))
        return groups


def set_constant(node: Node, argument: str, data: Array) -> None:
    """Give one argument new data, and leave alone the others that read the same constant."""
    old: Value | None = node[argument]
    if old is not None and len(old.users) == 1:
        old.data, old.type = np.ascontiguousarray(data), TensorType.of(data)
        return
    assert node.block is not None
    name = f"{node.layer}.{argument}" if old is None else old.name
    parameter = None if old is None else old.parameter
    node.update(**{argument: node.block.graph.constant(data, name, parameter)})
