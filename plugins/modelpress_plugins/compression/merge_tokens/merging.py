"""Rewriting a graph to carry fewer tokens.

Merging a token errs by about the attention that it gets, times its distance from the token that
takes it in. Those go for which that is least. Each is averaged into the kept ones whose keys are
most like its own, and their lengths are averaged apart, since a mean of vectors is shorter than
they are. Later attention adds the logarithm of how many patches a token holds to its scores, so
that it counts as they all would.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from modelpress.api import TOKEN_ORDER, Builder, Graph, Node, Value, remove_dead_code
from modelpress_plugins.compression.merge_tokens.blocks import Block
from modelpress_plugins.compression.merge_tokens.token_axes import ATTENTION, TokenAxes

SHARPNESS = 30.0
"""A token is shared out by a softmax of this times the cosines. Taking only the best match would
let a runtime's last bit change the result."""

LEAD = 0.01
"""A token can take in another if it gets more attention by this share, and in part if by less."""

_NEVER = -1e4


def merged(graph: Graph, axes: TokenAxes, counts: Mapping[Block, int]) -> Graph:
    """A copy in which so many tokens are left after each of these blocks."""
    graph = graph.copy()
    makers = {value.name: node for node in graph.nodes for value in node.outputs}
    blocks = {makers[block.stream]: block for block in counts}
    weights: _Weights | None = None
    nodes = list(graph.nodes)
    for node, following in zip(nodes, [*nodes[1:], None], strict=True):
        if weights is not None:
            _resize(node, axes, weights)
        if block := blocks.get(node):
            attention, stream, users = makers[block.attention], node.output, [*node.output.users]
            merger = _Merger(Builder(graph, following, attention.scope), stream, axes)
            result, weights = merger.merge(attention, weights, counts[block])
            stream.replace_uses(result, users)
    remove_dead_code(graph)
    graph.lossy = True
    return graph


@dataclass(frozen=True)
class _Weights:
    count: int
    patches: Value
    """How many of the original tokens each one holds, as [batch, token, 1]."""
    logarithms: Value
    mask: Value
    """The logarithms, as attention takes them."""


def _resize(node: Node, axes: TokenAxes, weights: _Weights) -> None:
    if node.op == ATTENTION and axes.of(node["key"]):
        node.update(attn_mask=weights.mask)
    for value in node.outputs:
        if tokens := axes.of(value):
            shape = list(value.shape)
            shape[tokens.axis] = size = weights.count - tokens.skipped
            value.type = replace(value.type, shape=tuple(shape))
            if node.op == "reshape" and (old := node["shape"])[tokens.axis] != -1:
                node.update(shape=[*old[: tokens.axis], size, *old[tokens.axis + 1 :]])
    if node.op == "mean" and not axes.of(node.output) and (tokens := axes.of(node["input"])):
        _weigh_mean(node, tokens.skipped, axes, weights)


def _weigh_mean(node: Node, skipped: int, axes: TokenAxes, weights: _Weights) -> None:
    assert isinstance(axes.count, int)
    builder, share = Builder.at(node), (weights.count - skipped) / (axes.count - skipped)
    patches = builder.op("slice", input=weights.patches, dim=1, start=skipped, end=None, step=1)
    factors = builder.op("mul", input=patches, other=builder.graph.constant(np.float32(share)))
    node.update(input=builder.op("mul", input=node["input"], other=factors))


class _Merger:
    """Builds one merge. Its values are [batch, token, ...]."""

    def __init__(self, builder: Builder, stream: Value, axes: TokenAxes) -> None:
        self._builder, self._op, self._stream, self._axes = builder, builder.op, stream, axes
        assert isinstance(stream.shape[1], int)
        self._count: int = stream.shape[1]

    def merge(self, attention: Node, old: _Weights | None, count: int) -> tuple[Value, _Weights]:
        op, keys = self._op, self._by_token(attention["key"])
        directions = self._directions(keys)
        attended = self._attended(attention, keys, old)
        errors = self._errors(attended, directions)
        _, order = self._builder.ops("topk", input=errors, k=self._count, dim=1, largest=True)
        order.name = self._builder.graph.new_value(TOKEN_ORDER, order.type).name
        rows = self._as_rows(order)
        parts = self._slice(rows, 0, count), self._slice(rows, count, None)
        shares = self._shares(count, *self._take(directions, parts))
        pulls = op("unsqueeze", input=op("add", input=attended, other=self._constant(1e-6)), dim=2)
        held, given = self._constant(1), shares
        if old is not None:
            pulls = op("mul", input=pulls, other=old.patches)
            held, given = self._take(old.patches, parts)
            given = op("mul", input=shares, other=given)
        patches = op("add", input=self._received(given)[1], other=held)
        result = self._averaged(shares, op("sqrt", input=pulls), parts)
        logarithms = op("log", input=patches)
        mask = op("unsqueeze", input=op("permute", input=logarithms, dims=[0, 2, 1]), dim=1)
        mask = op("clamp", input=mask, min=0.0, max=None)  # So targets see that it hides nothing.
        return result, _Weights(count, patches, logarithms, mask)

    def _averaged(self, shares: Value, pulls: Value, parts: tuple[Value, Value]) -> Value:
        """A token's pull is the geometric mean of its attention and its number of patches."""
        op, (own, theirs) = self._op, self._take(pulls, parts)
        others, received = self._received(op("mul", input=shares, other=theirs))
        total = op("add", input=received, other=own)
        own, others = (op("div", input=x, other=total) for x in (own, others))

        def mean(value: Value) -> Value:
            kept, gone = self._take(value, parts)
            added = op("matmul", input=others, other=gone)
            return op("add", input=op("mul", input=kept, other=own), other=added)

        tokens, lengths = mean(self._stream), mean(self._lengths(self._stream))
        return op("mul", input=tokens, other=op("div", input=lengths, other=self._lengths(tokens)))

    def _received(self, given: Value) -> tuple[Value, Value]:
        """[batch, gone, kept] as [batch, kept, gone], and its sum for each kept token."""
        by_taker = self._op("permute", input=given, dims=[0, 2, 1])
        return by_taker, self._op("sum", input=by_taker, dims=[2], keepdim=True)

    def _attended(self, attention: Node, keys: Value, old: _Weights | None) -> Value:
        """By the class token or else by the mean query, averaged over the heads."""
        op, queries = self._op, self._by_token(attention["query"])
        if self._axes.reads_first:
            query = self._slice(queries, 0, 1)
        else:
            query = op("mean", input=queries, dims=[1], keepdim=True)
        query = op("mul", input=query, other=self._constant(attention["scale"]))
        scores = op("sum", input=op("mul", input=keys, other=query), dims=[3], keepdim=False)
        if old is not None:
            scores = op("add", input=scores, other=old.logarithms)
        return op("mean", input=op("softmax", input=scores, dim=1), dims=[2], keepdim=False)

    def _errors(self, attended: Value, directions: Value) -> Value:
        """Of merging each token. The protected ones have the largest, in their order."""
        op, constant, places = self._op, self._constant, np.arange(self._count)
        cosines = op(
            "matmul", input=directions, other=op("permute", input=directions, dims=[0, 2, 1])
        )
        logarithms = op("log", input=op("add", input=attended, other=constant(1e-12)))
        standing = op("mul", input=logarithms, other=constant(2 / LEAD))
        takers = op(
            "add", input=standing, other=constant((places < self._axes.protected) * _NEVER - 2)
        )
        lacking = op(
            "sub",
            input=op("unsqueeze", input=standing, dim=2),
            other=op("unsqueeze", input=takers, dim=1),
        )
        cosines = op("sub", input=cosines, other=op("clamp", input=lacking, min=0.0, max=2.0))
        nearest = op("amax", input=cosines, dims=[2], keepdim=False)
        errors = op("mul", input=attended, other=op("sub", input=constant(1.0001), other=nearest))
        return op("add", input=errors, other=constant(5 * (self._axes.protected - places).clip(0)))

    def _directions(self, keys: Value) -> Value:
        op, width = self._op, math.prod(self._builder.graph.captured_shape(keys.shape[2:]))
        rows = op("reshape", input=keys, shape=[-1, self._count, width])
        return op("div", input=rows, other=self._lengths(rows))

    def _lengths(self, rows: Value) -> Value:
        op = self._op
        squares = op("sum", input=op("mul", input=rows, other=rows), dims=[2], keepdim=True)
        return op("sqrt", input=op("add", input=squares, other=self._constant(1e-12)))

    def _shares(self, count: int, kept: Value, gone: Value) -> Value:
        """[batch, gone, kept]. The protected tokens get none."""
        op, is_protected = self._op, np.arange(count) < self._axes.protected
        gone = op("mul", input=gone, other=self._constant(SHARPNESS))
        scores = op("matmul", input=gone, other=op("permute", input=kept, dims=[0, 2, 1]))
        scores = op("add", input=scores, other=self._constant(is_protected * _NEVER))
        return op("softmax", input=scores, dim=2)

    def _by_token(self, heads: Value) -> Value:
        """From before its permutation, which a runtime may want to fuse with the attention."""
        maker = heads.producer
        if maker is not None and maker.op == "permute" and maker["dims"] == [0, 2, 1, 3]:
            return maker["input"]
        return self._op("permute", input=heads, dims=[0, 2, 1, 3])

    def _as_rows(self, tokens: Value) -> Value:
        """Counted through the whole batch: runtimes copy rows faster than they gather elements."""
        op, batch, constant = self._op, self._stream.shape[0], self._builder.graph.constant
        if batch == 1:
            return tokens
        size = constant(batch) if isinstance(batch, int) else op("size", input=tokens, dim=0)
        samples = op("arange", start=constant(0), end=size, step=constant(1))
        starts = op("mul", input=op("unsqueeze", input=samples, dim=1), other=constant(self._count))
        return op("add", input=tokens, other=starts)

    def _take(self, value: Value, parts: tuple[Value, Value]) -> list[Value]:
        flat = self._op("reshape", input=value, shape=[-1, value.shape[2]])
        return [self._op("index_select", input=flat, dim=0, index=rows) for rows in parts]

    def _slice(self, value: Value, start: int, end: int | None) -> Value:
        return self._op("slice", input=value, dim=1, start=start, end=end, step=1)

    def _constant(self, data: object) -> Value:
        return self._builder.graph.constant(np.asarray(data, np.float32), "merging")
