"""The text of `.pnnx.param`. Nothing in it is ever evaluated."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.pnnx.operators import Malformed, Operand, Operator

MAGIC = "7767517"
LARGEST_RANK = 32

SUFFIXES = {
    "float32": "f32",
    "float64": "f64",
    "float16": "f16",
    "bfloat16": "bf16",
    "int64": "i64",
    "int32": "i32",
    "int16": "i16",
    "int8": "i8",
    "uint8": "u8",
    "bool": "bool",
    "complex32": "c32",
    "complex64": "c64",
    "complex128": "c128",
    None: "null",
}
_DTYPES = {suffix: dtype for dtype, suffix in SUFFIXES.items()}
_WORDS = {"None": None, "()": None, "[]": None, "True": True, "False": False}

TensorSource = Callable[[Operator, str, tuple[int, ...], str], Array]
"""Fetches an operator's tensor, given its key, shape and dtype."""


def format_param(operators: Sequence[Operator]) -> str:
    counts = f"{len(operators)} {sum(len(operator.outputs) for operator in operators)}"
    return "\n".join([MAGIC, counts, *map(format_operator, operators), ""])


def format_operator(operator: Operator) -> str:
    operands = operator.inputs + operator.outputs
    words = [f"{operator.type:24}", f"{operator.name:24}"]
    words += [str(len(operator.inputs)), str(len(operator.outputs))]
    words += [operand.name for operand in operands]
    words += [f"{key}={_format_value(value)}" for key, value in sorted(operator.params.items())]
    for key, tensor in sorted(operator.tensors.items()):
        words.append(f"@{key}={_format_type(tensor.shape or (1,), tensor.dtype.name)}")
    words += [f"${key}={operator.inputs[at].name}" for at, key in sorted(operator.keys.items())]
    words += [f"#{o.name}={_format_type(o.shape, o.dtype)}" for o in operands if o.shape]
    return " ".join(words)


def _format_type(shape: Sequence[int | None], dtype: str | None) -> str:
    return f"({','.join('?' if size is None else str(size) for size in shape)}){SUFFIXES[dtype]}"


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({','.join(map(_format_value, value))})"
    if isinstance(value, str) and not re.fullmatch(r"\S+", value):
        raise Malformed(f"the format cannot hold the string {value!r}")
    return str(value)


def parse_param(text: str, fetch: TensorSource) -> list[Operator]:
    lines = text.split("\n")
    if lines[0].strip() != MAGIC:
        raise Malformed(f"line 1 is not {MAGIC}")
    if lines[-1].strip():
        raise Malformed(f"it ends in the middle of line {len(lines)}")
    header = re.fullmatch(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s*", lines[1])
    if header is None:
        raise Malformed("line 2 does not hold the numbers of operators and operands")
    operands: dict[str, Operand] = {}
    operators: dict[str, Operator] = {}
    for number, line in enumerate(lines[2:], start=3):
        if not line.strip():
            continue
        try:
            operator = _parse_operator(line.split(), operands, fetch)
            if operators.setdefault(operator.name, operator) is not operator:
                raise Malformed(f"a second operator is named '{operator.name}'")
        except Malformed as error:
            raise Malformed(f"line {number}: {error}") from error
    if (len(operators), len(operands)) != (int(header[1]), int(header[2])):
        raise Malformed(
            f"it announces {header[1]} operators and {header[2]} operands, "
            f"and has {len(operators)} and {len(operands)}"
        )
    return list(operators.values())


def _parse_operator(
    words: list[str], operands: dict[str, Operand], fetch: TensorSource
) -> Operator:
    if len(words) < 4:
        raise Malformed("expected a type, a name and the numbers of inputs and outputs")
    taken, given = _count(words[2]), _count(words[3])
    names, items = words[4 : 4 + taken + given], words[4 + taken + given :]
    if len(names) < taken + given:
        raise Malformed(f"expected {taken + given} operand names")
    operator = Operator(words[0], words[1])
    for name in names[:taken]:
        if name not in operands:
            raise Malformed(f"no earlier operator produces the operand '{name}'")
        operator.inputs.append(operands[name])
    for name in names[taken:]:
        if name in operands:
            raise Malformed(f"the operand '{name}' is produced twice")
        operands[name] = Operand(name)
        operator.outputs.append(operands[name])
    unnamed: dict[str, list[int]] = {}
    for position in reversed(range(taken)):
        unnamed.setdefault(names[position], []).append(position)
    for item in items:
        key, equals, text = item.partition("=")
        if not (key and equals and text):
            raise Malformed(f"'{item}' is not key=value")
        if key[0] == "@":
            shape, dtype = _parse_type(text)
            sizes = tuple(size for size in shape if size is not None)
            if dtype is None or sizes != shape:
                raise Malformed(f"the tensor '{key}' has no definite shape and dtype")
            operator.tensors[key[1:]] = fetch(operator, key[1:], sizes, dtype)
        elif key[0] == "$":
            if not unnamed.get(text):
                raise Malformed(f"'{item}' names none of the operator's inputs")
            operator.keys[unnamed[text].pop()] = key[1:]
        elif key[0] == "#":
            if key[1:] not in operands:
                raise Malformed(f"'{item}' describes no operand")
            operands[key[1:]].shape, operands[key[1:]].dtype = _parse_type(text)
        else:
            operator.params[key] = text if key == "expr" else _parse_value(text)
    return operator


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise Malformed(f"'{text}' is not a count")
    return int(text)


def _parse_type(text: str) -> tuple[tuple[int | None, ...], str | None]:
    match = re.fullmatch(r"\(([^()]*)\)(\w+)", text)
    if match is None or match[2] not in _DTYPES or text.count(",") >= LARGEST_RANK:
        raise Malformed(f"'{text}' is not a shape and a dtype, such as (1,3)f32")
    sizes = match[1].split(",") if match[1] else []
    shape = tuple(None if size == "?" or size[:1] == "%" else _count(size) for size in sizes)
    return shape, _DTYPES[match[2]]


def _parse_value(text: str) -> Any:
    if text in _WORDS or "%" in text or text[0] not in "([":
        return _parse_scalar(text)
    if text[-1] not in ")]":
        raise Malformed(f"the list '{text}' is not closed")
    return [_parse_scalar(item) for item in text[1:-1].split(",")]


def _parse_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    is_number = re.match(r"-?[0-9]|-?(inf|nan)$", text) and "%" not in text
    return parse_number(text) if is_number else text


def parse_number(text: str) -> int | float:
    try:
        return int(text) if re.fullmatch(r"-?[0-9]{1,19}", text) else float(text)
    except ValueError:
        raise Malformed(f"'{text}' is not a number") from None


def literal_of(array: Array) -> int | float | None:
    """A one-element array as the shortest number that gives it back, if the format has one."""
    item = array.reshape(())[()]
    if array.dtype.kind == "f":
        return float(str(item)) if math.isfinite(item) else None
    is_small = array.dtype.kind in "iu" and abs(int(item)) <= np.iinfo(np.int32).max
    return int(item) if is_small else None
