"""What a walk over the graph learns about channels: which are tied, and what each one indexes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Array, Node, Value


class Track(NamedTuple):
    """The axis along which a value holds channels, and the channel at each of its indices."""

    axis: int
    channels: Array


class Cut(NamedTuple):
    """An axis of a node's constant argument that shrinks with these channels."""

    argument: str
    axis: int
    channels: Array


Resize = Callable[[Callable[[Array], int]], dict[str, Any]]
"""A node's new literal arguments, given a function that counts the kept ones among channels."""


class Trace:
    """Channels are numbers. Nodes and values go by name, so a trace fits copies of its graph."""

    def __init__(self) -> None:
        self.count = 0
        self.tracks: dict[str, Track] = {}
        self.ties: list[tuple[Array, Array]] = []
        self.pinned: list[Array] = []
        self.cuts: dict[str, list[Cut]] = {}
        self.resizes: dict[str, Resize] = {}
        self.factors: dict[str, list[Array]] = {}
        """A node's MACs are proportional to the share kept of each of these."""
        self.made: dict[str, Array] = {}
        """The channels that each convolution and linear layer writes."""
        self.mixed: dict[str, Track] = {}
        """The channels that each one sums over, unless it treats them group by group."""

    def new(self, count: int) -> Array:
        self.count += count
        return np.arange(self.count - count, self.count)

    def of(self, value: Value) -> Track | None:
        return self.tracks.get(value.name)

    def give(self, value: Value, axis: int, channels: Array) -> None:
        self.tracks[value.name] = Track(axis, channels)

    def tie(self, first: Array, second: Array) -> None:
        """Make channels stay or go together, index by index, with broadcasting."""
        first, second = np.broadcast_arrays(first, second)
        self.ties.append((first.ravel(), second.ravel()))

    def bundle(self, channels: Array, bundles: int) -> Array:
        """Tie equal runs of neighbours, and return one channel of each run."""
        runs = channels.reshape(bundles, -1)
        self.tie(runs, runs[:, :1])
        return runs[:, 0]

    def pin(self, value: Value) -> None:
        """Keep all of a value's channels."""
        if track := self.of(value):
            self.pinned.append(track.channels)

    def along(self, value: Value, axis: int) -> Array:
        """The value's channels on an axis of known size: pinned ones, if it has none there."""
        track, size = self.of(value), value.shape[axis]
        if track and track.axis == axis:
            return track.channels
        assert isinstance(size, int)
        self.pin(value)
        self.pinned.append(self.new(size))
        return self.pinned[-1]

    def cut(self, node: Node, argument: str, axis: int, channels: Array) -> None:
        if node[argument] is not None:
            self.cuts.setdefault(key(node), []).append(Cut(argument, axis, channels))


def key(node: Node) -> str:
    return node.outputs[0].name
