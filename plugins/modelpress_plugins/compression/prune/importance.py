"""How much the loss of each unit would change the outputs, in terms that compare across layers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from modelpress.api import Array, Batch, Executor, Graph, Inference, Node
from modelpress_plugins.compression.prune.channel_groups import key
from modelpress_plugins.compression.prune.channels import Channels
from modelpress_plugins.compression.prune.refit import Tensors, can_refit


def importance_by_weights(channels: Channels) -> Array:
    """Without samples: the relative size of the weights that write a unit times that read it."""
    written, read = np.zeros(channels.count), np.zeros(channels.count)
    for node in channels.graph.nodes:
        if key(node) not in channels.trace.made:
            continue
        weight, groups = node["weight"].data, node.args.get("groups", 1)
        by_group = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        energy = np.square(by_group, dtype=np.float64).sum(3)
        outs, ins = energy.sum(2).ravel(), energy.sum(1).ravel()
        if node.args.get("transposed"):
            outs, ins = ins, outs
        if node["bias"] is not None:
            outs = outs + np.square(node["bias"].data, dtype=np.float64)
        made = channels.unit_of[channels.trace.made[key(node)]]
        np.add.at(written, made, _share(outs) * len(outs))
        if track := channels.trace.mixed.get(key(node)):
            np.add.at(read, channels.unit_of[track.channels], _share(ins))
    return written * read


def _share(energy: Array) -> Array:
    return energy / (energy.sum() or 1.0)


def importance_by_samples(
    channels: Channels,
    kept: Array,
    graph: Graph,
    batches: Iterable[Batch],
    refit: bool,
    device: Any = "cpu",
) -> Array:
    """The squared change of the outputs when a unit is taken away, to first order.

    `graph` has only the `kept` units. Each layer reads x + g * (x - m) with a gate g = 0 for
    each unit, so that g = -1 leaves only m: the mean, which a refit restores, or else zero. For
    a random direction r, the mean square of d(r . outputs)/dg is that of d(outputs)/dg, so one
    backward pass per sample serves all units.
    """
    executor, generator = Executor(graph, device), torch.Generator().manual_seed(0)
    gates = torch.zeros(channels.count, device=device, requires_grad=True)
    readers: dict[Node, tuple[int, torch.Tensor]] = {}
    for node in graph.nodes:
        if track := channels.trace.mixed.get(key(node)):
            units = channels.unit_of[track.channels]
            if node["input"].data is None:
                readers[node] = track.axis, torch.from_numpy(units[kept[units]]).long().to(device)
    means: dict[Node, tuple[torch.Tensor, int]] = {}

    def gate(node: Node, live: Tensors) -> Tensors:
        if node not in readers:
            return {}
        x, (axis, units) = live[node["input"]], readers[node]
        shape = [-1 if dim == axis else 1 for dim in range(x.ndim)]
        varying = x.detach()
        if refit and can_refit(node) and x.numel():
            # A running mean is close enough, and saves a pass over the samples.
            total, count = means.get(node, (0, 0))
            rows = varying.movedim(axis, -1).reshape(-1, len(units))
            means[node] = total, count = total + rows.sum(0), count + len(rows)
            varying = varying - (total / count).view(shape)
        return {node["input"]: x + gates[units].view(shape).to(x.dtype) * varying}

    importance = np.zeros(channels.count)
    for batch in batches:
        with torch.enable_grad():
            outputs = executor([torch.tensor(array) for array in batch.inputs], edit=gate)
            projections = [
                (y * torch.randn(y.shape, generator=generator).to(y.device)).sum()
                / (y.detach().norm() or 1.0)
                for y in (y[y.isfinite()] for y in outputs if y.requires_grad)
            ]
            if not projections:  # The outputs are indices, say.
                return importance_by_weights(channels)
            try:
                (slopes,) = torch.autograd.grad(projections, gates)
            except (torch.OutOfMemoryError, torch.AcceleratorError):
                raise
            except RuntimeError:  # An op has no derivative.
                return importance_by_weights(channels)
        importance += slopes.cpu().double().square().nan_to_num(0, 0).numpy()
    return importance if importance.any() else importance_by_weights(channels)


class Reference:
    """A graph's outputs on some samples, for judging changed graphs by."""

    def __init__(self, graph: Graph, batches: Sequence[Batch], device: Any = "cpu") -> None:
        self._batches, self._device, run = batches, device, Inference(graph, device)
        self._outputs = [run(batch.inputs) for batch in batches]

    def error(self, graph: Graph) -> float:
        """Squared error over the outputs' energy, averaged over outputs and batches."""
        run = Inference(graph, self._device)
        errors = [
            _relative_error(got, want)
            for batch, outputs in zip(self._batches, self._outputs, strict=True)
            for got, want in zip(run(batch.inputs), outputs, strict=True)
        ]
        return float(np.nan_to_num(np.mean(errors), nan=np.inf))


def _relative_error(got: Array, want: Array) -> float:
    if got.shape != want.shape:
        return 1.0
    if want.dtype.kind != "f":
        return np.count_nonzero(got != want) / max(want.size, 1)
    got, want = (array[np.isfinite(want)].astype(np.float64) for array in (got, want))
    return float(np.square(got - want).sum() / (np.square(want).sum() or 1.0))
