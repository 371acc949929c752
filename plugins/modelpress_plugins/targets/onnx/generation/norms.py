"""A residual sum and the RMS norm after it as one op, where the graph has seven."""

from modelpress.api import Builder, Graph, Node, Op, Value, remove_dead_code

_SCALED = Op("mul", other=Op("rsqrt", input=Op("add", input=Op("mean", input=Op("pow")))))


def fuse_rms_norms(graph: Graph) -> bool:
    """y = x * rsqrt(mean(x ** 2) + eps) * weight, for x = a + b."""
    changed = False
    for node in list(graph.nodes):
        if (nodes := _SCALED.match(node)) is None:
            continue
        _, _, shifted, mean, power = nodes
        x, eps = node["input"], _number(shifted["other"])
        is_norm = power["input"] is x and _number(power["other"]) == 2 and eps is not None
        if is_norm and x.rank == 3 and mean["dims"] == [2] and mean["keepdim"] and _is_sum(x):
            changed |= _fuse(node, x, eps)
    remove_dead_code(graph)
    return changed


def _fuse(scaling: Node, x: Value, eps: float | None) -> bool:
    assert x.producer is not None and x.data is None
    result, user = scaling.output, scaling.output.sole_user
    weights = [v for v in user.inputs if v.data is not None] if user and user.op == "mul" else []
    builder = Builder(scaling.block, x.producer, scaling.scope)  # type: ignore[arg-type]
    if user and weights and weights[0].shape == x.shape[2:]:
        result, weight = user.output, weights[0]
    else:
        weight = builder.op("full", size=[x.shape[2]], value=1.0, dtype=x.dtype)
    args = {"operands": [*x.producer.inputs, weight], "epsilon": eps}
    normalized, total = builder.node("SkipSimplifiedLayerNormalization", args, [x.type] * 2).outputs
    result.replace_uses(normalized)
    x.replace_uses(total)
    return True


def _is_sum(x: Value) -> bool:
    is_known = None not in x.shape and isinstance(x.shape[2], int) and x.dtype == "float32"
    if x.producer is None or x.producer.op != "add" or not is_known:
        return False
    return all(term.type == x.type for term in x.producer.inputs)


def _number(value: Value) -> float | None:
    return float(value.data.item()) if value.data is not None and value.data.size == 1 else None
