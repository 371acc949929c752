"""Ops that give a list of tensors. Each becomes one node with an output per element."""

from typing import Any

from modelpress.aten.dynamic_splits import pieces
from modelpress.aten.emitting.emitter import Emitter, axis
from modelpress.aten.emitting.scalars import compute
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.indexing import nonzero
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value


@rule("split_with_sizes", "unsafe_split_with_sizes", "split_with_sizes_copy")
def split_with_sizes(g: Emitter, input: Value, split_sizes: list[Any], dim: int) -> list[Value]:
    if len(split_sizes) == 1 and split_sizes[0] == g.size(input, dim):
        return [input]
    return g.ops("split", input=input, sizes=split_sizes, dim=axis(dim, input.rank))


@rule("split", "unsafe_split")
def split(g: Emitter, input: Value, step: Any, /, dim: int) -> Any:
    if isinstance(step, list):
        return split_with_sizes(g, input, step, dim)
    size = g.size(input, dim)

    def unpack(count: int) -> list[Value]:
        # With the wrong count the sizes do not add up, so the node fails as the unpacking would.
        last = compute("minimum", size - step * (count - 1), step)
        return split_with_sizes(g, input, [step] * (count - 1) + [last], dim)

    count = 1 if size == 0 else compute("maximum", (size + step - 1) // step, 1)
    return pieces(count, lambda i: g.slice(input, dim, i * step, (i + 1) * step), unpack)


@rule("chunk", "unsafe_chunk")
def chunk(g: Emitter, input: Value, chunks: Any, dim: int) -> Any:
    size = g.size(input, dim)
    return [input] * chunks if size == 0 else split(g, input, (size + chunks - 1) // chunks, dim)


@rule("unbind")
def unbind(g: Emitter, input: Value, dim: int) -> Any:
    def unpack(count: int) -> list[Value]:
        parts = split_with_sizes(g, input, [1] * count, dim) if count else []
        return [g.squeeze(part, dim) for part in parts]

    count = g.size(input, dim)
    return pieces(count, lambda index: g.select(input, dim, index), unpack)


@rule("tensor_split")
def tensor_split(g: Emitter, input: Value, sections: Any, /, dim: int) -> list[Value]:
    """`sections` is their number or the indices between them, perhaps as a tensor."""
    if isinstance(sections, Value):
        data = g.known(sections)
        if data is None:
            raise NoRule("where it splits depends on the data")
        sections = data.tolist()
    if isinstance(sections, list):
        bounds = zip([0, *sections], [*sections, None], strict=True)
        return [g.slice(input, dim, start, end) for start, end in bounds]
    if not isinstance(sections, int):
        raise NoRule("the number of sections is known only at run time")
    size = g.size(input, dim)
    sizes = [(size + sections - 1 - index) // sections for index in range(sections)]
    return split_with_sizes(g, input, sizes, dim)


@rule("where.default", "nonzero_numpy")
def coordinates(g: Emitter, input: Value, /) -> list[Value]:
    return unbind(g, nonzero(g, g.with_rank(input, input.rank or 1)), 1)
