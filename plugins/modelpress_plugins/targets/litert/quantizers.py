"""Placing quantizers, and giving the activations that XNNPACK has only in float an int8 form."""

from modelpress.api import (
    Builder,
    Graph,
    Node,
    Op,
    Scheme,
    dequantize_weights,
    integer_only_grid,
    is_quantized,
    place_integer_only_quantizers,
    rewrite,
    run_passes,
)
from modelpress_plugins.targets.litert.rules.rounding import between_quantizers

NEEDS = "calibrated int8 for the result of every layer"
_GATES = {"hardswish": "hardsigmoid", "silu": "sigmoid"}


def takes(scheme: Scheme) -> bool:
    return scheme.integer_only


def brings_its_own(graph: Graph) -> bool:
    """Whether the model itself rounds each int8 layer's input, as after training or in QDQ."""
    sources = [node["input"].producer for node in graph.walk() if is_quantized(node)]
    return bool(sources) and all(node and node.op == "fake_quantize" for node in sources)


def simulate_int8(graph: Graph) -> None:
    """Make the graph compute what the build will. A model's own quantizers get no company."""
    scheme = graph.scheme and graph.scheme.declaration
    placing = [place_integer_only_quantizers, _split_gates] if scheme and takes(scheme) else []
    run_passes(graph, [*placing, dequantize_weights])


@rewrite(pattern=Op(_GATES))
def _split_gates(builder: Builder, node: Node) -> Node | None:
    """hardswish(x) = x * hardsigmoid(x), and silu(x) = x * sigmoid(x)."""
    if not between_quantizers(node):
        return None
    x = node["input"]
    gate = builder.op(_GATES[node.op], input=x)
    rounded = builder.op("fake_quantize", input=gate, **integer_only_grid(gate)._asdict())
    return Node("mul", {"input": x, "other": rounded}, node.outputs, scope=node.scope)
