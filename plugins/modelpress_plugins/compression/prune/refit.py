"""Refitting a pruned graph's layers, first to last, to give what they gave before.

Each layer gets the least-squares correction from the inputs that it has now to the outputs that
it had, so it also makes up for the errors of the layers before it.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from modelpress.api import Array, Batch, Executor, Graph, Node, Value
from modelpress_plugins.compression.prune.channels import set_constant

Tensors = dict[Value, torch.Tensor]

RIDGES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
"""Penalties on the correction, relative to the inputs' variance. Held-out samples pick one."""

WIDEST = 8192
ROWS_PER_INPUT = 16
HELD_OUT_SHARE = 5


def can_refit(node: Node) -> bool:
    if node.op not in ("convolution", "linear") or node["input"].data is not None:
        return False
    weight, bias = node["weight"], node["bias"]
    return (
        node.args.get("groups", 1) == 1
        and not node.args.get("transposed")
        and weight.dtype == "float32"
        and weight.data is not None
        and (bias is None or bias.data is not None)
        and weight.data[0].size <= WIDEST
    )


def _lockstep(graph: Graph, batches: Sequence[Batch], device: Any) -> Iterator[tuple[Tensors, ...]]:
    """Run a node at a time on all batches, as `Executor.steps` does on one."""
    executor = Executor(graph, device)
    runs = [executor.steps([torch.tensor(array) for array in batch.inputs]) for batch in batches]
    return zip(*runs, strict=True)


@torch.no_grad()
def refit(
    pruned: Graph,
    original: Graph,
    kept: Mapping[str, tuple[int, Array]],
    batches: Sequence[Batch],
    nodes: Iterable[Node],
    device: Any = "cpu",
) -> None:
    """`kept` holds, by value name, the axis and indices of the original that are left.

    `nodes` are the pruned graph's, perhaps behind a progress bar.
    """
    aims = {node: _aim(node, pruned.nodes) for node in pruned.nodes if can_refit(node)}
    aims = {node: aim for node, aim in aims.items() if aim[0].users}
    wanted = {aim.name for aim, _ in aims.values()}
    before = zip(original.nodes, islice(_lockstep(original, batches, device), 1, None), strict=True)
    targets: dict[str, list[torch.Tensor]] = {}
    for node, now in zip(nodes, _lockstep(pruned, batches, device), strict=False):
        if node in aims:
            aim, shortcut = aims[node]
            while aim.name not in targets:
                step, after = next(before)
                for value in step.outputs:
                    if value.name in wanted:
                        targets[value.name] = [live[value] for live in after]
            goals = targets.pop(aim.name)
            if aim.name in kept:
                axis, indices = kept[aim.name]
                left = torch.from_numpy(indices).to(device)
                goals = [goal.index_select(axis, left) for goal in goals]
            pairs = list(zip(now, goals, strict=True))
            if all(shortcut is None or live[shortcut].shape == goal.shape for live, goal in pairs):
                _fit(node, pairs, shortcut)


def _aim(node: Node, order: Sequence[Node]) -> tuple[Value, Value | None]:
    """What a layer should restore. The last one before a sum answers for its shortcut too."""
    add = node.output.sole_user
    if add is not None and add.op == "add" and add.block is node.block:
        other = add["other"] if add["input"] is node.output else add["input"]
        ready = other.producer is None or order.index(other.producer) < order.index(node)
        if ready and other.data is None and other.type == node.output.type:
            return add.output, other
    return node.output, None


def _fit(
    node: Node, pairs: Collection[tuple[Tensors, torch.Tensor]], shortcut: Value | None
) -> None:
    weight = torch.tensor(node["weight"].data)
    matrix = weight.flatten(1)
    bias = torch.zeros(len(weight)) if node["bias"] is None else torch.tensor(node["bias"].data)
    rng = np.random.default_rng(0)
    most = math.ceil(max(ROWS_PER_INPUT * min(matrix.shape[1], 1024), 8192) / len(pairs))
    xs, ys = [], []
    for live, goal in pairs:
        x = _windows(node, live[node["input"]])
        y = goal if shortcut is None else goal - live[shortcut]
        y = y.movedim(1, -1) if node.op == "convolution" else torch.atleast_2d(y)
        if x.shape[: y.ndim - 1] != y.shape[:-1]:  # Its size depends on the data.
            return
        drawn = rng.permutation(math.prod(y.shape[:-1]))[:most]
        places = tuple(map(torch.from_numpy, np.unravel_index(drawn, y.shape[:-1])))
        xs.append(x[places].flatten(1))
        ys.append(y[places])
    x, y = torch.cat(xs), torch.cat(ys)
    matrix, bias = matrix.to(x.device), bias.to(x.device)
    missing = y - functional.linear(x, matrix, bias)
    if missing.square().sum() <= 1e-10 * y.square().sum():
        return
    held_out = sum(map(len, xs[: max(1, len(xs) // HELD_OUT_SHARE)]))
    if correction := _ridge(x, missing, held_out):
        set_constant(node, "weight", (matrix + correction[0].T).view(weight.shape).cpu().numpy())
        set_constant(node, "bias", (bias + correction[1]).cpu().numpy())


def _windows(node: Node, x: torch.Tensor) -> torch.Tensor:
    """A view of what each output position reads: (batch, *position, channel, *kernel)."""
    if node.op == "linear":
        return torch.atleast_2d(x)
    x = functional.pad(x, [size for size in reversed(node["padding"]) for _ in range(2)])
    axes = zip(node["weight"].shape[2:], node["stride"], node["dilation"], strict=True)
    for axis, (kernel, stride, dilation) in enumerate(axes, start=2):
        x = x.unfold(axis, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    return x.movedim(1, 1 + len(node["stride"]))


def _ridge(
    x: torch.Tensor, y: torch.Tensor, held_out: int
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Slopes and intercept, unless no fit to the later rows helps on the first `held_out`."""
    if held_out >= len(x):
        return None
    x_mean, y_mean = x[held_out:].mean(0), y[held_out:].mean(0)
    least, best = y[:held_out].square().sum(), None
    x, y = x.sub_(x_mean), y - y_mean
    gram, moments = x[held_out:].T @ x[held_out:], x[held_out:].T @ y[held_out:]
    level = float(gram.diagonal().mean()) or 1.0

    def solve(ridge: float) -> torch.Tensor:
        damped = gram.clone()
        damped.diagonal().add_(ridge * level)
        factor, failed = torch.linalg.cholesky_ex(damped)
        return moments * math.nan if failed else torch.cholesky_solve(moments, factor)

    for ridge in reversed(RIDGES):
        error = (y[:held_out] - x[:held_out] @ solve(ridge)).square().sum()
        if error < least:
            least, best = error, ridge
        elif best is not None:
            break
    if best is None:
        return None
    gram += x[:held_out].T @ x[:held_out]
    moments += x[:held_out].T @ y[:held_out]
    slopes = solve(best)
    intercept = y_mean + y.mean(0) - (x_mean + x.mean(0)) @ slopes
    return (slopes, intercept) if slopes.isfinite().all() else None
