"""Dynamic quantization with a range for each row, for kernels that take only a fixed grid."""

from modelpress.ir.graph import Block, Graph, Value
from modelpress.ops.builder import Builder
from modelpress.passes.quantizers import Grid, is_quantized

_SMALLEST_PEAK = 1e-20


def quantize_per_row(graph: Graph, grid: Grid) -> bool:
    """Scale each row to a peak of 1 around the product, so that a fixed quantizer fits them all.

    It applies to the quantized linear layers. `grid` must span -1 to 1.
    """
    layers = [node for node in graph.walk() if node.op == "linear" and is_quantized(node)]
    shared: dict[tuple[Value, Block | None], tuple[Value, Value]] = {}
    for node in layers:
        op, x = Builder.at(node).op, node["input"]
        if (x, node.block) not in shared:
            peaks = op("amax", input=op("abs", input=x), dims=[x.rank - 1], keepdim=True)
            peaks = op("clamp", input=peaks, min=_SMALLEST_PEAK, max=None)
            unit = op("div", input=x, other=peaks)
            shared[x, node.block] = op("fake_quantize", input=unit, **grid._asdict()), peaks
        rounded, peaks = shared[x, node.block]
        product = op("linear", input=rounded, weight=node["weight"], bias=None)
        result = op("mul", input=product, other=peaks)
        if node["bias"] is not None:
            result = op("add", input=result, other=node["bias"])
        node.output.replace_uses(result)
        node.remove()
    return bool(layers)
