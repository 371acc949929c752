"""Writing `.ncnn.param` and `.ncnn.bin`, and checking what ncnn would trust blindly."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import Array
from modelpress_plugins.targets.ncnn.layers import LARGEST_FLOAT, SOURCES, Layer, Tagged

PARAM, BIN = "model.ncnn.param", "model.ncnn.bin"
TABLE_SIZE = 256
"""An array may be stored as this many floats, and a uint8 index for each element."""

_MAGIC = "7767517"
_FLAGS = {"float32": 0, "float16": 0x01306B47, "int8": 0x000D4B38, "uint8": 1}
_ARRAY_KEYS = -23300
_LOAD_TYPE, _TAGGED = 21, 0
_LARGE_CONSTANT = 2**14
"""In elements. A smaller one would save at most 48 kB."""
_NUMBER = r"[-+]?[0-9.]+(e[-+]?[0-9]+)?"
_ITEM = re.compile(rf'(-233|)([0-9]{{1,2}})=({_NUMBER}(,{_NUMBER})*|"[^"]*")')


def write_param(layers: Sequence[Layer], path: Path) -> None:
    lines = [_MAGIC, f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for layer in layers:
        words = [f"{layer.type:24}", f"{layer.name:24}", len(layer.inputs), len(layer.outputs)]
        words += [blob.name for blob in layer.inputs + layer.outputs]
        words += [_item(id, value) for id, value in sorted(layer.params.items())]
        lines.append(" ".join(map(str, words)))
    path.write_bytes("\n".join([*lines, ""]).encode())


def _item(id: int, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"{_ARRAY_KEYS - id}={','.join(map(_number, [len(value), *value]))}"
    if isinstance(value, str):
        # Before 20260114, ncnn reads past the closing quote of an expression without a comma.
        return f'{id}="{value}"' if "," in value else f'{id}="+({value},0)"'
    return f"{id}={_number(value)}"


def _number(value: Any) -> str:
    is_float = isinstance(value, float | np.floating)
    return f"{max(-LARGEST_FLOAT, min(value, LARGEST_FLOAT)):.8e}" if is_float else str(int(value))


def compact_large_constants(layers: Sequence[Layer], use_fp16: bool, use_tables: bool) -> None:
    """Tag the constants that then take much less room. Older releases read only bare float32."""
    for layer in layers:
        data = layer.weights[0] if layer.type == "MemoryData" else None
        if not isinstance(data, np.ndarray) or data.size < _LARGE_CONSTANT:
            continue
        if _stored(Tagged(data), use_fp16, use_tables)[-1].dtype != np.float32:
            layer.params[_LOAD_TYPE], layer.weights = _TAGGED, [Tagged(data)]


def write_bin(layers: Sequence[Layer], path: Path, use_fp16: bool, use_tables: bool) -> None:
    """Each tagged array takes the smallest of the allowed forms that loses nothing."""
    with path.open("wb") as file:
        for weight in (weight for layer in layers for weight in layer.weights):
            if isinstance(weight, Tagged):
                arrays = _stored(weight, use_fp16, use_tables)
                file.write(struct.pack("<I", _FLAGS[arrays[-1].dtype.name]))
            else:
                arrays = [np.asarray(weight, "<f4")]
            for array in arrays:
                file.write(array.tobytes() + bytes(-array.nbytes % 4))


def _stored(weight: Tagged, use_fp16: bool, use_tables: bool) -> list[Array]:
    if weight.is_int8:
        return [weight.array]
    full = np.asarray(weight.array, "<f4")
    if use_tables and (indexed := _as_table(full)):
        return indexed
    with np.errstate(over="ignore"):
        return [half if use_fp16 and np.array_equal(half := full.astype("<f2"), full) else full]


def _as_table(array: Array) -> list[Array] | None:
    """The table and the indices into it, if the array has few enough values for that to pay."""
    if array.size <= 4 * TABLE_SIZE or len(values := np.unique(array)) > TABLE_SIZE:
        return None
    table = np.pad(values, (0, TABLE_SIZE - len(values)))
    return [table, np.searchsorted(values, array).astype(np.uint8)]


class Line(NamedTuple):
    type: str
    name: str
    outputs: list[str]
    inputs: list[str]
    params: dict[int, str]


def read_param(text: str) -> list[Line]:
    """The layers. A fault on which ncnn would crash or make up numbers is a `ValueError`."""
    magic, counts, *rows, rest = text.split("\n") if text.count("\n") > 1 else ["", "", ""]
    if magic.strip() != _MAGIC or rest.strip():
        raise ValueError("it is cut short, or no ncnn file")
    lines, unread, made = [], set[str](), set[str]()
    for number, row in enumerate(rows, start=3):
        if not (words := row.split()):
            continue
        if len(words) < 4 or not (words[2].isdecimal() and words[3].isdecimal()):
            raise ValueError(f"line {number} is not a layer")
        middle, end = 4 + int(words[2]), 4 + int(words[2]) + int(words[3])
        inputs, outputs = words[4:middle], words[middle:end]
        if len(words) < end or not outputs or not all(map(_is_item, words[end:])):
            raise ValueError(f"line {number} has broken blob names or parameters")
        if not inputs and words[0] not in SOURCES:
            raise ValueError(f"line {number} has no input")
        if len(unread.intersection(inputs)) < len(inputs):
            raise ValueError(f"line {number} reads a blob that is missing or has another reader")
        unread.difference_update(inputs)
        unread.update(outputs)
        made.update(outputs)
        params = {int(id): text for id, _, text in (word.partition("=") for word in words[end:])}
        lines.append(Line(words[0], words[1], outputs, inputs, params))
    blobs = sum(len(line.outputs) for line in lines)
    if counts.split() != [str(len(lines)), str(blobs)] or blobs != len(made):
        raise ValueError(f"line 2 does not match its {len(lines)} layers and {len(made)} blobs")
    return lines


def _is_item(word: str) -> bool:
    match = _ITEM.fullmatch(word)
    if match is None or int(match[2]) > 31:
        return False
    return not match[1] or match[3].partition(",")[0] == str(match[3].count(","))
