"""Pooling of every rank, batched or not."""

from typing import Any

from modelpress.aten.emitting.emitter import Emitter, has_scalar
from modelpress.aten.emitting.scalars import Scalar
from modelpress.aten.errors import NoRule
from modelpress.aten.rules.convolution import per_axis
from modelpress.aten.rules.table import rule
from modelpress.ir.graph import Value
from modelpress.ops.dims import dim_of

_PER_AXIS = ("kernel_size", "stride", "padding", "dilation")


def _pool(g: Emitter, op: str, rank: int, input: Value, **settings: Any) -> Value:
    return g.with_rank(g.op(op, input=g.with_rank(input, rank + 2), **settings), input.rank)


def _window(rank: int, args: dict[str, Any]) -> dict[str, Any]:
    """The canonical op's settings, which have the schema's names and a number for each axis."""
    args = args | {"stride": args["stride"] or args["kernel_size"]}
    return args | {name: per_axis(args[name], rank) for name in _PER_AXIS if name in args}


def _is_whole_axis(size: Any, input: Value, dim: int) -> bool:
    if not isinstance(size, Scalar):
        return size == input.shape[dim]
    node, name = size.value.producer, dim_of(size.value)
    reads_it = node and node.op == "size" and (node["input"], node["dim"]) == (input, dim)
    return bool(reads_it) or (name is not None and name == input.shape[dim])


def _is_global(input: Value, kernel_size: list[Any], padding: list[Any], **others: Any) -> bool:
    """`avg_pool2d(x, x.shape[2:])` has no fixed window when the image's size is dynamic."""
    sizes = enumerate(kernel_size, start=input.rank - len(kernel_size))
    whole = (_is_whole_axis(size, input, dim) for dim, size in sizes)
    return has_scalar(kernel_size) and not any(padding) and all(whole)


def _register(rank: int) -> None:
    @rule(f"max_pool{rank}d")
    def max_pool(g: Emitter, input: Value, **args: Any) -> Value:
        window = _window(rank, args)
        if _is_global(input, **window):
            return _pool(g, "adaptive_max_pool", rank, input, output_size=[1] * rank)
        return _pool(g, "max_pool", rank, input, **window)

    @rule(f"avg_pool{rank}d")
    def avg_pool(g: Emitter, input: Value, divisor_override: Any = None, **args: Any) -> Value:
        window = _window(rank, args)
        if _is_global(input, **window) and divisor_override is None:
            return adaptive_avg_pool(g, input, 1)
        return _pool(g, "avg_pool", rank, input, **window, divisor_override=divisor_override)

    @rule(f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d")
    def adaptive_avg_pool(g: Emitter, input: Value, output_size: Any) -> Value:
        return _pool(g, "adaptive_avg_pool", rank, input, output_size=per_axis(output_size, rank))

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(g: Emitter, input: Value, output_size: Any) -> tuple[Value, Value]:
        size = per_axis(output_size, rank)
        values = _pool(g, "adaptive_max_pool", rank, input, output_size=size)
        return values, g.ops(f"aten::adaptive_max_pool{rank}d", self=input, output_size=size)[1]

    @rule(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(g: Emitter, input: Value, **args: Any) -> tuple[Value, Value]:
        """The indices have no canonical op. If nothing reads them, their node goes as dead code."""
        window = _window(rank, args)
        if has_scalar(window["kernel_size"]):
            raise NoRule("the window's size is known only at run time")
        indices = g.ops(f"aten::max_pool{rank}d_with_indices", self=input, **window)[1]
        return _pool(g, "max_pool", rank, input, **window), indices


for _rank in (1, 2, 3):
    _register(_rank)
