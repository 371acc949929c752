"""Groups of values whose channels can be rescaled together without changing the model.

ReLU, pooling and addition commute with a positive factor per channel. So in a region made
of them, each channel may be divided by a factor if every layer that writes it divides its weights
likewise, and every layer that reads it multiplies its own. Where no layer writes it, as after hard
swish or a `cat`, a multiplication has to be added. After squeeze-and-excitation that is next to
free, since the gate can take it.
"""

from collections.abc import Set
from dataclasses import dataclass, field

from modelpress.api import Graph, Node, Value, gate_of, ops_tagged


@dataclass
class ScaleGroup:
    last_axis: bool
    """Whether channels are the last axis, as for linear layers on sequences, and not the second."""
    values: list[Value] = field(default_factory=list)
    writers: list[Node] = field(default_factory=list)
    """Empty if no weights can take the factors. The group then has a single value."""
    readers: list[Node] = field(default_factory=list)

    @property
    def gate(self) -> Value | None:
        """The gate that can take the factors, if there are no writers and there is one."""
        value, node = self.values[0], self.values[0].producer
        is_whole = (
            node and not (self.writers or self.last_axis) and {*value.users} == {*self.readers}
        )
        return gate_of(node) if node and is_whole else None

    def axis(self, value: Value) -> int:
        return value.rank - 1 if self.last_axis else min(1, value.rank - 1)


def find_groups(graph: Graph, weights: Set[str]) -> list[ScaleGroup]:
    """A group for each input of the layers with these weights."""
    groups: list[ScaleGroup] = []
    seen: set[Value] = set()
    layers = [n for n in graph.nodes if _owns_weights(n) and n["weight"].name in weights]
    for node in layers:
        value = node["input"]
        is_unbatched = node.op == "convolution" and value.rank < node["weight"].rank
        if value in seen or value.data is not None or is_unbatched:
            continue
        last_axis = node.op == "linear" and value.rank > 2
        readers = [n for n in layers if n.op == node.op and n["input"] is value]
        group = _grow(graph, value, last_axis) or ScaleGroup(last_axis, [value], [], readers)
        groups.append(group)
        seen.update(group.values)
    return groups


def _grow(graph: Graph, start: Value, last_axis: bool) -> ScaleGroup | None:
    group, pending = ScaleGroup(last_axis), [start]
    while pending:
        value = pending.pop()
        if value in group.values:
            continue
        if value.producer is None or value.rank < 2 or value.dtype != "float32":
            return None
        group.values.append(value)
        for node in [value.producer, *value.users]:
            if node.block is not graph:
                return None
            if _commutes(node, last_axis):
                pending += [*node.inputs, *node.outputs]
            elif not (_owns_weights(node) and _weight_axis(node, value) == group.axis(value)):
                return None
            elif node is value.producer:
                group.writers.append(node)
            elif node.op == "layer_norm":
                return None
            else:
                group.readers.append(node)
    return group


def _commutes(node: Node, last_axis: bool) -> bool:
    if node.op == "add":
        return node["input"].shape == node["other"].shape
    if node.op in ("relu", "leaky_relu"):
        return True
    if last_axis or len(node.inputs) != 1:
        return False
    if node.op in ("reshape", "squeeze"):
        before, after = node["input"].shape, node.output.shape
        return before[1:2] == after[1:2] and set(before[2:] + after[2:]) <= {1}
    is_spatial = node.op == "interpolate" or node.op in ops_tagged("pooling")
    return is_spatial or (node.op == "mean" and min(node["dims"], default=0) > 1)


def _owns_weights(node: Node) -> bool:
    """Whether this is a layer whose constant weights no other node reads."""
    if node.op not in ("convolution", "linear", "layer_norm") or node.args.get("transposed"):
        return False
    parameters = [value for value in (node["weight"], node["bias"]) if value is not None]
    alone = all(value.data is not None and value.sole_user is node for value in parameters)
    return alone and node["weight"] is not None


def _weight_axis(node: Node, value: Value) -> int | None:
    if node.op == "layer_norm" and node["weight"].rank != 1:
        return None
    return 1 if node.op == "convolution" else value.rank - 1
