"""Values and times by layer, from ONNX Runtime and the files as they are on disk."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.onnx.names import FILE, is_graph_value, layer_of
from modelpress_plugins.targets.onnx.runtime import feed, open_session, session_options

_PROFILED_CALLS = 11


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    """Run with every graph value as an output, but for those inside an int8 kernel."""
    model = onnx.load(folder / FILE, load_external_data=False)
    graph = model.graph
    tensors = {value.name for value in graph.value_info if value.type.HasField("tensor_type")}
    hidden = _inside_int8_kernels(graph)
    wanted: dict[str, str] = {}
    for node in list(graph.node):
        for name in node.output:
            if name not in tensors or not is_graph_value(name) or name in hidden:
                continue
            wanted[name] = name
            if node.op_type == "DequantizeLinear":
                # The original must stay free to merge with the kernel that reads it.
                wanted[name] = f"{name}/probed"
                graph.node.append(onnx.helper.make_node(node.op_type, node.input, [wanted[name]]))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted.values())
    options = session_options(None)
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(folder.resolve())
    )
    session = open_session(model.SerializeToString(), options)
    arrays = session.run(list(wanted.values()), feed(info, inputs)) if wanted else []
    return dict(zip(wanted, map(np.asarray, arrays), strict=True))


def _inside_int8_kernels(graph: onnx.GraphProto) -> set[str]:
    """Floats between a DequantizeLinear and a QuantizeLinear. Asking for one undoes the fusion."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}

    def is_only_quantized(name: str) -> bool:
        return bool(readers[name]) and all(
            reader.op_type == "QuantizeLinear"
            or (reader.op_type in ("Relu", "Clip") and is_only_quantized(reader.output[0]))
            for reader in readers[name]
        )

    hidden: set[str] = set()
    for node in graph.node:
        if any(name in dequantized or name in hidden for name in node.input):
            hidden.update(filter(is_only_quantized, node.output))
    return hidden


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    """Median milliseconds by layer. What the runtime adds itself is listed by op, in brackets."""
    with tempfile.TemporaryDirectory() as scratch:
        options = session_options(threads)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(scratch, "profile"))
        session = open_session(folder / FILE, options)
        for _ in range(_PROFILED_CALLS):
            session.run(None, feed(info, inputs))
        events = json.loads(Path(session.end_profiling()).read_bytes())
    graph = onnx.load(folder / FILE, load_external_data=False).graph
    makers = {name: node for node in graph.node for name in node.output}
    calls: list[dict[str, float]] = [defaultdict(float)]
    for event in events:
        if event["name"] == "model_run":
            calls.append(defaultdict(float))
        # The time of an If or Loop is that of the nodes in it, which are listed too.
        elif event["cat"] == "Node" and event["args"]["op_name"] not in ("If", "Loop"):
            op_type = event["args"]["op_name"]
            layer = _layer(event["name"], op_type, makers) or f"({op_type})"
            calls[-1][layer] += event["dur"] / 1000
    return {layer: statistics.median(call[layer] for call in calls[:-1]) for layer in calls[0]}


def _layer(kernel: str, op_type: str, makers: Mapping[str, onnx.NodeProto]) -> str | None:
    """A fused kernel is named after a node that it replaced, or after the last one's output."""
    stem = kernel
    while stem and stem not in makers:
        stem = stem.rpartition("_")[0]
    node = makers.get(stem)
    while node is not None and "Conv" in op_type and node.op_type != "Conv":
        node = makers.get(node.input[0])
    return layer_of(node.name if node is not None else kernel)
