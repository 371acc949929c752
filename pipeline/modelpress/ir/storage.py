"""A graph on disk: its structure as JSON, and its arrays as safetensors."""

import json
import math
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from modelpress.errors import InputError, describe
from modelpress.host.schemes import GridSpec, Scheme
from modelpress.ir.graph import Block, Graph, Node, Value, has_zero_points
from modelpress.ir.types import Array, ModuleCall, QuantizedWeight, TensorType
from modelpress.ir.verify import InvalidGraph, verify_structure

FORMAT = 1
ZERO_POINT_FORMAT = 2
"""Only for graphs with zero points or `storage_only`, which a reader of format 1 would miss."""
PARTED_FORMAT = 3
"""Only for graphs that were saved `in_parts`."""
SMALLEST_PART = 1 << 16
STRUCTURE = "graph.json"
WEIGHTS = "weights.safetensors"
_SCHEME_FIELDS = ("weights", "activations", "static", "rounds_results")
_SCHEME_FLAGS = ("folds_zero_points", "integer_only")
"""Stored apart, and only if set, as earlier releases refuse other `scheme_fields`."""


def save_graph(graph: Graph, folder: Path, *, in_parts: bool = False) -> None:
    """Write the graph's two files into `folder`. The same graph gives the same bytes.

    `in_parts` gives each large array a file of its own, which the cache stores once for all graphs
    that have it, and leaves out weights that are just their integers times their scales.
    """
    verify_structure(graph)
    arrays: dict[str, Array] = {}
    constants = graph.constants()
    for value in constants:
        assert value.data is not None
        arrays[value.name] = value.data
        if value.quantized is not None:
            arrays[f"{value.name}:integers"] = value.quantized.integers
            arrays[f"{value.name}:scale"] = value.quantized.scale
            if value.quantized.zero_point is not None:
                arrays[f"{value.name}:zero_point"] = value.quantized.zero_point
    document = {
        "format": ZERO_POINT_FORMAT if any(map(_needs_format_2, constants)) else FORMAT,
        "output_names": graph.output_names,
        "dims": graph.dims,
        "scheme": graph.scheme,
        "portable": graph.portable,
        "lossy": graph.lossy,
        "constants": [_dump_value(value) for value in constants],
        **_dump_block(graph),
    }
    # With its declaration, integer weights can be built where the scheme is not installed.
    if graph.scheme and any(value.quantized for value in constants) and graph.scheme.declaration:
        fields = asdict(graph.scheme.declaration)
        document["scheme_fields"] = {name: fields[name] for name in _SCHEME_FIELDS}
        document |= {name: True for name in _SCHEME_FLAGS if fields[name]}
    folder.mkdir(parents=True, exist_ok=True)
    if in_parts and (parts := _save_parts(arrays, constants, folder)):
        document |= {"format": PARTED_FORMAT, "parts": parts}
    (folder / STRUCTURE).write_text(json.dumps(document, allow_nan=False), encoding="utf-8")
    save_file({name: np.asarray(a, order="C") for name, a in arrays.items()}, folder / WEIGHTS)
    # safetensors writes through a private temporary file, which other users could not read.
    (folder / WEIGHTS).chmod((folder / STRUCTURE).stat().st_mode)


def _save_parts(arrays: dict[str, Array], constants: list[Value], folder: Path) -> list[str]:
    """Take the large arrays out, and return the names of those that were written, in order."""
    for value in constants:
        weight, data = value.quantized, arrays[value.name]
        is_large = weight is not None and weight.integers.nbytes >= SMALLEST_PART
        if weight and is_large and data.dtype == np.float32 and (weight.dequantize() == data).all():
            del arrays[value.name]
    names = [name for name, array in arrays.items() if array.nbytes >= SMALLEST_PART]
    for number, name in enumerate(names):
        np.save(folder / f"{number}.npy", np.asarray(arrays.pop(name), order="C"))
    return names


def load_graph(folder: Path) -> Graph:
    """Read what `save_graph` wrote, or raise `InputError`."""
    try:
        document = json.loads((folder / STRUCTURE).read_bytes())
        if document["format"] not in (FORMAT, ZERO_POINT_FORMAT, PARTED_FORMAT):
            raise InputError(
                f"{folder / STRUCTURE} has graph format {document['format']!r}, and this release "
                f"reads formats up to {PARTED_FORMAT}. Upgrade modelpress."
            )
        parts = enumerate(document.get("parts", ()))
        arrays = load_file(folder / WEIGHTS) | {k: np.load(folder / f"{n}.npy") for n, k in parts}
        graph = _Reader(arrays).graph_from(document)
        verify_structure(graph)
    except _DAMAGE as error:
        raise InputError(
            f"{folder} does not hold a whole graph ({describe(error)}). Build it again."
        ) from error
    return graph


_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    SafetensorError,
    InvalidGraph,
)


def _needs_format_2(value: Value) -> bool:
    return has_zero_points(value) or bool(value.quantized and value.quantized.storage_only)


def _dump_value(value: Value) -> dict[str, Any]:
    optional = {
        "sequence": value.type.sequence or None,
        "parameter": value.parameter,
        "range": value.range,
        "quantized_axis": value.quantized.axis if value.quantized else None,
        "bits": value.quantized.bits if value.quantized else None,
        "zero_point": has_zero_points(value) or None,
        "storage_only": (value.quantized and value.quantized.storage_only) or None,
    }
    present = {key: item for key, item in optional.items() if item is not None}
    return {"name": value.name, "dtype": value.dtype, "shape": value.shape, **present}


def _dump_argument(argument: Any) -> Any:
    if isinstance(argument, Value):
        return {"value": argument.name}
    if isinstance(argument, list):
        return [_dump_argument(item) for item in argument]
    if isinstance(argument, float) and not math.isfinite(argument):
        return {"float": str(argument)}
    return argument


def _dump_block(block: Block) -> dict[str, Any]:
    nodes = [
        {
            "op": node.op,
            "args": {name: _dump_argument(argument) for name, argument in node.args.items()},
            "outputs": [_dump_value(value) for value in node.outputs],
            "blocks": [_dump_block(nested) for nested in node.blocks],
            "scope": [astuple(call) for call in node.scope],
        }
        for node in block.nodes
    ]
    return {
        "inputs": [_dump_value(value) for value in block.inputs],
        "nodes": nodes,
        "outputs": [value.name for value in block.outputs],
    }


def _read_scheme(document: dict[str, Any]) -> Scheme | str | None:
    name: str | None = document["scheme"]
    if name is None or "scheme_fields" not in document:
        return name
    fields = document["scheme_fields"]
    grids = {key: GridSpec(**item) for key, item in fields.items() if isinstance(item, dict)}
    flags = {flag: document.get(flag, False) for flag in _SCHEME_FLAGS}
    return Scheme(name=name, **fields | grids | flags)


class _Reader:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.graph = Graph()
        self.values: dict[str, Value] = {}

    def graph_from(self, document: dict[str, Any]) -> Graph:
        graph = self.graph
        graph.output_names = list(document["output_names"])
        graph.dims = dict(document["dims"])
        graph.scheme, graph.lossy = _read_scheme(document), document["lossy"]
        graph.portable = document["portable"]
        for entry in document["constants"]:
            value = self.define(entry)
            if "parts" in document and value.quantized and value.name not in self.arrays:
                value.data = value.quantized.dequantize()
            else:
                value.data = self.arrays[entry["name"]]
        self.fill(graph, document)
        return graph

    def define(self, entry: dict[str, Any]) -> Value:
        name = entry["name"]
        type = TensorType(entry["dtype"], tuple(entry["shape"]), entry.get("sequence", False))
        self.values[name] = value = self.graph.new_value(name, type)
        value.parameter = entry.get("parameter")
        if "range" in entry:
            low, high = entry["range"]
            value.range = (float(low), float(high))
        if "quantized_axis" in entry:
            integers, scale = self.arrays[f"{name}:integers"], self.arrays[f"{name}:scale"]
            zero_point = self.arrays[f"{name}:zero_point"] if entry.get("zero_point") else None
            axis, storage_only = entry["quantized_axis"], entry.get("storage_only", False)
            value.quantized = QuantizedWeight(
                integers, scale, axis, entry["bits"], zero_point, storage_only
            )
        return value

    def argument(self, entry: Any) -> Any:
        if isinstance(entry, dict):
            return float(entry["float"]) if "float" in entry else self.values[entry["value"]]
        return [self.argument(item) for item in entry] if isinstance(entry, list) else entry

    def fill(self, block: Block, document: dict[str, Any]) -> Block:
        block.inputs = [self.define(entry) for entry in document["inputs"]]
        for entry in document["nodes"]:
            args = {name: self.argument(item) for name, item in entry["args"].items()}
            blocks = [self.fill(Block(self.graph), nested) for nested in entry["blocks"]]
            outputs = [self.define(output) for output in entry["outputs"]]
            scope = [ModuleCall(*call) for call in entry["scope"]]
            block.insert(Node(entry["op"], args, outputs, blocks, scope))
        block.outputs = [self.values[name] for name in document["outputs"]]
        return block
