"""Packed sequences: the steps of a batch sorted by length, time first, without the padding."""

from typing import Any

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import compute
from modelpress.aten.rules.indexing import index
from modelpress.aten.rules.reduction import reduce
from modelpress.aten.rules.shape import transpose
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


def unpacked(g: Emitter, data: Value, batch_sizes: Value, batch: Any) -> tuple[Value, Value]:
    """The steps as [time, batch, ...], with arbitrary ones for padding, and which are real."""
    counts, rows = g.unsqueeze(batch_sizes, 1), g.arange(0, batch)
    starts = g.sub(g.op("cumsum", input=counts, dim=0), counts)
    real = g.binary("lt", rows, counts)
    return index(g, data, [g.where(real, g.add(starts, rows), 0)]), real


@rule("_pack_padded_sequence")
def pack(g: Emitter, input: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    longest = g.item(reduce(g, "amax", lengths))
    real = g.binary("lt", g.unsqueeze(g.arange(0, longest), 1), lengths)
    data = index(g, transpose(g, input, 0, int(batch_first)), [real])
    return data, reduce(g, "sum", g.cast(real, "int64"), 1)


@rule("_pad_packed_sequence")
def pad(
    g: Emitter,
    data: Value,
    batch_sizes: Value,
    batch_first: bool,
    padding_value: float,
    total_length: Any,
) -> tuple[Value, Value]:
    batch = g.item(g.select(batch_sizes, 0, 0))
    missing = compute("maximum", total_length - g.size(batch_sizes, 0), 0)
    counts = g.op("pad", input=batch_sizes, pad=[0, missing], mode="constant", value=0)
    steps, real = unpacked(g, data, counts, batch)
    lengths = reduce(g, "sum", g.cast(real, "int64"), 0)
    while real.rank < steps.rank:
        real = g.unsqueeze(real, -1)
    padded = g.where(real, steps, g.tensor(padding_value, steps.dtype))
    return transpose(g, padded, 0, int(batch_first)), lengths
