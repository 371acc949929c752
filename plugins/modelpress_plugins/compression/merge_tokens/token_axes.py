"""Following the tokens from a residual stream to the outputs, to see whether any may go.

They may if every op treats them alike and in any order, until only the first few are read, or
their mean, or an attention over them.
"""

from collections.abc import Callable
from typing import NamedTuple

from modelpress.api import Graph, InputError, Node, Value, element_count, ops_tagged

ATTENTION = "scaled_dot_product_attention"


class Tokens(NamedTuple):
    axis: int
    skipped: int = 0
    """How many of the first ones the value leaves out."""


class Mixes(Exception):
    """An op depends on where tokens stand, or on how many there are."""


class TokenAxes:
    """Values go by name, so it fits copies of its graph. It raises `InputError` with a reason."""

    def __init__(self, graph: Graph, stream: Value) -> None:
        self.stream, self.count = stream, stream.shape[1]
        self.by_name = {stream.name: Tokens(1)}
        self.protected = 0
        """So many first tokens are read by their place, and must keep it."""
        self.reads_first = False
        """Whether one of those is a class token."""
        rules = dict.fromkeys(ops_tagged("elementwise"), _elementwise) | _RULES
        for node in graph.nodes:
            if any(map(self.of, node.reads)):
                try:
                    found = rules.get(node.op, _unknown)(node, self)
                except Mixes:
                    raise InputError(
                        f"{node.op} (layer '{node.layer}') depends on the tokens' places or number"
                    ) from None
                self.by_name |= {value.name: found for value in node.outputs if found}
        for name, value in zip(graph.output_names, graph.outputs, strict=True):
            if self.of(value):
                raise InputError(
                    f"every token is in the output '{name}'. If that is not needed, leave it out "
                    "of model.outputs"
                )

    def of(self, value: Value | None) -> Tokens | None:
        return None if value is None else self.by_name.get(value.name)

    def in_input(self, node: Node) -> Tokens:
        """Those of a node's `input`, which must be its only operand that has any."""
        found = self.of(node["input"])
        _require(sum(map(bool, map(self.of, node.inputs))) == 1)
        if found is None:
            raise Mixes
        return found

    def protect(self, count: int) -> None:
        _require(isinstance(self.count, int) and 2 * count < self.count)
        self.protected = max(self.protected, count)


def _require(holds: bool) -> None:
    if not holds:
        raise Mixes


def _unknown(node: Node, axes: TokenAxes) -> None:
    raise Mixes


def _elementwise(node: Node, axes: TokenAxes) -> Tokens:
    rank, operands = node.output.rank, [(value, axes.of(value)) for value in node.inputs]
    found = {t._replace(axis=t.axis + rank - value.rank) for value, t in operands if t}
    _require(len(found) == 1)
    tokens = found.pop()
    others = [value.shape[::-1] for value, theirs in operands if not theirs]
    _require(all(shape[rank - 1 - tokens.axis :][:1] in ((), (1,)) for shape in others))
    return tokens


def _before_last(count: Callable[[Node], int]) -> Callable[[Node, TokenAxes], Tokens]:
    def rule(node: Node, axes: TokenAxes) -> Tokens:
        tokens = axes.in_input(node)
        _require(tokens.axis < node["input"].rank - count(node))
        return tokens

    return rule


def _permute(node: Node, axes: TokenAxes) -> Tokens:
    tokens = axes.in_input(node)
    return tokens._replace(axis=node["dims"].index(tokens.axis))


def _unsqueeze(node: Node, axes: TokenAxes) -> Tokens:
    tokens = axes.in_input(node)
    return tokens._replace(axis=tokens.axis + (node["dim"] <= tokens.axis))


def _reshape(node: Node, axes: TokenAxes) -> Tokens:
    tokens, old, new = axes.in_input(node), node["input"].shape, node.output.shape
    before, after = old[: tokens.axis], element_count(old[tokens.axis + 1 :])
    for axis in (axis for axis, size in enumerate(new) if size == old[tokens.axis]):
        starts_alike = None not in before and before == new[:axis]
        if starts_alike or (after and after == element_count(new[axis + 1 :])):
            return tokens._replace(axis=axis)
    raise Mixes


def _along_other_axis(node: Node, axes: TokenAxes) -> Tokens:
    """The op may remove that axis."""
    tokens = axes.in_input(node)
    dims = node["dims"] if "dims" in node.args else [node["dim"]]
    _require(tokens.axis not in dims and bool(dims))
    removes = node.outputs[0].rank < node["input"].rank
    return tokens._replace(axis=tokens.axis - removes * sum(dim < tokens.axis for dim in dims))


def _pick(node: Node, axes: TokenAxes) -> Tokens | None:
    tokens = axes.in_input(node)
    if node["dim"] != tokens.axis:
        return _along_other_axis(node, axes)
    _require(len(node.inputs) == 1 and node.args.get("step", 1) == 1)
    places = range(tokens.skipped, tokens.skipped + node["input"].shape[tokens.axis])
    first = places[node["index"]] if node.op == "select" else 0
    picked = range(first, first + 1) if node.op == "select" else places[node["start"] : node["end"]]
    _require(min(node.args.get(name) or 0 for name in ("index", "start", "end")) >= 0)
    if picked.stop == places.stop:
        axes.protect(picked.start)
        return tokens._replace(skipped=picked.start)
    axes.protect(picked.stop)
    axes.reads_first = True
    return None


def _mean(node: Node, axes: TokenAxes) -> Tokens | None:
    if node["dims"] != [axes.in_input(node).axis]:
        return _along_other_axis(node, axes)
    _require(node["dims"] == [1] and node["input"].rank == 3)
    _require(node["input"].shape[0] == axes.stream.shape[0])
    return None


def _attention(node: Node, axes: TokenAxes) -> Tokens | None:
    """With queries of its own, it pools the tokens."""
    _require(axes.of(node["key"]) == axes.of(node["value"]) == Tokens(2))
    _require(axes.of(node["query"]) in (None, Tokens(2)) and node["attn_mask"] is None)
    _require(node["key"].shape[0] == axes.stream.shape[0])
    return axes.of(node["query"])


def _size(node: Node, axes: TokenAxes) -> None:
    _require(node["dim"] != axes.in_input(node).axis)


_RULES: dict[str, Callable[[Node, TokenAxes], Tokens | None]] = {
    "linear": _before_last(lambda node: 1),
    "layer_norm": _before_last(lambda node: len(node["normalized_shape"])),
    "permute": _permute,
    "reshape": _reshape,
    "unsqueeze": _unsqueeze,
    **dict.fromkeys(("split", "squeeze", "sum"), _along_other_axis),
    **dict.fromkeys(("select", "slice"), _pick),
    "mean": _mean,
    ATTENTION: _attention,
    "size": _size,
}
