"""The table of rules. A rule takes the emitter, then the schema's arguments that it names."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import Number, Scalar
from modelpress.aten.errors import NoRule
from modelpress.aten.schemas import base_name, kind_of, parameters
from modelpress.ir.graph import Value
from modelpress.torch_internals import schema_of

F = TypeVar("F", bound=Callable[..., Any])

_WITHOUT_EFFECT = {
    *("layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "requires_grad"),
    *("implicit", "benchmark", "deterministic", "cudnn_enabled", "cudnn_enable", "allow_tf32"),
    *("momentum", "sparse_grad", "scale_grad_by_freq", "sparse", "padding_idx", "generator"),
}
"""Arguments that never change what inference computes, so that a rule need not name them."""


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    names: frozenset[str]
    takes_numbers: bool


RULES: dict[str, Rule] = {}


def rule(*ops: str, takes_numbers: bool = False) -> Callable[[F], F]:
    """Register for `name` or `name.overload`. The schema's `self` is passed as `input`.

    Unless the rule `takes_numbers`, a number given for a tensor becomes a value first.
    """

    def register(function: F) -> F:
        names = frozenset(list(inspect.signature(function).parameters)[1:])
        RULES.update(dict.fromkeys(ops, Rule(function, names, takes_numbers)))
        return function

    return register


def find(op: Any) -> Rule | None:
    name = base_name(op)
    return RULES.get(f"{name}.{schema_of(op).overload_name or 'default'}") or RULES.get(name)


def boxed(g: Emitter, number: Number) -> Value:
    """A number as a tensor, with the dtype that `torch.tensor` gives it."""
    value = g.tensor(number)
    return g.tensor(number, "float32") if value.dtype == "float64" else value


def apply(g: Emitter, op: Any, args: dict[str, Any]) -> Any:
    """Run the op's rule. An argument that the rule would overlook makes it decline."""
    found = find(op)
    if found is None:
        raise NoRule("it has no rule")
    taken = {}
    for name, item in args.items():
        parameter, key = parameters(op)[name], "input" if name == "self" else name
        if key in found.names:
            is_tensor = kind_of(parameter) == "TensorType" and not found.takes_numbers
            taken[key] = _as_tensors(g, item) if is_tensor else item
        elif name not in _WITHOUT_EFFECT and not _is_default(parameter, item):
            raise NoRule(f"its rule does not take '{name}'")
    return found.function(g, **taken)


def _as_tensors(g: Emitter, item: Any) -> Any:
    if isinstance(item, list):
        return [_as_tensors(g, part) for part in item]
    return boxed(g, item) if isinstance(item, Number) else item


def _is_default(parameter: Any, item: Any) -> bool:
    if isinstance(item, Value | Scalar):
        return False
    return item is None or (parameter.has_default_value() and item == parameter.default_value)
