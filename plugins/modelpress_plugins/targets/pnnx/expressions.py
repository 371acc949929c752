"""The parser of `pnnx.Expression`: `add(@0,mul(@1,2.5))`, `[size(@0,0),-1]`."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from modelpress_plugins.targets.pnnx.operators import Malformed, Operand
from modelpress_plugins.targets.pnnx.param import parse_number
from modelpress_plugins.targets.pnnx.python_calls import INFIX, Call, call

DEEPEST = 100

_RENAMED = {
    "max": "maximum",
    "min": "minimum",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_BINARY = {"pow", "fmod", "atan2", "logaddexp", "maximum", "minimum", *_RENAMED}
UNARY = {
    *("neg", "abs", "sign", "square", "sqrt", "rsqrt", "reciprocal", "exp", "expm1", "log"),
    *("log10", "log1p", "erf", "floor", "ceil", "round", "trunc", "sin", "cos", "tan", "sinh"),
    *("cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
}


def parse_expression(text: str, inputs: Sequence[Operand]) -> Any:
    tokens = deque(re.findall(r"[^][(),]+|.", text))
    term = _parse(tokens, inputs, 0)
    if tokens:
        raise Malformed(f"its expression goes on after its end, at '{tokens[0]}'")
    return term


def _parse(tokens: deque[str], inputs: Sequence[Operand], depth: int) -> Any:
    if not tokens or depth > DEEPEST:
        raise Malformed("its expression is cut short or nested too deeply")
    token = tokens.popleft()
    if token == "[":
        return list(map(_as_item, _arguments(tokens, inputs, depth, "]")))
    if token == "None":
        return None
    if tokens and tokens[0] == "(":
        tokens.popleft()
        return _function(token, _arguments(tokens, inputs, depth, ")"))
    if not token.startswith("@"):
        return parse_number(token)
    if not re.fullmatch(r"@[0-9]{1,9}", token) or int(token[1:]) >= len(inputs):
        raise Malformed(f"its expression reads '{token}', which is none of its inputs")
    return inputs[int(token[1:])]


def _arguments(tokens: deque[str], inputs: Sequence[Operand], depth: int, end: str) -> list[Any]:
    arguments: list[Any] = []
    while not (tokens and tokens[0] == end):
        if arguments and (not tokens or tokens.popleft() != ","):
            raise Malformed(f"its expression lacks a ',' or a '{end}'")
        arguments.append(_parse(tokens, inputs, depth + 1))
    tokens.popleft()
    return arguments


def _function(name: str, args: list[Any]) -> Call:
    if any(isinstance(arg, list) for arg in args):
        raise Malformed(f"its expression gives a list to '{name}'")
    match args:
        case [tensor, dim] if name == "size":
            return call("torch.tensor", call("Tensor.size", tensor, dim))
        case [number] if name == "int":
            return call("int", number)
        case [left, right] if name in INFIX:
            # Only a tensor keeps `*` from repeating a list that an operand holds.
            return call(name, _as_tensor(left), right)
        case [left, right] if name in _BINARY:
            keeps_number = name in ("pow", "fmod")
            right = right if keeps_number else _as_tensor(right)
            return call(f"torch.{_RENAMED.get(name, name)}", _as_tensor(left), right)
        case [operand] if name in UNARY:
            return call(f"torch.{name}", _as_tensor(operand))
    raise Malformed(f"its expression has no function '{name}' of {len(args)} arguments")


def _is_tensor(term: Any) -> bool:
    if isinstance(term, Operand):
        return term.dtype is not None
    return isinstance(term, Call) and term.function != "int"


def _as_tensor(term: Any) -> Any:
    return term if _is_tensor(term) else call("torch.as_tensor", term)


def _as_item(term: Any) -> Any:
    """A list holds sizes or scales as numbers, and only indices as tensors."""
    is_index = isinstance(term, Operand) and bool(term.shape)
    return call("Tensor.item", term) if _is_tensor(term) and not is_index else term
