"""Taking what smoothing put before a layer into its weights, where the layer computes in float."""

import numpy as np

from modelpress.api import Builder, Graph, Node, Value, applies_gains, gate_of, is_quantized


def fold_gains(graph: Graph) -> bool:
    """layer(g * x, w) = layer(x, w * g), also where a gate carries g.

    A scale per filter cannot hold g, so the product stays a node, which is computed at load.
    """
    changed = False
    for product in list(filter(applies_gains, graph.nodes)):
        gains, scaled = product["other"], product.output
        if (user := scaled.sole_user) and gate_of(user) is scaled:
            scaled = user.output
        layers = list(scaled.users)
        if not all(_takes(layer, scaled, gains) for layer in layers):
            continue
        if scaled is product.output:
            _fold_shifts(product, layers)
        for layer in layers:
            weight = Builder.at(layer).op("mul", input=layer["weight"], other=gains)
            layer.update(weight=weight)
        product.output.replace_uses(product["input"])
        product.remove()
        changed = True
    return changed


def _fold_shifts(product: Node, layers: list[Node]) -> None:
    """layer(g * (x + c), w, b) = layer(g * x, w, b + w @ (g * c)), unless the layer pads."""
    adder, gains = product["input"].producer, product["other"]
    if adder is None or adder.op != "add" or adder.output.sole_user is not product:
        return
    x, shifts = adder["input"], adder["other"]
    if shifts.data is None or shifts.shape != gains.shape or x.shape != adder.output.shape:
        return
    is_padded = any(any(layer.args.get("padding", ())) for layer in layers)
    if is_padded or any(layer["bias"] and layer["bias"].data is None for layer in layers):
        return
    for layer in layers:
        terms = layer["weight"].quantized.dequantize() * gains.data * shifts.data
        bias = terms.reshape(len(terms), -1).sum(1, dtype=np.float64)
        bias += layer["bias"].data if layer["bias"] else 0
        constant = Builder.at(layer).graph.constant(bias.astype(np.float32), f"{layer.layer}.bias")
        layer.update(bias=constant)
    product.update(input=x)
    adder.remove()


def _takes(layer: Node, scaled: Value, gains: Value) -> bool:
    if layer.op not in ("convolution", "linear") or layer["input"] is not scaled:
        return False
    weight = layer["weight"]
    if weight.quantized is None or is_quantized(layer) or layer.args.get("transposed"):
        return False
    per_input = (weight.shape[1], *[1] * (weight.rank - 2))
    return gains.shape == per_input and layer.args.get("groups", 1) == 1
