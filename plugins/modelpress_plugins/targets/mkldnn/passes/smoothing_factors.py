"""Letting a quantizer apply the factors that smoothing put before it, in the same pass."""

from modelpress.api import Graph, Node, Value
from modelpress_plugins.targets.mkldnn.dialect import QUANTIZE


def absorb_gains(graph: Graph) -> bool:
    """quantize(x * g), for a constant g along the last axis, has a scale for each position."""
    changed = False
    for node in graph.walk():
        product = node["input"].producer if node.op == QUANTIZE else None
        if product is not None and product.output.sole_user is node and _has_gains(product):
            gains: Value = product["other"]
            assert gains.data is not None
            node.update(
                input=product["input"], gains=graph.constant(gains.data.ravel(), gains.name)
            )
            changed = True
    return changed


def _has_gains(node: Node) -> bool:
    if node.op != "mul":
        return False
    x, gains = node["input"], node["other"]
    along_last = x.rank > 0 and gains.shape == (*[1] * (gains.rank - 1), x.shape[-1])
    floats = x.dtype == gains.dtype == "float32"
    return gains.data is not None and along_last and gains.rank <= x.rank and floats
