"""Letting a quantizer apply the factors that smoothing put before it, in the same pass."""

from modelpress.api import Builder, Declined, Node, Op, applies_gains, rewrite
from modelpress_plugins.targets.mkldnn.dialect import QUANTIZE


@rewrite(pattern=Op(QUANTIZE, input=Op("mul")))
def absorb_gains(builder: Builder, quantize: Node, product: Node) -> Node | Declined:
    """quantize(x * g), for a constant g along one axis, has a scale for each position."""
    x, gains = product["input"], product["other"]
    if product.output.sole_user is not quantize:
        return Declined("the product has another user")
    if not applies_gains(product) or x.dtype != "float32" or gains.dtype != "float32":
        return Declined("the factor is not one float32 constant per position of an axis")
    shape = gains.shape[gains.shape.index(gains.data.size) :]
    if x.shape[-len(shape)] != shape[0]:
        return Declined("the size of that axis is not fixed")
    quantize.update(input=x, gains=builder.graph.constant(gains.data.reshape(shape), gains.name))
    return quantize
