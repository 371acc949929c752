"""Running statistics of the float graph. Their size does not depend on the number of samples."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from modelpress.api import Array, Batch, Graph, InputError, Node, Value, execute

PATCHES_PER_SAMPLE = 196
"""Neighbouring patches say much the same, and each costs as much as one of a 14 x 14 map."""

WIDEST_COVARIANCE = 8192
"""Beyond this many inputs per output, a covariance takes too much memory for what it gains."""


class Covariance:
    """The sum of x xᵀ over the vectors x that each group of a weight's rows is multiplied with."""

    _ROWS_PER_UPDATE = 512
    _BLOCK = 512

    def __init__(self, weight: Value, groups: int) -> None:
        assert weight.data is not None
        width = weight.data[0].size
        self._lower = torch.zeros(groups, width, width)
        self._pending: list[torch.Tensor] = []
        self._rng = np.random.default_rng(0)

    def add(self, node: Node, activation: Array) -> None:
        if node.op == "linear":
            rows = activation.reshape(-1, activation.shape[-1])
            samples = len(activation) if activation.ndim > 1 else 1
            rows = rows[self._draw(len(rows), samples)]
        else:
            rows = self._patches(node, activation)
        groups, width, _ = self._lower.shape
        self._pending.append(torch.from_numpy(rows).reshape(-1, groups, width))
        if sum(map(len, self._pending)) >= self._ROWS_PER_UPDATE:
            self._update()

    def take(self) -> torch.Tensor:
        """The matrices, (groups, width, width). They can be taken once."""
        self._update()
        lower, self._lower = self._lower.tril_(), torch.empty(0)
        return lower.add_(lower.tril(-1).mT)

    def _update(self) -> None:
        if not self._pending:
            return
        rows = torch.cat(self._pending).transpose(0, 1)
        self._pending = []
        for start in range(0, rows.shape[2], self._BLOCK):
            end = start + self._BLOCK
            self._lower[:, start:end, :end] += rows[:, :, start:end].mT @ rows[:, :, :end]

    def _draw(self, count: int, samples: int) -> Array:
        return self._rng.permutation(count)[: PATCHES_PER_SAMPLE * samples]

    def _patches(self, node: Node, activation: Array) -> Array:
        """Some of the convolution's input windows, as (patch, channel, *kernel)."""
        padded = np.pad(activation, [(0, 0), (0, 0), *((p, p) for p in node["padding"])])
        extent = tuple((np.array(node["weight"].shape[2:]) - 1) * node["dilation"] + 1)
        windows = np.lib.stride_tricks.sliding_window_view(
            padded, extent, axis=tuple(range(2, padded.ndim))
        )
        steps = [slice(None, None, step) for step in [1, 1, *node["stride"], *node["dilation"]]]
        windows = np.moveaxis(windows[tuple(steps)], 1, padded.ndim - 1)
        places = windows.shape[: padded.ndim - 1]
        return windows[np.unravel_index(self._draw(int(np.prod(places)), len(padded)), places)]


def covariances_for(layers: dict[Value, list[Node]]) -> dict[Value, Covariance]:
    """An empty covariance for each weight that can have one."""
    found = {}
    for weight, nodes in layers.items():
        assert weight.data is not None
        groups = {node.args.get("groups", 1) for node in nodes}
        if len(groups) == 1 and weight.data[0].size <= WIDEST_COVARIANCE:
            found[weight] = Covariance(weight, groups.pop())
    return found


def calibrate(
    graph: Graph,
    batches: Iterable[Batch],
    layers: Sequence[Node],
    covariances: dict[Value, Covariance],
) -> None:
    """Widen each float value's range to what these batches give it, and add to the covariances."""
    quantized = set(layers)

    def observe(value: Value, array: Array) -> None:
        if array.dtype.kind != "f" or (value.producer and value.producer.block is not graph):
            return
        readers = [n for n in value.users if n in quantized and n["input"] is value]
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
        if not np.isfinite([low, high]).all():
            if readers:
                raise InputError(
                    f"a calibration sample gives the layer '{readers[0].layer}' NaN or infinity. "
                    "Check the samples and their preprocessing."
                )
            finite = array[np.isfinite(array)]  # An attention mask holds -inf on purpose.
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        known = value.range or (low, high)
        value.range = (min(low, known[0]), max(high, known[1]))
        for node in readers:
            if node["weight"] in covariances:
                covariances[node["weight"]].add(node, array)

    for batch in batches:
        execute(graph, batch.inputs, observe=observe)
