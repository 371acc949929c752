"""Dividing an output into the parts that have scales of their own, such as boxes and scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modelpress.ir.graph import Graph, Value
from modelpress.ir.types import Array
from modelpress.ops.executor import execute, run_node
from modelpress.ops.origins import origins
from modelpress.ops.registry import ops_tagged

GAP = 4
"""Channels belong together unless their spreads are this many times apart, with none between."""

BAND = 16
"""Even without a gap, the channels of a product's part are at most this many times apart."""

FEWEST = 1 / 32
"""After an activation or a normalization, a smaller share of the channels is taken for dead."""

FEWEST_NUMBERS = 8
"""With fewer, a channel may be quiet by chance."""

CONSTANT = 1e-4
"""What varies by less than this share of its size is constant but for float32's rounding."""


@dataclass(frozen=True)
class Part:
    where: str
    """Such as `[4:84] of axis 1`; empty for the whole output."""
    elements: Array
    """A mask over one row."""


def producers(
    graph: Graph, output: Value, inputs: Sequence[Array]
) -> tuple[list[str], Array | None]:
    """The op of each kind of node behind an output and, if several, each element's kind."""
    import torch  # Only here, so that `modelpress.api` loads without it.

    sources = origins(output)
    made_by = {value: _kind_of_producer(value) for value in sources}
    kinds = sorted(set(made_by.values()))
    ops = [op for op, _ in kinds]
    if len(ops) == 1 or not output.dtype.startswith("float"):
        return ops, None
    codes = {value: float(kinds.index(kind)) for value, kind in made_by.items()}
    tensors = {v: torch.full(v.data.shape, codes[v]) for v in sources if v.data is not None}

    def keep(value: Value, array: Array) -> None:
        if not array.ndim and array.dtype.kind == "i":  # A size that a rearrangement may read.
            tensors[value] = torch.tensor(array)
        elif value in codes:
            tensors[value] = torch.full(array.shape, codes[value])

    def rearranged(value: Value) -> None:
        if value not in tensors and value.data is None and (node := value.producer):
            for read in node.inputs:
                rearranged(read)
            tensors.update(zip(node.outputs, run_node(node, tensors), strict=True))

    execute(graph, inputs, observe=keep)
    rearranged(output)
    return ops, tensors[output].numpy()


def _kind_of_producer(value: Value) -> tuple[str, tuple[int, ...]]:
    """Its op, and the widths of the layers behind that, in which a detector's levels are alike."""
    if value.producer is None:
        return "", ()
    layers = [each.producer for each in origins(value, {"sigmoid"}) if each.producer]
    widths = {node["weight"].shape[0] for node in layers if node.op in ops_tagged("weighted")}
    return value.producer.op, tuple(sorted(width for width in widths if isinstance(width, int)))


def find_parts(
    rows: Array, axes: Sequence[int], ops: Sequence[str], codes: Array | None
) -> list[Part]:
    """Divide by the op that made each element, and then where channels' spreads are far apart.

    `axes` are the output's own numbers for those of one row, and `codes` index `ops` for one row.
    """
    parts = []
    variance = rows.var(0, dtype=np.float64)
    for code, op in enumerate(ops[:1] if codes is None else ops):
        elements = np.full(variance.shape, True) if codes is None else codes == code
        if not elements.any():
            continue
        split = [elements & chosen for chosen in _by_scale(rows, variance, elements, op)]
        parts += [Part(_where(mask, axes), mask) for mask in split or [elements]]
    return parts


def _by_scale(rows: Array, variance: Array, elements: Array, op: str) -> Iterator[Array]:
    statistics = [variance, np.square(rows.mean(0, dtype=np.float64))]
    statistics += [(rows == 0).mean(0), ((rows < 0) | (rows > 1)).mean(0)]
    for axis in range(variance.ndim):
        others = tuple(other for other in range(variance.ndim) if other != axis)
        counts = elements.sum(others)
        varied, size, zeros, beyond = (
            np.sum(array, others, where=elements) / counts.clip(1) for array in statistics
        )
        spread, live = (
            np.sqrt(varied),
            (varied > CONSTANT**2 * size) & (counts * len(rows) >= FEWEST_NUMBERS),
        )
        is_product = op in ops_tagged("product")
        if not is_product:
            # After an activation a quiet channel is one that is off, on the scale of the others.
            live &= zeros < 0.5
            spread[beyond == 0] = spread.max(initial=0, where=beyond == 0)
        order = np.flatnonzero(live)[np.argsort(-spread[live], kind="stable")]
        falling = spread[order]
        ends = falling[:-1] > GAP * falling[1:]
        if is_product:
            ends |= np.diff(np.log(falling[:1] / falling) // np.log(BAND)) > 0
        fewest = 1 if is_product else FEWEST * (counts > 0).sum()
        quiet = [g for g in np.split(order, np.flatnonzero(ends) + 1)[1:] if len(g) >= fewest]
        groups = [np.isin(np.arange(len(counts)), group) for group in quiet]
        for group in [~np.any(groups, axis=0), *groups] if groups else ():
            yield np.expand_dims(group, others)


def _where(elements: Array, axes: Sequence[int]) -> str:
    places = []
    for position, axis in enumerate(axes):
        used = elements.any(tuple(other for other in range(elements.ndim) if other != position))
        if not used.all():
            edges = np.flatnonzero(np.diff(used, prepend=False, append=False)).reshape(-1, 2)
            runs = [f"{start}:{end}" if end > start + 1 else f"{start}" for start, end in edges]
            places.append(f"[{', '.join(runs[:4] + ['...'] * (len(runs) > 4))}] of axis {axis}")
    return " and ".join(places)
