"""The graph of one step: the layers run on the new tokens alone, and attend to the earlier ones.

Positions and masks are computed for the whole sequence, and then cut to the new tokens' rows.
"""

import functools
from dataclasses import dataclass

import numpy as np

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import TensorType
from modelpress.ops.builder import Builder
from modelpress.ops.registry import ops_tagged
from modelpress.passes.cache.copying import Copier, evaluated
from modelpress.passes.cache.dependence import Dependence, NoCache, On
from modelpress.passes.cache.masks import window_of
from modelpress.passes.dead_code import remove_dead_code

TOKENS, MASK, LOGITS = "input_ids", "attention_mask", "logits"


@dataclass(frozen=True)
class CachedAttention:
    """A layer of self-attention in `CachedParts.decoder`, for a target that has a fused form."""

    node: Node
    """Its `scaled_dot_product_attention`."""
    new: list[Value]
    """The new tokens' keys and values, [1, heads, new, size]. Several queries may share a head."""
    past: list[Value]
    """The decoder's inputs for the earlier ones."""
    present: list[Value]
    """Its outputs, which hold both."""
    window: int | None
    """How many tokens each one sees, if the node's mask says nothing else. It is the context for
    a plain causal mask."""


class DecoderWriter:
    def __init__(self, on: Dependence, context: int) -> None:
        self.on, self.context = on, context
        self.graph = graph = Graph()
        graph.scheme, graph.portable = on.graph.scheme, on.graph.portable
        tokens = graph.add_input(TOKENS, TensorType(on.tokens.dtype, (1, "new")))
        mask = graph.add_input(MASK, TensorType("int64", (1, "total")))
        self.whole, self.new = Copier(on, graph, mask), Copier(on, graph, tokens)
        self.new.copies[on.tokens] = tokens
        self.start = Builder(graph).op("sub", input=self.whole.count, other=self.new.count)
        self.layers: list[CachedAttention] = []
        self._window = functools.cache(lambda mask: window_of(on, mask, context))
        self._causal_mask = functools.cache(self._make_causal_mask)
        self._new_rows = functools.cache(self._cut_to_new_rows)

    def write(self, encoded: list[Value]) -> None:
        """`encoded` become inputs, after the tokens and the mask and before the cache."""
        for value in encoded:
            self.whole.copies[value] = self.graph.add_input(
                f"encoded.{value.name}", self.whole.type_of(value)
            )
        logits = self.on.graph.outputs[0]
        head = _head(logits)
        for node in self.new.ancestors([logits]):
            if On.TOKENS not in self.on[node.outputs[0]]:
                continue
            if node.op in ops_tagged("attention") and On.TOKENS in self.on[node["key"]]:
                self._attend(node)
            elif node in head:
                self._copy_last(node, is_first=node is head[0])
            else:
                self.new.copy_node(node, self._operand)
        if not self.layers:
            raise NoCache("it has no attention layer that torch runs as one op")
        result = self.new.copies[logits] if head else self._last(self.new.copies[logits])
        self.graph.outputs = [result, *(value for layer in self.layers for value in layer.present)]
        self.graph.output_names = [LOGITS] + [
            f"present.{n}.{kind}" for n in range(len(self.layers)) for kind in ("key", "value")
        ]
        remove_dead_code(self.graph)

    def _operand(self, value: Value) -> Value:
        """What a layer reads in place of a value, when it runs on the new tokens."""
        if On.TOKENS in self.on[value]:
            return self.new.copies[value]
        if On.LENGTH not in self.on[value]:
            return self.whole(value)
        if value.rank:
            return self._new_rows(value, None)
        if value not in self.new.copies and self.on.measured(value) is None:
            assert value.producer is not None
            self.new.copy_node(value.producer, self._operand)
        return self.new(value)

    def _cut_to_new_rows(self, value: Value, axis: int | None) -> Value:
        if axis is None:
            axes = self._growing_axes(value)
            if len(axes) != 1:
                layer = value.users[0].layer
                raise NoCache(f"the layer '{layer}' relates tokens to each other outside attention")
            (axis,) = axes
        whole = self.whole(value)
        if value.shape[axis] == 1:
            return whole
        builder = Builder(self.graph, scope=value.producer.scope if value.producer else ())
        args = {"input": whole, "dim": axis, "start": self.start, "end": None, "step": 1}
        shape = (*whole.shape[:axis], "new", *whole.shape[axis + 1 :])
        return builder.node("slice", args, [TensorType(value.dtype, shape)]).output

    def _growing_axes(self, value: Value) -> list[int]:
        if None not in value.shape:
            return [axis for axis, dim in enumerate(value.shape) if dim == self.on.length]
        shapes = (evaluated(self.on, value, length).shape for length in (2, 3))
        return [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if sizes == (2, 3)]

    def _attend(self, node: Node) -> None:
        mask = node["attn_mask"]
        if mask is None or On.TOKENS in self.on[mask] or mask.rank < 2:
            raise NoCache(f"the layer '{node.layer}' is not masked by position alone")
        builder, number = Builder(self.graph, scope=node.scope), len(self.layers)
        new, past, present, operands = [], [], [], {}
        for kind in ("key", "value"):
            new.append(self._operand(_before_repeating(node[kind])))
            _, heads, _, size = new[-1].shape
            if not all(isinstance(dim, int) for dim in (heads, size, *node[kind].shape[1::2])):
                raise NoCache(f"the heads of the layer '{node.layer}' have no fixed size")
            type = TensorType(new[-1].dtype, (1, heads, "past", size))
            past.append(self.graph.add_input(f"past_key_values.{number}.{kind}", type))
            joined = {"tensors": [past[-1], new[-1]], "dim": 2}
            type = TensorType(type.dtype, (1, heads, "total", size))
            present.append(builder.node("cat", joined, [type]).output)
            operands[kind] = self._repeated(builder, present[-1], node[kind].shape[1])
        window = self._window(mask)
        rows = self._causal_mask(window) if window else self._new_rows(mask, mask.rank - 2)
        args = {**node.args, **operands, "query": self._operand(node["query"]), "attn_mask": rows}
        made = builder.node(node.op, args, [self.new.type_of(node.output)])
        self.new.copies[node.output] = made.output
        self.layers.append(CachedAttention(made, new, past, present, window))

    def _repeated(self, builder: Builder, value: Value, count: int) -> Value:
        _, heads, _, size = value.shape
        if heads == count:
            return value
        assert isinstance(heads, int)
        total, spread = self.whole.count, builder.op("unsqueeze", input=value, dim=2)
        spread = builder.op("expand", input=spread, size=[1, heads, count // heads, total, size])
        return builder.op("reshape", input=spread, shape=[1, count, total, size])

    def _make_causal_mask(self, window: int) -> Value:
        op, number = Builder(self.graph).op, self.graph.constant
        zero, one, end = number(np.int64(0)), number(np.int64(1)), self.whole.count
        keys = op("arange", start=zero, end=end, step=one)
        queries = op("unsqueeze", input=op("arange", start=self.start, end=end, step=one), dim=1)
        distance = op("sub", input=queries, other=keys)
        seen = op("ge", input=distance, other=zero)
        if window < self.context:
            near = op("lt", input=distance, other=number(np.int64(window)))
            seen = op("logical_and", input=seen, other=near)
        hidden = number(np.finfo(np.float32).min)
        mask = op("where", condition=seen, input=number(np.float32(0)), other=hidden)
        return op("reshape", input=mask, shape=[1, 1, self.new.count, end])

    def _copy_last(self, node: Node, is_first: bool) -> None:
        def operand(value: Value) -> Value:
            is_cut = is_first and On.TOKENS in self.on[value]
            return self._last(self._operand(value)) if is_cut else self._operand(value)

        self.new.copy_node(node, operand)
        result = self.new.copies[node.output]
        result.type = TensorType(result.dtype, (1, 1, result.shape[2]))

    def _last(self, value: Value) -> Value:
        args = {"input": value, "dim": 1, "start": -1, "end": None, "step": 1}
        type = TensorType(value.dtype, (1, 1, value.shape[2]))
        return Builder(self.graph).node("slice", args, [type]).output


def _before_repeating(value: Value) -> Value:
    """Grouped-query attention repeats each head of keys for the queries that share it."""
    chain = [value]
    for op in ("reshape", "expand", "unsqueeze"):
        if (node := chain[-1].producer) is None or node.op != op:
            return value
        chain.append(node["input"])
    source, spread = chain[-1], chain[1]
    assert node is not None
    is_repeat = node["dim"] == 2 and source.rank == 4 and source.shape[2:] == value.shape[2:]
    return source if is_repeat and spread.shape[1] == source.shape[1] else value


def _head(logits: Value) -> list[Node]:
    """The last linear layer, with its quantizer and the elementwise ops after it."""
    chain: list[Node] = []
    value, has_layer = logits, False
    while (node := value.producer) and value.rank == 3 and value.sole_user:
        computed = [operand for operand in node.inputs if operand.data is None]
        is_layer = node.op == "linear" and not has_layer
        is_passed = node.op in ops_tagged("rounding" if has_layer else "elementwise")
        if len(computed) != 1 or not (is_layer or is_passed):
            break
        chain.insert(0, node)
        value, has_layer = computed[0], has_layer or is_layer
    return chain
