"""How much each linear layer's rounding moves the model's outputs, from gradients.

A random vector whose covariance is the outputs' Fisher information is sent back through the graph.
If it reaches a layer's result for token t as gₜ, an error E in the weight adds about
½ Σₜ (gₜᵀ E xₜ)² to the KL. With independent errors of variance step² / 12, that is a sum over rows
and columns, from which compensated rounding takes what other columns can cancel.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from modelpress.api import Array, Context, Executor, Graph, GridSpec, Node, Split, Value, run_node
from modelpress_plugins.compression.quantize.low_bit.grids import row_parts, spanning_steps
from modelpress_plugins.compression.quantize.low_bit.inputs import (
    OCTAVES,
    WeightedInputs,
    as_sequences,
    input_of,
    octaves_of,
)

LAYERS_PER_SEGMENT = 10
"""The backward pass runs the graph again in segments, and holds the activations of one."""

Tensors = dict[Value, torch.Tensor]


@dataclass(frozen=True)
class Sensitivity:
    rows: torch.Tensor
    """Each output's share of the squared gradients."""
    columns: torch.Tensor
    """The loss from a squared error of 1 in each input's weights, if they are rounded alone."""
    uncancelled: torch.Tensor
    """The share of that which compensated rounding leaves."""
    by_octave: torch.Tensor
    """How much a token at such a position matters. Attention can rest on the first so heavily that
    it outweighs all the others."""
    lookups: float
    """For a layer that is tied to a table: the loss through the table, over that through it."""

    def loss(self, weight: Array, spec: GridSpec, compensated: bool) -> float:
        columns = self.columns * self.uncancelled if compensated else self.columns
        steps = torch.cat([spanning_steps(rows, spec)[..., 0] for rows in row_parts(weight)])
        by_group = columns.reshape(steps.shape[1], -1).sum(1)
        return float(self.rows.double() @ steps.double().square() @ by_group.double()) / 12


def sensitivities(
    graph: Graph, weights: Collection[Value], split: Split, context: Context
) -> dict[Value, Sensitivity]:
    layers = {node for weight in weights for node in weight.users}
    starts, saved = _checkpoints(graph, layers, split, context)
    moved = _downstream(graph, layers)
    # A table is read first and tied to the last layer, whose inputs wait for it.
    first_reader = {node["weight"]: node for node in graph.nodes[::-1] if node in layers}
    gradients: list[Tensors] = [{} for _ in saved]
    sums: dict[Value, _Sums] = {}
    found, random = {}, torch.Generator().manual_seed(0)
    segments = list(itertools.pairwise([*starts, len(graph.nodes)]))[::-1]
    for start, end in context.track(segments, "weighing layers", len(segments)):
        nodes = graph.nodes[start:end]
        own = [node for node in nodes if node in layers]
        for number, checkpoints in enumerate(saved):
            tensors = checkpoints.pop()
            leaves = [v for v in tensors if v in moved and v.dtype.startswith("float")]
            with torch.enable_grad():
                _run(nodes, tensors, leaves, own)
            if end == len(graph.nodes):
                gradients[number] = _probes(graph, tensors, context, random)
            wanted = [*leaves, *(node.output for node in own)]
            reached = _backward(tensors, gradients[number], wanted)
            gradients[number] = {value: reached[value] for value in leaves}
            for node in own:
                if node["weight"] not in sums:
                    sums[node["weight"]] = _Sums(node["weight"])
                sums[node["weight"]].add(node, tensors, reached.pop(node.output))
        for weight in [weight for weight in sums if first_reader[weight] in own]:
            found[weight] = sums.pop(weight).result()
    return found


def _checkpoints(
    graph: Graph, layers: Collection[Node], split: Split, context: Context
) -> tuple[list[int], list[list[Tensors]]]:
    """Where the segments start, which is where least is live, and each sample's tensors there."""
    executor, saved = Executor(graph), []
    places = [i for i, node in enumerate(graph.nodes) if node in layers]
    windows = list(itertools.pairwise(places[LAYERS_PER_SEGMENT // 2 :: LAYERS_PER_SEGMENT]))
    starts: list[int] = []
    with torch.no_grad():
        for batch in context.track(split.batches(1), "tracing samples", split.batch_count(1)):
            if not starts:
                sizes = [live_bytes(live) for live in executor.steps(batch.inputs)]
                starts = [0, *(min(range(*ends), key=sizes.__getitem__) for ends in windows)]
            steps = zip(range(starts[-1] + 1), executor.steps(batch.inputs), strict=False)
            saved.append([dict(live) for index, live in steps if index in starts])
    return starts, saved


def live_bytes(live: Tensors) -> int:
    return sum(tensor.nbytes for tensor in live.values() if isinstance(tensor, torch.Tensor))


def _downstream(graph: Graph, layers: Collection[Node]) -> set[Value]:
    moved = {node.output for node in layers}
    for node in graph.nodes:
        if not moved.isdisjoint(node.reads):
            moved.update(node.outputs)
    return {value for value in moved if not value.type.sequence}


def _run(
    nodes: Sequence[Node], tensors: Tensors, leaves: Sequence[Value], layers: Collection[Node]
) -> None:
    tensors.update({value: tensors[value].detach().requires_grad_() for value in leaves})
    for node in nodes:
        tensors.update(zip(node.outputs, run_node(node, tensors), strict=True))
        if node in layers:
            tensors[node.output].requires_grad_()


def _backward(tensors: Tensors, given: Tensors, wanted: Sequence[Value]) -> Tensors:
    """Zeros where no gradient arrives, or only NaN, as from attention to nothing."""
    ends = [value for value in given if tensors[value].requires_grad]
    if not ends or not wanted:
        return {value: torch.zeros_like(tensors[value]) for value in wanted}
    found = torch.autograd.grad(
        [tensors[value] for value in ends],
        [tensors[value] for value in wanted],
        [given[value] for value in ends],
        materialize_grads=True,
    )
    return {
        value: gradient if gradient.sum().isfinite() else gradient.nan_to_num(0.0, 0.0, 0.0)
        for value, gradient in zip(wanted, found, strict=True)
    }


def _probes(graph: Graph, tensors: Tensors, context: Context, random: torch.Generator) -> Tensors:
    """For the next token's scores, the loss is KL. For others, the relative squared error."""

    def signs(like: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(like).bernoulli_(0.5, generator=random).mul_(2).sub_(1)

    if context.task.decoding is None:
        outputs = [v for v in graph.outputs if v in tensors and v.dtype.startswith("float")]
        sizes = {v: float(tensors[v].detach().nan_to_num(0.0, 0.0, 0.0).norm()) for v in outputs}
        return {value: signs(tensors[value]) / (sizes[value] or 1.0) for value in outputs}
    value = graph.outputs[context.task.output]
    probe = tensors[value].detach().softmax(-1)
    for chances in probe.view(-1, probe.shape[-1]).split(16):
        noise = signs(chances).mul_(chances.sqrt())
        chances.mul_(-noise.sum(1, keepdim=True)).add_(noise)
    return {value: probe}


class _Sums:
    def __init__(self, weight: Value) -> None:
        assert weight.data is not None
        height, width = weight.data.shape
        self._row_squares = torch.from_numpy(np.einsum("ij,ij->i", weight.data, weight.data))
        self._rows, self._columns, self._lookups = torch.zeros(height), torch.zeros(width), 0.0
        self._by_octave, self._tokens = torch.zeros(OCTAVES), torch.zeros(OCTAVES)
        self._inputs = WeightedInputs(width)

    def add(self, node: Node, tensors: Tensors, gradient: torch.Tensor) -> None:
        squares = as_sequences(gradient).square()
        if node.op == "embedding":
            self._lookups += float(squares.sum()) / squares.shape[2] / 2
            return
        inputs = input_of(node, tensors)
        self._rows += squares.sum((0, 1))
        self._columns += squares.sum(2).flatten() @ inputs.flatten(0, 1).square() / 2
        octaves = octaves_of(squares.shape[1])
        by_octave = torch.zeros(OCTAVES).index_add_(0, octaves, squares.sum(0) @ self._row_squares)
        tokens = torch.bincount(octaves, minlength=OCTAVES) * len(squares)
        self._inputs.add(inputs, by_octave / tokens.clamp(min=1))
        self._by_octave += by_octave
        self._tokens += tokens

    def result(self) -> Sensitivity:
        lookups = self._lookups / (float(self._columns.mean()) or 1.0)
        feedbacks = self._inputs.feedbacks(lookups)
        uncancelled = torch.cat([each.pivots[0] / each.variances[0] for each in feedbacks])
        seen = int(self._tokens.count_nonzero())
        # Positions beyond those seen count as the last of them.
        by_octave = (self._by_octave / self._tokens.clamp(min=1))[
            torch.arange(OCTAVES).clamp(max=max(0, seen - 1))
        ]
        rows = self._rows / (float(self._rows.sum()) or 1.0)
        return Sensitivity(rows, self._columns + self._lookups, uncancelled, by_octave, lookups)
