"""The table of rules. A rule takes the emitter, then the schema's arguments that it names."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar

from modelpress.aten.emitting.emitter import Emitter
from modelpress.aten.emitting.scalars import Number, Scalar
from modelpress.aten.errors import NoRule
from modelpress.aten.schemas import base_name, kind_of, parameters
from modelpress.ir.graph import Value
from modelpress.ir.nests import map_instances
from modelpress.torch_internals import schema_of

F = TypeVar("F", bound=Callable[..., Any])

_WITHOUT_EFFECT = {
    *("layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "requires_grad"),
    *("implicit", "benchmark", "deterministic", "cudnn_enabled", "cudnn_enable", "allow_tf32"),
    *("momentum", "sparse_grad", "scale_grad_by_freq", "sparse", "padding_idx", "generator"),
    "unsafe",
}
"""Arguments that never change what inference computes, so that a rule need not name them."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    kinds: dict[str, Any]
    """The `inspect.Parameter.kind` of each parameter after the emitter."""
    takes_numbers: bool
    fixed: dict[str, Any]


RULES: dict[str, Rule] = {}


def rule(*ops: str, takes_numbers: bool = False, **fixed: Any) -> Callable[[F], F]:
    """Register for `name` or `name.overload`. After the emitter, the rule's parameters get:

    - before a `/`, the schema's first arguments, for ops and overloads that name them differently
    - by name, what is `fixed` here and the schema's arguments, with `self` as `input`
    - as `op`, unless that is fixed, the name of the op that was called
    - as `**rest`, the other arguments, to be passed to something that refuses an unknown one

    Unless the rule `takes_numbers`, a number given for a tensor becomes a value first.
    """

    def register(function: F) -> F:
        _, *own = signature(function).parameters.values()
        kinds = {parameter.name: parameter.kind for parameter in own}
        RULES.update(dict.fromkeys(ops, Rule(function, kinds, takes_numbers, fixed)))
        return function

    return register


@rule("embedding", "gelu", "group_norm")
def same_op(g: Emitter, op: str, **args: Any) -> Value:
    """For a canonical op that has ATen's own name and arguments."""
    return g.op(op, **args)


def find(op: Any) -> Rule | None:
    name = base_name(op)
    return RULES.get(f"{name}.{schema_of(op).overload_name or 'default'}") or RULES.get(name)


def boxed(g: Emitter, number: Number) -> Value:
    """A number as a tensor, with the dtype that `torch.tensor` gives it."""
    value = g.tensor(number)
    return g.tensor(number, "float32") if value.dtype == "float64" else value


def as_declared(g: Emitter, parameter: Any, item: Any) -> Any:
    """Tracing passes sizes and literals where the schema wants tensors."""
    wants_tensor = kind_of(parameter) == "TensorType"
    return map_instances(Number, lambda number: boxed(g, number), item) if wants_tensor else item


def apply(g: Emitter, op: Any, args: dict[str, Any]) -> Any:
    """Run the op's rule. An argument that the rule would overlook makes it decline."""
    found = find(op)
    if found is None:
        raise NoRule("it has no rule")
    count = list(found.kinds.values()).count(Parameter.POSITIONAL_ONLY)
    takes_rest = Parameter.VAR_KEYWORD in found.kinds.values()
    taken = {}
    for place, (name, item) in enumerate(args.items()):
        parameter, key = parameters(op)[name], "input" if name == "self" else name
        has_effect = name not in _WITHOUT_EFFECT
        if place < count or key in found.kinds or (takes_rest and has_effect):
            taken[key] = item if found.takes_numbers else as_declared(g, parameter, item)
        elif has_effect and not _is_default(parameter, item):
            raise NoRule(f"its rule does not take '{name}'")
    operands = [taken.pop(key) for key in list(taken)[:count]]
    called = {"op": base_name(op)} if "op" in found.kinds else {}
    return found.function(g, *operands, **(taken | called | found.fixed))


def _is_default(parameter: Any, item: Any) -> bool:
    if isinstance(item, Value | Scalar):
        return False
    return item is None or (parameter.has_default_value() and item == parameter.default_value)
