"""Refusing integer weights that a target would drop."""

from collections.abc import Callable, Collection

from modelpress.ir.graph import Graph, Node
from modelpress.ops.trait import UnsupportedOp

_WAY_OUT = (
    "Change the stage that set `quantized` on this weight, so that it mends that or leaves the "
    "layer in float, or name a float graph in `from`."
)


def check_integer_weights(
    graph: Graph,
    target: str,
    objection: Callable[[Node], str | None] = lambda node: None,
    exempt: Collection[str] = (),
) -> None:
    """Raise `UnsupportedOp` unless each integer weight is one that the target uses.

    They must be the `weight` of convolutions and linear layers, in a graph with a scheme.
    `objection` gives the target's own reason against such a layer, or None. Ops in `exempt` have
    rules that see to their integers themselves.
    """
    for value in graph.constants():
        if value.quantized is None:
            continue
        for node in value.users:
            if node.block is None or node.op == "size" or node.op in exempt:
                continue
            if graph.scheme is None:
                reason: str | None = "`graph.scheme` does not say what they were made for"
            elif node.op not in ("convolution", "linear") or node["weight"] is not value:
                reason = "only the `weight` of a convolution or a linear layer can have them"
            elif value.quantized.scale.ndim == 2 and node.op != "linear":
                reason = "only a linear layer can have scales by group"
            else:
                reason = objection(node)
            if reason is not None:
                cause = f"it cannot use the integer weights of '{value.name}', since {reason}"
                raise UnsupportedOp(target, node, cause, _WAY_OUT)


def int8_kernel_objection(
    node: Node, calibrated: bool = True, per_tensor: bool = False
) -> str | None:
    """Why a usual int8 kernel cannot run a layer that has integer weights, or None.

    `calibrated`: it rounds its input by a range. `per_tensor`: it also takes one scale for all.
    """
    weight, source = node["weight"].quantized, node["input"]
    per_channel = weight.axis == 0 and weight.scale.shape == weight.integers.shape[:1]
    if node.args.get("transposed"):
        return "it has no int8 kernel for a transposed convolution"
    if weight.bits == 4 or weight.scale.ndim == 2:
        return "4 bits and scales by group need the scheme 'weights', on onnx or openvino"
    if not (per_channel or (per_tensor and weight.scale.size == 1)):
        return "its int8 kernels need a scale for each output channel, along axis 0"
    if calibrated and not isinstance(node.block, Graph):
        return "it does not round inputs inside a branch or a loop"
    # Calibration never sees a constant, and the layer's result is then a constant too.
    if calibrated and source.range is None and source.data is None:
        return f"the layer's input '{source.name}' has no `range`"
    return None
