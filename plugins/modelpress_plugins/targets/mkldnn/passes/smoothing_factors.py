"""Letting a quantizer apply the factors that smoothing put before it, in the same pass."""

from modelpress.api import Builder, Declined, Node, Op, rewrite
from modelpress_plugins.targets.mkldnn.dialect import QUANTIZE


@rewrite(pattern=Op(QUANTIZE, input=Op("mul")))
def absorb_gains(builder: Builder, quantize: Node, product: Node) -> Node | Declined:
    """quantize(x * g), for a constant g along the last axis, has a scale for each position."""
    x, gains = product["input"], product["other"]
    if product.output.sole_user is not quantize:
        return Declined("the product has another user")
    along_last = x.rank > 0 and gains.shape == (*[1] * (gains.rank - 1), x.shape[-1])
    if gains.data is None or not along_last or gains.rank > x.rank or x.dtype != "float32":
        return Declined("the factor is not one float32 constant per position of the last axis")
    quantize.update(input=x, gains=builder.graph.constant(gains.data.ravel(), gains.name))
    return quantize
