"""Reductions, running sums and sorting."""

from collections.abc import Sequence
from typing import Any

from modelpress_plugins.targets.litert.layouts import replaced
from modelpress_plugins.targets.litert.movement import cumsum, reduced, with_last
from modelpress_plugins.targets.litert.network import Network
from modelpress_plugins.targets.litert.rules.arithmetic import number
from modelpress_plugins.targets.litert.tensors import Size, Tensor, known


def _summand(x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else x.to("int64")


def _reduction(code: str, prepare: Any) -> Any:
    def rule(net: Network, input: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
        axes = (dims or range(input.rank)) if input.rank else ()
        return reduced(code, prepare(input), axes, keepdim)

    return rule


def _position(code: str) -> Any:
    def rule(net: Network, input: Tensor, dim: int, keepdim: bool) -> Tensor:
        if not input.rank:
            return input.constant(0, "int64")
        x, axis = number(input), input.order.index(dim)
        if x.dtype == "int64":  # It has no kernel, so find the first that equals the extreme.
            extreme = reduced(code.replace("ARG", "REDUCE"), x, [dim])
            return _position("ARG_MAX")(net, x.through("EQUAL", extreme), dim, keepdim)
        shape = replaced(x.operand.shape, axis)
        found = net.op(code, [x.operand, axis], shape, "int64", outputType="int64")
        stored = Tensor.of(net, found).unsqueeze(axis)
        return (
            x.holding(stored.arranged()) if keepdim else x.holding(stored.arranged()).squeeze(dim)
        )

    return rule


def _cumsum(net: Network, input: Tensor, dim: int) -> Tensor:
    x = _summand(input)
    return cumsum(x, dim) if x.rank else x


def _topk(net: Network, input: Tensor, k: Size, dim: int, largest: bool) -> list[Tensor]:
    x = with_last(number(input) if largest else -number(input), dim)
    shape = (*x.operand.shape[:-1], known(k))
    found = net.ops("TOPK_V2", [x.operand, k], [(shape, x.dtype), (shape, "int32")])
    values, indices = map(x.holding, found)
    return [values if largest else -values, indices]


def _sort(
    net: Network, self: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> list[Tensor]:
    """TOPK_V2 puts the earlier of equal elements first, so it is always stable."""
    if not self.rank:
        return [self, self.constant(0, "int64")]
    return _topk(net, self, self.size(dim), dim % self.rank, descending)


RULES: dict[str, Any] = {
    "sum": _reduction("SUM", _summand),
    "mean": _reduction("MEAN", _summand),
    "prod": _reduction("REDUCE_PROD", _summand),
    "amax": _reduction("REDUCE_MAX", number),
    "amin": _reduction("REDUCE_MIN", number),
    "argmax": _position("ARG_MAX"),
    "argmin": _position("ARG_MIN"),
    "cumsum": _cumsum,
    "topk": _topk,
    "aten::sort": _sort,
    "aten::sort.stable": _sort,
}
