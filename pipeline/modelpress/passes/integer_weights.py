"""Refusing the schemes and integer weights that a target cannot use."""

from collections.abc import Callable, Collection
from dataclasses import replace

from modelpress.errors import StageError
from modelpress.host.declarations import Stage
from modelpress.host.registry import registry
from modelpress.host.schemes import Scheme
from modelpress.ir.graph import Graph, Node, Value, has_zero_points
from modelpress.ops.trait import UnsupportedOp
from modelpress.passes.quantizers import is_quantized

_WAY_OUT = (
    "Change the stage that set `quantized` on this weight, so that it mends that or leaves the "
    "layer in float, or name a float graph in `from`."
)


def scheme_refusal(
    graph: Graph, target: str, takes: Callable[[Scheme], bool], needs: str
) -> str | None:
    """The message of the error to raise, if the graph has a scheme that the target does not take.

    `takes` judges a scheme by its fields, and `needs` says in words what it looks for. The message
    offers the installed schemes that pass.
    """
    if graph.scheme is None or ((own := graph.scheme.declaration) and takes(own)):
        return None
    declared = (item for plugin in registry().plugins for item in plugin.declarations)
    offers = [f"`scheme: {s.name}`" for s in declared if isinstance(s, Scheme) and takes(s)]
    cause = f"it needs {needs}" if own else "no installed plugin declares that scheme"
    other = f", or a quantize stage with {' or '.join(offers)}" if offers else ""
    return (
        f"{target} cannot use a graph quantized with `scheme: {graph.scheme}`: {cause}. "
        f"Use `from` to name a float graph{other}."
    )


def check_takes_zero_points(stage: Stage, graph: Graph) -> None:
    """Keep zero points from a target that may read only `integers` and `scale`."""
    if stage.gives != "build" or stage.zero_points:
        return
    for value in filter(has_zero_points, graph.constants()):
        node = value.users[0]
        way_out = "Use a scheme with symmetric weights, or name a float graph in `from`."
        raise UnsupportedOp(stage.name, node, "it cannot use weights with zero points", way_out)


def drop_stored_integers(graph: Graph) -> None:
    """Leave integers only to the layers that compute with them. The others read float weights."""
    for value in graph.constants():
        if not (storing := [node for node in value.users if _only_stores(node, value)]):
            continue
        if any(map(is_quantized, value.users)):
            value.replace_uses(graph.constant(value.data, value.name, value.parameter), storing)
        else:
            value.quantized = None


def _only_stores(node: Node, value: Value) -> bool:
    """So does a table that shares its integers with a layer that computes with them."""
    if value.quantized is None or node.args.get("weight") is not value or is_quantized(node):
        return False
    return value.quantized.storage_only or any(map(is_quantized, value.users))


def restore_storage_only(before: Graph, after: Graph) -> None:
    """Mark the weights again that a stage made anew from `integers` and `scale` alone."""
    marked = {v.name for v in before.constants() if v.quantized and v.quantized.storage_only}
    for value in after.constants() if after.scheme == before.scheme else ():
        if value.name in marked and value.quantized is not None:
            value.quantized = replace(value.quantized, storage_only=True)


def check_keeps_zero_points(before: Graph, after: Graph) -> None:
    """Find a stage that made new integer weights from `integers` and `scale` alone."""
    had = {value.name for value in before.constants() if has_zero_points(value)}
    for value in after.constants() if after.scheme == before.scheme else ():
        if value.name in had and value.quantized is not None and not has_zero_points(value):
            raise StageError(
                f"it dropped the zero points of '{value.name}'. Run it before `quantize`, or use "
                "a scheme with symmetric weights."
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
    rules that see to their integers themselves; those are given no zero points.
    """
    for value in graph.constants():
        if value.quantized is None:
            continue
        for node in value.users:
            if node.block is None or node.op == "size":
                continue
            if _only_stores(node, value):
                continue  # A target may write the floats instead.
            if node.op in exempt:
                reason = "a plugin's rule takes no zero points" if has_zero_points(value) else None
            elif graph.scheme is None:
                reason = "`graph.scheme` does not say what they were made for"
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
    if weight.bits <= 4 or weight.scale.ndim == 2:
        return "4 bits or fewer, and scales by group, need a scheme with float activations"
    if weight.zero_point is not None:
        return "its int8 kernels take no zero points"
    if not (per_channel or (per_tensor and weight.scale.size == 1)):
        return "its int8 kernels need a scale for each output channel, along axis 0"
    if calibrated and not isinstance(node.block, Graph):
        return "it does not round inputs inside a branch or a loop"
    # Calibration never sees a constant, and the layer's result is then a constant too.
    if calibrated and source.range is None and source.data is None:
        return f"the layer's input '{source.name}' has no `range`"
    return None
