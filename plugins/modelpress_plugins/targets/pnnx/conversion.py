"""From the graph to the operator graph: calls of known modules whole, the rest node by node."""

import itertools
import logging
from collections.abc import Iterable, Sequence

from modelpress.api import Graph, ModuleCall, Node, lowering_rules
from modelpress_plugins.targets.pnnx import functions, layers, modules
from modelpress_plugins.targets.pnnx.calls import is_known
from modelpress_plugins.targets.pnnx.emitter import Emitter, OperatorSpec
from modelpress_plugins.targets.pnnx.module_matching import CapturedCall
from modelpress_plugins.targets.pnnx.operators import Operator, body_key
from modelpress_plugins.targets.pnnx.unmapped_ops import emit_unmapped

log = logging.getLogger(__name__)


def operator_graph(graph: Graph, moduleop: Sequence[str] = ()) -> list[Operator]:
    """Every node ends up in the `nodes` of one operator, even if no file could express it."""
    reserved = {n.scope[-1].path for n in graph.nodes if n.scope and n.op in layers.RULES}
    pnnx = Emitter(graph.inputs, reserved)
    _Converter(moduleop).convert(pnnx, graph.nodes, 0)
    return pnnx.finish(graph.outputs)


def name_of(cls: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is the class's whole path, or the end of it."""
    return next((name for name in names if f".{as_written(cls)}".endswith(f".{name}")), None)


def as_written(cls: str) -> str:
    """The host imports a recipe's `model.py` as `_recipe_model`, which its author need not know."""
    return cls.removeprefix("_recipe_")


class _Converter:
    def __init__(self, moduleop: Sequence[str]) -> None:
        self.moduleop = moduleop
        self.added = lowering_rules("pnnx")
        self.op_rules = functions.RULES | layers.RULES | self.added

    def convert(self, pnnx: Emitter, nodes: Sequence[Node], depth: int) -> None:
        def call_of(node: Node) -> tuple[ModuleCall, ...]:
            # A target's quantizer has a module's scope, and is no part of what that module does.
            return () if node.op == "fake_quantize" else node.scope[depth : depth + 1]

        for scope, run in itertools.groupby(nodes, call_of):
            group = list(run)
            if not scope:
                for node in group:
                    self.convert_node(pnnx, node)
            elif self.convert_call(pnnx, CapturedCall(scope[0], group), depth):
                pnnx.operators[-1].nodes = group
            else:
                self.convert(pnnx, group, depth + 1)

    def convert_node(self, pnnx: Emitter, node: Node) -> None:
        count, rule = len(pnnx.operators), self.op_rules.get(node.op)
        result = (rule(pnnx, node) if rule else None) or emit_unmapped(pnnx, node)
        results = result if isinstance(result, list | tuple) else [result]
        if len(pnnx.operators) == count:  # The rule handed back its inputs.
            results = [pnnx.add("torch.clone", item) for item in results]
        for value, item in zip(node.outputs, results, strict=True):
            pnnx.bind(value, pnnx.operand(item))
        pnnx.operators[-1].nodes = [node]

    def convert_call(self, pnnx: Emitter, call: CapturedCall, depth: int) -> bool:
        is_outermost = pnnx.within is None
        if not call.outputs:
            return False
        if is_outermost and (type := name_of(call.cls, self.moduleop)):
            self.keep_whole(pnnx, call, call.candidate(type), depth)
            return True
        added = name_of(call.cls, self.added)
        rule = self.added[added] if added else modules.RULES.get(call.cls)
        candidate = None
        for candidate in (rule and rule(call)) or ():
            if not is_known(candidate.type):
                if is_outermost:
                    self.keep_whole(pnnx, call, candidate, depth)
                return is_outermost
            if slots := call.slots_of(candidate):
                pnnx.add_module(candidate, call.path, slots)
                return True
        if candidate is not None:
            log.debug("pnnx keeps '%s' as functions: no %s gives its numbers", call.path, call.cls)
        return False

    def keep_whole(self, pnnx: Emitter, call: CapturedCall, spec: OperatorSpec, depth: int) -> None:
        """Add the call as one operator, with its nodes as that operator's body."""
        inner = Emitter(call.inputs, within=call.path)
        self.convert(inner, call.nodes, depth + 1)
        body = inner.finish(call.outputs)
        tensors = {body_key(op, key): data for op in body for key, data in op.tensors.items()}
        whole = spec._replace(inputs=call.inputs, tensors={**(spec.tensors or {}), **tensors})
        pnnx.add_module(whole, call.path, call.outputs)
        pnnx.operators[-1].body = body
