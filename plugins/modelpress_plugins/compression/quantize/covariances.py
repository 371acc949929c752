"""The covariance of each layer's inputs, summed as the samples stream past."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.api import Array, Node, Value
from modelpress_plugins.compression.quantize.layers import has_kernel
from modelpress_plugins.compression.quantize.linear_algebra import add_gram, mirror

PATCHES_PER_SAMPLE = 196
"""Neighbouring patches say much the same, and each costs as much as one of a 14 x 14 map."""

WIDEST_COVARIANCE = 8192
"""Beyond this many inputs per output, a covariance takes too much memory for what it gains."""


class Covariance:
    """The sum of x xᵀ over the vectors x that each group of a weight's rows is multiplied with."""

    _ROWS_PER_UPDATE = 1024

    def __init__(
        self, width: int, groups: int = 1, device: Any = "cpu", exact: bool = True
    ) -> None:
        """Unless it must be `exact`, it may be summed in int8, in a third of the time."""
        self._exact = exact
        # NumPy asks for huge pages, which are several times as quick to touch first.
        self._lower = torch.from_numpy(np.zeros((groups, width, width), np.float32)).to(device)
        self._pending: list[torch.Tensor] = []
        self._rng = np.random.default_rng(0)

    def add(self, node: Node, activation: Array) -> None:
        if node.op == "linear":
            rows = activation.reshape(-1, activation.shape[-1])
            samples = len(activation) if activation.ndim > 1 else 1
            rows = rows[self._draw(len(rows), samples)]
        else:
            rows = self._patches(node, activation)
        self.add_rows(torch.from_numpy(rows))

    def add_rows(self, rows: torch.Tensor) -> None:
        groups, width, _ = self._lower.shape
        self._pending.append(rows.reshape(-1, groups, width))
        if sum(map(len, self._pending)) >= self._ROWS_PER_UPDATE:
            self._update()

    def take(self, divisors: Array | None = None) -> torch.Tensor:
        """The matrices, (groups, width, width). They can be taken once.

        With `divisors`, they are those of the inputs with each channel divided by its own.
        """
        self._update()
        matrices, self._lower = mirror(self._lower).cpu(), torch.empty(0)
        if divisors is not None:
            groups, width, _ = matrices.shape
            gains = torch.from_numpy(1 / divisors.repeat(groups * width // len(divisors)))
            matrices.mul_(gains.reshape(groups, 1, width)).mul_(gains.reshape(groups, width, 1))
        return matrices

    def _update(self) -> None:
        if not self._pending:
            return
        rows, self._pending = torch.cat(self._pending).to(self._lower.device), []
        add_gram(self._lower, rows.transpose(0, 1), self._exact)

    def _draw(self, count: int, samples: int) -> Array:
        return self._rng.permutation(count)[: PATCHES_PER_SAMPLE * samples]

    def _patches(self, node: Node, activation: Array) -> Array:
        """Some of the convolution's input windows, as (patch, channel, *kernel)."""
        padded, amounts = activation, [p for p in reversed(node["padding"]) for _ in range(2)]
        if any(amounts):  # Unlike NumPy's, torch's padding keeps a channels-last layout.
            padded = functional.pad(torch.from_numpy(activation), amounts).numpy()
        extent = tuple((np.array(node["weight"].shape[2:]) - 1) * node["dilation"] + 1)
        windows = np.lib.stride_tricks.sliding_window_view(
            padded, extent, axis=tuple(range(2, padded.ndim))
        )
        steps = [slice(None, None, step) for step in [1, 1, *node["stride"], *node["dilation"]]]
        windows = np.moveaxis(windows[tuple(steps)], 1, padded.ndim - 1)
        places = windows.shape[: padded.ndim - 1]
        return windows[np.unravel_index(self._draw(int(np.prod(places)), len(padded)), places)]


def covariances_for(weights: Iterable[Value], device: Any = "cpu") -> dict[Value, Covariance]:
    """An empty covariance for each weight that can have one."""
    found = {}
    for weight in weights:
        assert weight.data is not None
        groups = {node.args.get("groups", 1) for node in weight.users}
        is_narrow = weight.data[0].size <= WIDEST_COVARIANCE
        if len(groups) == 1 and is_narrow and all(map(has_kernel, weight.users)):
            found[weight] = Covariance(weight.data[0].size, groups.pop(), device, exact=False)
    return found


def add_input(covariances: Mapping[Value, Covariance], value: Value, array: Array) -> None:
    """Add an activation to the covariance of each weight that it is multiplied with."""
    for node in value.users:
        if node.args.get("input") is value and node.args.get("weight") in covariances:
            covariances[node["weight"]].add(node, array)
