"""What each operator means in PyTorch."""

from collections.abc import Callable
from typing import Any

from modelpress_plugins.targets.pnnx.allowed_calls import (
    CONSTANTS,
    FUNCTIONS,
    MODULES,
    torch_operator,
)
from modelpress_plugins.targets.pnnx.expressions import parse_expression
from modelpress_plugins.targets.pnnx.operators import (
    EXPRESSION,
    TO_THE_END,
    Malformed,
    Operand,
    Operator,
)
from modelpress_plugins.targets.pnnx.param import LARGEST_RANK
from modelpress_plugins.targets.pnnx.python_calls import SELF, Call, Name, call

_SUBJECT_KEYS = ("input", "self", "tensor", "query", "condition")
_INTERPOLATIONS: dict[str, dict[str, Any]] = {
    "F.upsample": {},
    "F.upsample_nearest": {"mode": "nearest"},
    "F.upsample_bilinear": {"mode": "bilinear", "align_corners": True},
}


def is_known(type: str) -> bool:
    return type in MODULES | FUNCTIONS or type in _SPECIAL or torch_operator(type) is not None


def constructor_of(operator: Operator) -> Call | None:
    """How to make the operator's module, if it is one."""
    if operator.type not in MODULES:
        return None
    params = {key: _literal(value) for key, value in operator.params.items()}
    if "device" in params:
        raise Malformed("it may not name a device")
    layers = params.get("num_layers", 0)
    if not isinstance(layers, int) or layers > len(operator.tensors):
        raise Malformed("it has more layers than tensors")
    if operator.type == "nn.LayerNorm" and operator.tensors.keys() == {"weight"}:
        params["bias"] = False
    return Call(operator.type, (), params)


def forward_of(operator: Operator) -> Any:
    """The call that computes the operator's outputs: a tensor, or possibly nested tuples."""
    args, kwargs = _arguments(operator)
    if operator.type in _SPECIAL:
        try:
            return _SPECIAL[operator.type](operator, *args, **kwargs)
        except (TypeError, IndexError) as error:
            raise Malformed("its inputs or parameters do not suit its type") from error
    if operator.type in MODULES or operator.body is not None:
        return call(SELF, *operator.inputs)
    if operator.type in FUNCTIONS:
        return Call(operator.type, tuple(args), kwargs)
    if (overload := torch_operator(operator.type)) is not None:
        return Call(f"torch.ops.{overload}", tuple(args), kwargs)
    hint = ", unless a plugin registers it with torch" * ("::" in operator.type)
    raise Malformed(f"modelpress cannot run its type{hint}")


def _arguments(operator: Operator) -> tuple[list[Operand], dict[str, Any]]:
    keys = dict(operator.keys)
    if keys.get(0) in _SUBJECT_KEYS:
        del keys[0]
    args = [operand for position, operand in enumerate(operator.inputs) if position not in keys]
    kwargs = {key: _literal(value) for key, value in operator.params.items()}
    kwargs.update({key: operator.inputs[position] for position, key in keys.items()})
    return args, kwargs


def _literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(value)
    return Name(value) if isinstance(value, str) and value in CONSTANTS else value


def _attention(operator: Operator, *inputs: Operand, **given: Any) -> Call:
    masks = {key: given[key] for key in ("attn_mask", "key_padding_mask") if key in given}
    sources = [*inputs, *(given[key] for key in ("key", "value") if key in given)]
    query, key, value = (sources + [sources[-1]] * 2)[:3]
    options = {"need_weights": len(operator.outputs) > 1}
    if options["need_weights"] and len(operator.outputs[1].shape or ()) == 4:
        options["average_attn_weights"] = False
    return call(SELF, query, key, value, **masks, **options)


def _lstm(operator: Operator, *_: Operand, **__: Any) -> Call:
    input, *states = operator.inputs
    return call(SELF, input, tuple(states)) if states else call(SELF, input)


def _slices(given: dict[str, Any]) -> dict[int, Any]:
    """A slice or an index by axis, from the parameters for one axis or for several."""
    several = "dims" in given
    cuts: dict[int, Any] = {}
    for position, dim in enumerate(given["dims"] if several else [given.get("dim")]):
        start, end, step, select = (
            _item(given.get(f"{key}s"), position) if several else given.get(key)
            for key in ("start", "end", "step", "select")
        )
        if not isinstance(dim, int) or abs(dim) > LARGEST_RANK:
            raise Malformed(f"it has no axis {dim}")
        end = None if end == TO_THE_END else end
        cuts[dim] = slice(start or None, end, step) if select is None else select
    return cuts


def _item(items: Any, position: int) -> Any:
    if isinstance(items, Operand):
        return call("[]", items, position)
    return None if items is None or items[position] == TO_THE_END else items[position]


def _index(subject: Any, cuts: dict[int, Any]) -> Call:
    leading = [cuts.get(dim, slice(None)) for dim in range(max(cuts, default=-1) + 1)]
    trailing = [cuts.get(dim, slice(None)) for dim in range(min(cuts, default=0), 0)]
    return call("[]", subject, (*leading, *([..., *trailing] if trailing else [])))


def _overwrite(subject: Any, cuts: dict[int, Any], src: Any) -> Any:
    if not cuts:
        return call("Tensor.expand_as", src, subject)
    dim = max(cuts)  # Taking an index removes an axis, which must not renumber the others.
    rest, cut = {other: cuts[other] for other in cuts if other != dim}, cuts[dim]
    part = _overwrite(_index(subject, {dim: cut}), rest, src)
    if isinstance(cut, slice):
        return call("torch.slice_scatter", subject, part, dim, cut.start, cut.stop, cut.step or 1)
    return call("torch.select_scatter", subject, part, dim, cut)


def _method(name: str) -> Callable[..., Call]:
    """A method of one list, which pnnx's versions name in several ways. An empty one is None."""

    def term(_: Operator, subject: Operand, *args: Operand, **given: Any) -> Call:
        sizes = [*args, *given.values()][0]
        return call(name, subject, () if sizes is None else sizes)

    return term


def _advanced_index(operator: Operator, subject: Operand, *others: Operand, **given: Any) -> Call:
    """The indices are an operand, or a list in which None stands for a whole axis."""
    indices = given["expr"] if "expr" in given else others[0]
    if isinstance(indices, Operand):
        return call("torch.ops.aten.index.Tensor", subject, indices)
    parts = parse_expression(indices, operator.inputs)
    return call("[]", subject, tuple(slice(None) if part is None else part for part in parts))


def _interpolation(operator: Operator, *args: Operand, **given: Any) -> Call:
    return Call("F.interpolate", args, given | _INTERPOLATIONS[operator.type])


def _joining(operator: Operator, *args: Operand, dim: Any = 0) -> Call:
    return call(operator.type, list(args), dim=dim)


_METHODS = ("Tensor.reshape", "Tensor.permute", "Tensor.expand", "Tensor.repeat")
_SPECIAL: dict[str, Callable[..., Any]] = {
    EXPRESSION: lambda operator, *_, expr: parse_expression(expr, operator.inputs),
    "nn.MultiheadAttention": _attention,
    "nn.LSTM": _lstm,
    "Tensor.slice": lambda _, subject, **given: _index(subject, _slices(given)),
    "Tensor.slice_copy": lambda _, subject, src, **given: _overwrite(subject, _slices(given), src),
    "Tensor.index": _advanced_index,
    "Tensor.view": _method("Tensor.reshape"),
    **{name: _method(name) for name in _METHODS},
    **dict.fromkeys(_INTERPOLATIONS, _interpolation),
    "torch.cat": _joining,
    "torch.stack": _joining,
    "torch.einsum": lambda _, *args, equation: call("torch.einsum", equation, *args),
    "prim::Constant": lambda _, value=None: value,
    "prim::ListConstruct": lambda _, *items: list(items),
    "prim::TupleConstruct": lambda _, *items: items,
    "prim::ListUnpack": lambda _, items: items,
    "prim::TupleUnpack": lambda _, items: items,
}
COLLECTIONS = (EXPRESSION, "prim::Constant", "prim::ListConstruct", "prim::TupleConstruct")
"""Operators whose one output may be a whole list or tuple."""
