"""Placing quantizers where the int8 kernels round. The graph then simulates the build."""

from modelpress.api import (
    Graph,
    Grid,
    GridSpec,
    Node,
    Scheme,
    Value,
    dequantize_weights,
    insert_quantizer,
)
from modelpress_plugins.targets.mkldnn.passes.chains import find_chains
from modelpress_plugins.targets.mkldnn.passes.low_precision_ops import INT8_OPS, elements_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes

NEEDS = "symmetric weights, and calibrated uint8 activations with rounded results"


def takes(scheme: Scheme) -> bool:
    is_uint8 = scheme.activations == GridSpec(symmetric=False)
    return is_uint8 and scheme.rounds_results and scheme.weights.symmetric


def place_quantizers(graph: Graph, sizes: Sizes) -> bool:
    """Round each int8 layer's input, and a residual that passes from one such layer to another.

    Every other reader keeps the float value. The residual stream of a transformer, which no layer
    reads directly, is therefore never rounded.
    """
    chains = [c for c in find_chains(graph, "int8", sizes) if c.site.precision == "int8"]
    layers = {chain.layer for chain in chains}
    results = {chain.last.output for chain in chains}
    sums = {chain.binary: chain for chain in chains if chain.binary}
    written_rounded: set[Value] = set()

    def from_layers(value: Value) -> bool:
        """Whether int8 layers can write the value as uint8, with only picking in between."""
        parts = elements_of(value.producer, INT8_OPS) if value.producer else []
        return value in results or (
            bool(parts) and all(part.sole_user and from_layers(part) for part in parts)
        )

    def round_from_source(value: Value, span: tuple[float, float]) -> None:
        written_rounded.add(value)
        _round(value, span, list(dict.fromkeys(value.users)))
        if value not in results and value.producer:
            for part in elements_of(value.producer, INT8_OPS):
                round_from_source(part, span)

    made = [value for node in graph.nodes for value in node.outputs]
    for value in reversed([*graph.inputs, *made]):
        if value.range is None or value in written_rounded:
            continue
        readers = [user for user in dict.fromkeys(value.users) if user in layers]
        adders = [user for user in value.users if user in sums and sums[user].other is value]
        rest = [u for u in value.users if u not in readers + adders and u.op != "size"]
        wanted = readers or any(sums[user].last.output in written_rounded for user in adders)
        nested = any(user.block is not graph for user in value.users)
        if wanted and not rest and not nested and from_layers(value):
            round_from_source(value, value.range)
        elif readers:
            _round(value, value.range, readers)
    dequantize_weights(graph)
    return bool(chains)


def _round(value: Value, span: tuple[float, float], users: list[Node]) -> None:
    insert_quantizer(value, Grid.affine(*span), users).range = span
