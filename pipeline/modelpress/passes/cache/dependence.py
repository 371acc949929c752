"""What each value of a generating model's graph depends on."""

import enum

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ir.types import Dim
from modelpress.ops.dims import dim_of
from modelpress.serving.decoding import Decoding


class NoCache(Exception):
    """Why a graph cannot be given a cache."""


class On(enum.Flag):
    NOTHING = 0
    TOKENS = enum.auto()
    LENGTH = enum.auto()
    """On how many tokens there are, as positions and masks do."""
    GIVEN = enum.auto()
    """On the other inputs, as an encoder does."""


class Dependence:
    def __init__(self, graph: Graph, decoding: Decoding) -> None:
        self.graph = graph
        inputs = {value.name: value for value in graph.inputs}
        self.tokens, self.mask = inputs[decoding.tokens], inputs.get(decoding.mask or "")
        self.given = [value for value in graph.inputs if value not in (self.tokens, self.mask)]
        self.batch, self.length = self.tokens.shape
        if not isinstance(self.length, str) or (isinstance(self.batch, int) and self.batch != 1):
            raise NoCache("its inputs have a fixed length or several rows")
        if any(self.length in value.shape for value in self.given):
            raise NoCache("an input beside the tokens and their mask grows with them")
        self._on = dict.fromkeys(self.given, On.GIVEN) | {self.tokens: On.TOKENS}
        if self.mask:
            self._on[self.mask] = On.LENGTH
        for node in graph.nodes:
            if node.blocks:
                raise NoCache(f"the layer '{node.layer}' branches or loops")
            self._on |= dict.fromkeys(node.outputs, self._of_node(node))

    def __getitem__(self, value: Value) -> On:
        return self._on.get(value, On.NOTHING)

    def measured(self, value: Value) -> Dim:
        """The dimension that a value is the size of, as far as known. The batch is 1."""
        if value.producer is None or value.producer.op != "size":
            return None
        return 1 if dim_of(value) == self.batch else dim_of(value)

    def _of_node(self, node: Node) -> On:
        if (dim := self.measured(node.outputs[0])) is not None:
            return On.NOTHING if isinstance(dim, int) else self._of_dim(dim)
        found = On.NOTHING
        for value in node.inputs:
            found |= self[value]
        return found

    def _of_dim(self, dim: str) -> On:
        return On.LENGTH if dim == self.length else On.GIVEN
