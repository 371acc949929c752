"""The table of rules, by op."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from modelpress_plugins.importers.onnx.emitter import Emitter
from modelpress_plugins.importers.onnx.errors import Unsupported

F = TypeVar("F", bound=Callable[..., Any])

_WITHOUT_EFFECT = {"momentum", "round_mode", "saturate", "seed", "stash_type"}
"""Attributes that concern only training, the precision of sums, or types that no graph holds."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    parameters: Mapping[str, Parameter]
    fixed: dict[str, Any]


RULES: dict[str, Rule] = {}


def rule(*ops: str, **fixed: Any) -> Callable[[F], F]:
    """Register for `Name` or `domain::Name`. After the emitter, the rule's parameters get:

    - by position, the node's inputs, with None for one that is left out
    - by name, its attributes and what is `fixed` here. A subgraph is a function to call
    - as `opset` and `node`, if it has those, the opset's version and the node itself

    It returns a tensor, a list of the outputs, or `NotImplemented` to leave the node to ONNX's own
    definition of the op. A node with an attribute that the rule does not name is refused.
    """

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(ops, Rule(function, signature(function).parameters, fixed)))
        return function

    return register


def apply(
    g: Emitter, op: str, attributes: Mapping[str, Any], node: ir.Node, opset: int, *inputs: Any
) -> Any:
    function, parameters, fixed = RULES[op]
    takes_rest = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    given = {name: item for name, item in attributes.items() if name not in _WITHOUT_EFFECT}
    if not takes_rest and (unknown := given.keys() - parameters.keys()):
        raise Unsupported(f"its attribute '{min(unknown)}' has no rule")
    context = {"opset": opset, "node": node}
    context = {name: item for name, item in context.items() if name in parameters}
    return function(g, *inputs, **given, **context, **fixed)
