"""Values and times by layer, from LiteRT and the file as it is on disk."""

import copy
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.litert.flatbuffer import AlignedBuffer, packed, table
from modelpress_plugins.targets.litert.runtime import FILE, LoadedModel, as_in_file

_PROFILED_CALLS = 9


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    """Run with every tensor that holds a graph value as an output."""
    model, held = _read(folder), info.details["values"]
    arrays = _tensors(model, [index for index, _ in held.values()], as_in_file(info, inputs))
    values = {}
    for name, (index, order) in held.items():
        array, grid = arrays[index], model.subgraphs[0].tensors[index].quantization
        if grid is not None:
            array = (array.astype(np.float32) - int(grid.zeroPoint[0])) * grid.scale[0]
        values[name] = array.transpose(np.argsort(order)) if order else array
    return values


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    """Median milliseconds by layer. LiteRT's Python has no profiler, so each one runs alone."""
    model = _read(folder)
    operators, parts = iter(model.subgraphs[0].operators), []
    for layer, count in info.details["layers"]:
        parts.append((layer, *_part(model, list(itertools.islice(operators, count)))))
    wanted = [index for _, _, reads in parts for index in reads]
    arrays = _tensors(model, wanted, as_in_file(info, inputs))
    milliseconds: dict[str, float] = defaultdict(float)
    for layer, part, reads in parts:
        for position, index in zip(part.subgraphs[0].inputs, reads, strict=True):
            part.subgraphs[0].tensors[position].shape = list(arrays[index].shape)
        loaded, times = LoadedModel(packed(part), threads), []
        for _ in range(_PROFILED_CALLS):
            loaded.feed([arrays[index] for index in reads])
            start = time.perf_counter()
            loaded.interpreter.invoke()
            times.append((time.perf_counter() - start) * 1000)
        milliseconds[layer] += statistics.median(times)
    return dict(milliseconds)


def _read(folder: Path) -> schema.ModelT:
    model = schema.ModelT.InitFromPackedBuf((folder / FILE).read_bytes())
    model.buffers = [table(AlignedBuffer, data=buffer.data) for buffer in model.buffers]
    model.signatureDefs = model.metadata = None
    return model


def _tensors(model: schema.ModelT, wanted: Sequence[int], inputs: list[Array]) -> dict[int, Array]:
    graph = model.subgraphs[0]
    given = dict(zip(map(int, graph.inputs), inputs, strict=True))
    graph.outputs = sorted({*wanted, *map(int, graph.outputs)} - set(given))
    return given | dict(zip(graph.outputs, LoadedModel(packed(model), None)(inputs), strict=True))


def _part(
    model: schema.ModelT, operators: list[schema.OperatorT]
) -> tuple[schema.ModelT, list[int]]:
    """A model of these operators alone, and the whole one's tensors that are its inputs."""
    whole = model.subgraphs[0]
    made = {int(index) for operator in operators for index in operator.outputs}
    read = {int(index) for operator in operators for index in operator.inputs}
    # Stored weights are widened where they are first read, which may be in an earlier layer.
    widening = [
        operator
        for operator in whole.operators
        if operator.outputs[0] in read - made
        and all(whole.tensors[index].buffer for index in operator.inputs)
    ]
    made |= {int(operator.outputs[0]) for operator in widening}
    read |= {int(index) for operator in widening for index in operator.inputs}
    places = {index: place for place, index in enumerate(sorted(made | read))}
    tensors, buffers = [copy.copy(whole.tensors[index]) for index in places], model.buffers[:1]
    for tensor in tensors:
        if tensor.buffer:
            buffers.append(model.buffers[tensor.buffer])
            tensor.buffer = len(buffers) - 1
    copies = list(map(copy.copy, widening + operators))
    for operator in copies:
        operator.inputs = [places[index] for index in operator.inputs]
        operator.outputs = [places[index] for index in operator.outputs]
    reads = [index for index in sorted(read - made) if not whole.tensors[index].buffer]
    graph = table(
        schema.SubGraphT,
        tensors=tensors,
        operators=copies,
        inputs=[places[index] for index in reads],
        outputs=[places[index] for index in sorted(made - read)],
    )
    part = copy.copy(model)
    part.subgraphs, part.buffers = [graph], buffers
    return part, reads
