"""Turning simulated roundings into real conversions, and letting kernels absorb them."""

from dataclasses import replace
from typing import Any

from modelpress.api import Builder, Graph, Node, Value, map_values
from modelpress_plugins.targets.mkldnn import dialect
from modelpress_plugins.targets.mkldnn.passes import low_precision_ops


def split_roundings(graph: Graph, given: frozenset[str]) -> bool:
    """round(x) becomes widen(narrow(x)). The narrow value keeps the name, for `probe`.

    Roundings named in `given` belong to the model, and stay as they are.
    """
    nodes = [node for node in graph.walk() if node.op in ("fake_quantize", "round_to")]
    nodes = [node for node in nodes if node.output.name not in given]
    for node in nodes:
        narrow, builder, users = node.output, Builder.at(node), list(node.output.users)
        wide_type, grid = narrow.type, {}
        narrowing, widening = dialect.TO_BF16, dialect.TO_FLOAT
        if node.op == "fake_quantize":
            narrowing, widening = dialect.QUANTIZE, dialect.DEQUANTIZE
            narrow.type = replace(wide_type, dtype="uint8")
            grid = {"scale": node["scale"], "zero_point": node["zero_point"]}
        args = {"input": node["input"], **grid}
        builder.block.insert(Node(narrowing, args, [narrow], scope=node.scope), node)
        wide = builder.node(widening, {"input": narrow, **grid}, [wide_type]).output
        narrow.replace_uses(wide, users)
        node.remove()
    return bool(nodes)


def absorb_conversions(graph: Graph) -> bool:
    """narrow(op(widen(x))) becomes op(x), for each op that has a kernel for narrow tensors."""
    changed = False
    for node in graph.walk():
        if node.op == dialect.RUN:
            changed |= _absorb_into_run(node)
        elif node.op == "size" and _widening(node["input"]):
            node.update(input=_narrow(node["input"]))
            changed = True
        else:
            changed |= _absorb_into_op(node)
    return changed


def _widening(value: Value) -> Node | None:
    return value.producer if value.producer and value.producer.op in dialect.WIDENING else None


def _narrow(wide: Value) -> Value:
    widening = _widening(wide)
    assert widening is not None, f"{wide!r} is not rounded"
    narrow: Value = widening["input"]
    return narrow


def _narrowing(value: Value) -> Node | None:
    user = value.sole_user
    near = user and value.producer and user.block is value.producer.block
    return user if user and near and user.op in dialect.NARROWING else None


def _grid(conversion: Node, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: item for name, item in conversion.args.items() if name != "input"}


def _take_over(node: Node, narrowings: list[Node]) -> None:
    node.outputs = [narrowing.output for narrowing in narrowings]
    for narrowing in narrowings:
        narrowing.output.producer = node
        narrowing.remove()


def _absorb_into_run(run: Node) -> bool:
    precision = dialect.prepack_of(run)["precision"]
    if precision == "fp32":
        return False
    run.update(input=_narrow(run["input"]))
    other, narrowing = run.args.get("other"), _narrowing(run.output)
    widening = other and _widening(other)
    # The sum reads and writes one buffer, so its operand and its result are narrow together.
    if narrowing is None or (other and not widening):
        assert precision == "int8", f"'{run.layer}' is not rounded as its kernel rounds"
        return True
    if gains := narrowing.args.get("gains"):
        axes = len(dialect.layer_args(run).get("stride", ()))
        if other or gains.rank != axes + 1:  # Only gains by channel are a post-op.
            return True
    if other and widening:
        run.update(other=_narrow(other), **_grid(widening, "other_"))
    run.update(**_grid(narrowing, "output_"))
    _take_over(run, [narrowing])
    return True


def _absorb_into_op(node: Node) -> bool:
    narrowings = [found for value in node.outputs if (found := _narrowing(value))]
    if not narrowings or len(narrowings) < len(node.outputs):
        return False
    is_uint8 = narrowings[0].op == dialect.QUANTIZE
    table = low_precision_ops.INT8_OPS if is_uint8 else low_precision_ops.BF16_OPS
    widenings = [_widening(value) for value in low_precision_ops.elements_of(node, table)]
    if not widenings or not all(w and _grid(w) == _grid(narrowings[0]) for w in widenings):
        return False
    node.update(**{name: map_values(node[name], _narrow) for name in table[node.op]})
    _take_over(node, narrowings)
    return True
