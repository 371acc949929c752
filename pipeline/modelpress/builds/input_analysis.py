"""Working out from a graph which inputs its build must refuse."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.ir.graph import Block, Graph, Node, Value, map_values
from modelpress.ops.registry import ops_tagged
from modelpress.serving.input_checks import OPS, Formula, InputChecks, Lookup

_LARGEST_CONSTANT = 4096
"""In elements, since `build.json` holds them as text."""
_LONGEST_CHAIN = 64
"""Of formulas, which run in every call."""
_EXACT_ONLY_IN_INTEGERS = {"sum", "cumsum", "arange", "floor_divide", "remainder"}

_PICKS = {"slice", "select", "split", "index_select"}
_FALSE_FOR_NAN = {"lt", "le", "gt", "ge", "logical_and"}
_NAN_AWARE = ("isnan", "isinf", "aten::isfinite", "aten::nan", "aten::fmax", "aten::fmin")


def input_checks_of(graph: Graph, keeps_nan: bool, keeps_float64: bool = True) -> InputChecks:
    """The flags are those of the build's `Runtime`."""
    formulas = _Formulas(graph)
    lookups = list(_lookups(graph, formulas, []))
    no_nan = {}
    for value in graph.inputs:
        parts = _parts_read(value, formulas) if value.dtype.startswith("float") else []
        if names := [part.name for part in parts if not _handles_nan(graph, part, keeps_nan)]:
            no_nan[value.name] = names
    roots = [name for names in no_nan.values() for name in names]
    for lookup in lookups:
        roots += [lookup.indices, *(condition for condition, _ in lookup.when)]
    narrowed = [x.name for x in graph.inputs if x.dtype == "float64" and not keeps_float64]
    return InputChecks(
        lookups=lookups, no_nan=no_nan, narrowed=narrowed, formulas=formulas.leading_to(roots)
    )


class _Formulas:
    """The values that NumPy can compute from the inputs exactly as the model does."""

    def __init__(self, graph: Graph) -> None:
        self._inputs = [value.name for value in graph.inputs]
        self._values: dict[str, Value] = {}
        self._depths = dict.fromkeys(self._inputs, 0)
        self._sources = {name: {name} for name in self._inputs}
        self.read_content = set(self._inputs)
        """The values that depend on more than the inputs' sizes."""
        for value in graph.constants():
            assert value.data is not None
            if value.data.size <= _LARGEST_CONSTANT and np.isfinite(value.data).all():
                self._add(value, [])
        for node in graph.walk():
            if _is_followed(node) and all(value in self for value in node.inputs):
                for value in node.outputs:
                    self._add(value, [operand.name for operand in node.inputs])
                    if node.op != "size" and self.read_content & {v.name for v in node.inputs}:
                        self.read_content.add(value.name)

    def _add(self, value: Value, operands: Sequence[str]) -> None:
        depth = 1 + max((self._depths[name] for name in operands), default=0)
        if depth <= _LONGEST_CHAIN:
            self._values[value.name], self._depths[value.name] = value, depth
            self._sources[value.name] = set().union(*(self._sources[name] for name in operands))

    def __contains__(self, value: Value) -> bool:
        return value.name in self._depths

    def inputs_of(self, value: Value) -> list[str]:
        return [name for name in self._inputs if name in self._sources[value.name]]

    def leading_to(self, roots: Iterable[str]) -> dict[str, Formula]:
        needed = set(roots)
        for name, value in reversed(self._values.items()):
            if name in needed and value.producer is not None:
                needed.update(operand.name for operand in value.producer.inputs)
        return {name: _formula(value) for name, value in self._values.items() if name in needed}


def _is_followed(node: Node) -> bool:
    has_floats = any(value.dtype.startswith("float") for value in node.inputs)
    literals = [item for item in node.args.values() if isinstance(item, float)]
    return (
        node.op in OPS
        and not (has_floats and node.op in _EXACT_ONLY_IN_INTEGERS)
        and all(map(math.isfinite, literals))  # JSON has no others.
    )


def _formula(value: Value) -> Formula:
    node = value.producer
    if node is None:
        data = np.ravel(np.asarray(value.data)).tolist()
        return Formula(
            op="constant", args={"data": data, "shape": list(value.shape), "dtype": value.dtype}
        )
    args: dict[str, Any] = map_values(node.args, lambda operand: {"value": operand.name})
    if node.op == "split":
        args["output"] = node.outputs.index(value)
    return Formula(op=node.op, args=args)


def _lookups(block: Block, formulas: _Formulas, when: list[tuple[str, bool]]) -> Iterator[Lookup]:
    """Not those in loops, or in branches of which only the runtime can tell whether they run."""
    for node in block.nodes:
        if node.op == "if" and node["condition"] in formulas:
            for branch, taken in zip(node.blocks, (True, False), strict=True):
                yield from _lookups(branch, formulas, [*when, (node["condition"].name, taken)])
        if node.op == "embedding" or (node.op.startswith("aten::") and "embedding_bag" in node.op):
            table, dim, indices = node["weight"], 0, node["indices"]
        elif node.op in ("select", "index_select", "gather"):
            table, dim, indices = node["input"], node["dim"], node["index"]
        else:
            continue
        if not isinstance(indices, Value) or indices not in formulas or table.shape[dim] is None:
            continue
        # Of the indices that follow from sizes alone, only positions can outgrow their table.
        can_miss = indices.name in formulas.read_content or table.data is not None
        if can_miss and (inputs := formulas.inputs_of(indices)):
            yield Lookup(
                layer=node.layer,
                indices=indices.name,
                inputs=inputs,
                size=table.shape[dim],
                wraps=node.op in ("select", "index_select"),
                when=when,
            )


def _parts_read(value: Value, formulas: _Formulas) -> list[Value]:
    """The value itself or, if the model only picks from it, what it picks."""
    users = [user for user in dict.fromkeys(value.users) if user.op != "size"]
    if all(
        u.op in _PICKS and isinstance(u.block, Graph) and u.outputs[0] in formulas for u in users
    ):
        return [part for user in users for v in user.outputs for part in _parts_read(v, formulas)]
    return [value]


def _handles_nan(graph: Graph, value: Value, keeps_nan: bool) -> bool:
    """Whether the model tests what it makes of the value for NaN, or masks it before any layer."""
    reached = _reached(graph, value, set())
    if keeps_nan and any(_tests_for_nan(user) for each in reached for user in each.users):
        return True
    early = _reached(graph, value, ops_tagged("product", "attention", "recurrent"))
    return any(
        user.op == "where" and each is not user["condition"] and _masks(user, reached, keeps_nan)
        for each in early
        for user in each.users
    )


def _masks(where: Node, reached: set[Value], keeps_nan: bool) -> bool:
    """Whether it can put a number in the place of a NaN in one of the values `reached`."""
    condition = where["condition"]
    if condition not in reached:
        return not reached.issuperset([where["input"], where["other"]])
    fails_on_nan = condition.producer is not None and condition.producer.op in _FALSE_FOR_NAN
    return keeps_nan and fails_on_nan and where["other"] not in reached


def _reached(graph: Graph, start: Value, barriers: Collection[str]) -> set[Value]:
    """The values that are computed from `start` without passing one of those ops."""
    owners = {block: node for node in graph.walk() for block in node.blocks}
    reached, pending = {start}, [start]
    while pending:
        for user in pending.pop().users:
            node = owners.get(user.block, user) if user.op == "return" and user.block else user
            if node.op != "size" and node.op not in barriers:
                made = {*node.outputs, *(v for block in node.blocks for v in block.inputs)}
                pending += made - reached
                reached |= made
    return reached


def _tests_for_nan(node: Node) -> bool:
    if node.op in ("eq", "ne"):
        return node["input"] is node["other"]
    if node.op == "lt":  # `isfinite` is imported as abs(x) < inf.
        return node["other"].data is not None and bool(np.isposinf(node["other"].data).all())
    return node.op.startswith(_NAN_AWARE)
