"""Where the quantizers of a static scheme go.

Convolutions and linear layers read integers. Between two of them, ops that have integer kernels
keep the data in integers, and anything else runs in float.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from modelpress.ir.graph import Graph, Node, Value
from modelpress.ops.builder import Builder
from modelpress.ops.registry import ops_tagged
from modelpress.passes.quantizers import Grid, insert_quantizer, is_quantized, quantize_at


@dataclass(frozen=True, kw_only=True)
class IntegerKernels:
    """What a runtime's integer kernels can do. By default, each layer rounds its own input."""

    grid: Callable[[Value], Grid]
    """The grid for a value that has a range."""
    result: Callable[[Value], Value | None] = lambda value: None
    """For a node's output, what its kernel can write as integers: that value, the result of an
    activation that it applies first, or None."""
    operands: Callable[[Node], Sequence[Value]] = lambda node: ()
    """What must be integers for a node between layers to run on integers; nothing if it cannot."""
    same_grid: Collection[str] = ()
    """The ops that only move or pick the integers of their operands."""
    always_round: Collection[str] = ()
    """The ops that write integers even where no layer goes on to read them."""
    requantizes: bool = False
    """Whether a layer rounds an input again that one of the model's own quantizers has rounded."""
    backward: bool = False
    """Whether to work from the outputs back: the operands of an op in `same_grid` take the range of
    its result, as a concatenation needs, and each quantizer stands before its first reader."""


def place_quantizers(graph: Graph, kernels: IntegerKernels) -> bool:
    """Add a `fake_quantize` wherever those kernels round, so that the graph simulates them."""
    layers = [node for node in graph.nodes if _has_kernel(node)]
    if kernels.backward:
        for node in reversed(graph.nodes):
            for operand in _picked_from(node, kernels):
                operand.range = node.output.range
    grids = _integer_values(graph, layers, kernels)
    values = [*grids, *(node["input"] for node in layers)]
    if kernels.backward:
        made = [value for node in graph.nodes for value in node.outputs]
        values = list(_last_first([*graph.inputs, *made], grids, kernels))
    for value in dict.fromkeys(values):
        producer = value.producer
        if producer is None or value not in grids:
            readers = [user for user in value.users if user in layers and user["input"] is value]
            is_rounded = producer is not None and producer.op == "fake_quantize"
            if readers and (kernels.requantizes or not is_rounded):
                insert_quantizer(value, kernels.grid(value), readers)
        elif kernels.backward:
            insert_quantizer(value, grids[value], value.users)
        else:
            # Right after its producer, where the users in nested blocks can read it too.
            following = graph.nodes[graph.nodes.index(producer) + 1 :]
            builder = Builder(graph, following[0] if following else None, producer.scope)
            quantize_at(builder, value, grids[value], list(value.users))
    return bool(layers)


def _picked_from(node: Node, kernels: IntegerKernels) -> Sequence[Value]:
    return kernels.operands(node) if node.op in kernels.same_grid else ()


def _last_first(
    values: Sequence[Value], integers: Collection[Value], kernels: IntegerKernels
) -> Iterator[Value]:
    """The values in reverse, each followed by those that its integers are picked from."""
    for value in reversed(values):
        yield value
        if value.producer is not None and value in integers:
            yield from _last_first(_picked_from(value.producer, kernels)[::-1], integers, kernels)


def leaving_values(graph: Graph) -> set[Value]:
    """The values that reach an output without passing a layer. They are never rounded.

    Calibration sees few of a model's strongest answers, so a range would cap its scores.
    """
    leaving = set(graph.outputs)
    for node in reversed(list(graph.walk())):
        if leaving.intersection(node.outputs) and node.op not in {"size", *ops_tagged("weighted")}:
            leaving.update(node.inputs, *(block.outputs for block in node.blocks))
    return leaving


def _has_kernel(node: Node) -> bool:
    is_layer = node.op in ("convolution", "linear") and is_quantized(node)
    return is_layer and node["input"].range is not None


def _integer_values(graph: Graph, layers: list[Node], kernels: IntegerKernels) -> dict[Value, Grid]:
    """The values that exist only as integers."""
    available, between = {kernels.result(node.output) for node in layers}, []
    for node in graph.nodes:
        if (operands := kernels.operands(node)) and available.issuperset(operands):
            available.update(map(kernels.result, node.outputs))
            between.append(node)
    # Rounding pays only where a layer is then reached without leaving integers.
    wanted = {node["input"] for node in layers}
    for node in reversed(between):
        if wanted.intersection(map(kernels.result, node.outputs)):
            wanted.update(kernels.operands(node))
    grids: dict[Value, Grid] = {}
    leaving = leaving_values(graph)
    for node in [*layers, *between]:
        if not all(value in grids for value in kernels.operands(node)):
            continue
        for value in node.outputs:
            result = kernels.result(value)
            if value in leaving:
                continue
            if node.op in kernels.same_grid and value in wanted:
                grids[value] = grids[kernels.operands(node)[0]]
            elif result and result.range and (result in wanted or node.op in kernels.always_round):
                grids[result] = kernels.grid(result)
    return grids
