"""The `ncnn` stage."""

import bisect
import functools
from collections.abc import Mapping, Sequence

from modelpress.api import (
    Context,
    Graph,
    InputError,
    Node,
    UnsupportedOp,
    Value,
    Written,
    add_zero_points,
    avoid_slow_int8,
    check_integer_weights,
    compute_single_positions,
    densify_masked_ops,
    dequantize_weights,
    fold_zero_points,
    int8_kernel_objection,
    lowering_rules,
    run_passes,
    scheme_refusal,
)
from modelpress_plugins.targets.ncnn import NcnnOptions, fp16, int8
from modelpress_plugins.targets.ncnn.batching import batch_axes, batch_dimension
from modelpress_plugins.targets.ncnn.blob_info import Details, Feed, Reading
from modelpress_plugins.targets.ncnn.files import (
    BIN,
    PARAM,
    compact_large_constants,
    write_bin,
    write_param,
)
from modelpress_plugins.targets.ncnn.fp16_choice import fp16_layers
from modelpress_plugins.targets.ncnn.fp16_marks import with_marks
from modelpress_plugins.targets.ncnn.layer_passes import finish
from modelpress_plugins.targets.ncnn.layers import SOURCES, Layer
from modelpress_plugins.targets.ncnn.lowering import lower
from modelpress_plugins.targets.ncnn.network import Network, Tensor
from modelpress_plugins.targets.ncnn.sizes import NeedsFixedSize, evaluate, is_fixed
from modelpress_plugins.targets.ncnn.slow_int8 import slower_in_int8
from modelpress_plugins.targets.ncnn.stored_weights import round_stored_weights
from modelpress_plugins.targets.ncnn.versions import oldest_runtime
from modelpress_plugins.targets.pnnx.conversion import operator_graph


def run(graph: Graph, options: NcnnOptions, context: Context) -> Written:
    int8.adopt_own_quantizers(graph)
    if refusal := scheme_refusal(graph, "ncnn", int8.takes, int8.NEEDS):
        raise InputError(refusal)
    check_integer_weights(graph, "ncnn", _objection, lowering_rules("ncnn"))
    run_passes(graph, [functools.partial(densify_masked_ops, with_layers=True)])
    is_narrowed = run_passes(graph, [compute_single_positions])
    batch = batch_dimension(graph)
    axes = batch_axes(graph, batch) if batch else {}
    use_fp16, is_int8 = options.precision == "fp16", graph.scheme is not None
    if is_int8:
        _prepare_int8(graph, options, context, batch if axes else None)
    run_passes(graph, [fp16.round_weights] * use_fp16)
    simulation = graph.copy() if is_int8 or use_fp16 or is_narrowed else None
    before = _names(graph)
    offsets = fold_zero_points(graph)
    unsimulated = _names(graph) - before
    net = lower(graph, operator_graph(graph), {batch: 1} if batch and axes else {})
    layers = finish(net.layers, [tensor.view() for tensor in net.outputs])
    compact_large_constants(layers, use_fp16 or is_int8, use_tables=is_int8)
    write_bin(layers, context.folder / BIN, use_fp16 or is_int8, use_tables=is_int8)
    details = Details(
        bin_bytes=(context.folder / BIN).stat().st_size,
        inputs=[_feed(net, value, axes) for value in graph.inputs],
        outputs=[_output(net, graph, index, axes) for index in range(len(graph.outputs))],
        smallest=_smallest(layers, graph.dims),
        values={k: v for k, v in _values(net, axes, offsets).items() if k not in unsimulated},
    )
    in_fp16: set[Layer] = set()
    if options.fp16_layers == "safe" and (data := context.splits.get("evaluation")):
        write_param(layers, context.folder / PARAM)
        in_fp16 = fp16_layers(layers, graph, net, context.folder, details, data)
    if options.fp16_layers == "safe":
        count = sum(layer.type not in SOURCES for layer in layers)
        reason = "" if context.splits.get("evaluation") else ", as no `data` gives their ranges"
        context.facts["fp16_on_arm"] = f"{len(in_fp16)} of {count} layers{reason}"
    layers = with_marks(layers, set(layers) - in_fp16)
    write_param(layers, context.folder / PARAM)
    details.layers = {layer.name: layer.module for layer in layers if layer.name != layer.module}
    stored = {"format": details.format, **details.model_dump(exclude_defaults=True)}
    return Written(
        "ncnn",
        "int8" if is_int8 else options.precision,
        simulation,
        stored,
        oldest_runtime=oldest_runtime(layers),
    )


def _prepare_int8(graph: Graph, options: NcnnOptions, context: Context, batch: str | None) -> None:
    """Make the graph compute what the build will."""
    if layers := avoid_slow_int8(graph, options, functools.partial(slower_in_int8, batch=batch)):
        context.facts["faster_in_float"] = layers
    place = functools.partial(int8.add_quantizers, batch=batch)
    run_passes(graph, [round_stored_weights, place, add_zero_points, dequantize_weights])


def _names(graph: Graph) -> set[str]:
    return {value.name for node in graph.nodes for value in node.outputs}


def _objection(node: Node) -> str | None:
    source = node["input"].producer
    return int8_kernel_objection(node, calibrated=source is None or source.op != "fake_quantize")


def _smallest(layers: Sequence[Layer], dims: Mapping[str, int]) -> dict[str, int]:
    sizes = [size for layer in layers for blob in layer.outputs for size in blob.layout]

    def fits(name: str, size: int) -> bool:
        known: dict[int, int] = {}
        return all(evaluate(item, {**dims, name: size}, known) > 0 for item in sizes)

    return {
        name: bisect.bisect_left(range(size), True, 1, key=functools.partial(fits, name))
        for name, size in dims.items()
    }


def _feed(net: Network, value: Value, axes: Mapping[str, int]) -> Feed:
    tables = [node["weight"].shape[0] for node in value.users if node.op == "embedding"]
    rank, vocabulary = len(net.tensor(value).layout), min(tables) if value in net.tokens else None
    return Feed(rank=rank, vocabulary=vocabulary, batch_axis=axes.get(value.name))


def _reading(tensor: Tensor, value: Value, blob: str, batch_axis: int | None) -> Reading | None:
    """None if the blob's sizes do not tell the value's."""
    dynamic = [axis - tensor.rank for axis, size in enumerate(tensor.shape) if not is_fixed(size)]
    if any(tensor.layout[axis:][:1] != (tensor.shape[axis],) for axis in dynamic[1:]):
        return None
    shape = [size if is_fixed(size) else None for size in tensor.shape]
    return Reading(blob=blob, shape=shape, dtype=value.dtype, batch_axis=batch_axis)


def _output(net: Network, graph: Graph, index: int, axes: Mapping[str, int]) -> Reading:
    value = graph.outputs[index]
    if reading := _reading(net.outputs[index], value, f"out{index}", axes.get(value.name)):
        return reading
    node = value.producer or Node("pnnx::Output", {})
    reason = "its result has too many dynamic axes"
    raise UnsupportedOp("ncnn", node, reason, NeedsFixedSize.way_out)


def _values(
    net: Network, axes: Mapping[str, int], offsets: Mapping[str, float]
) -> dict[str, Reading]:
    readings = {}
    for value, tensor in net.tensors.items():
        blob, axis = tensor.blob, axes.get(value.name)
        # Where the batch is merged with other axes, the order of the samples is unknown.
        is_whole = not axes or (axis is not None and tensor.shape[axis] == 1)
        if not (blob and blob.name and value.producer and is_whole):
            continue
        if reading := _reading(tensor, value, blob.name, axis):
            reading.offset = offsets.get(value.name, 0.0)
            if (rounded := blob.rounded_as) is None:
                readings[value.name] = reading
            elif rounded.producer and rounded.producer["input"] is value:
                reading.step = rounded.producer["scale"]
                readings[rounded.name] = reading
    return readings
