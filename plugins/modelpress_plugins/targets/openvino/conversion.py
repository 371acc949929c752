"""From our ONNX to OpenVINO's files. It runs in a process of its own."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import openvino

from modelpress_plugins.targets.onnx.names import layer_of, made_name
from modelpress_plugins.targets.openvino.comparisons import replace_number_tests
from modelpress_plugins.targets.openvino.float64 import keep_infinities
from modelpress_plugins.targets.openvino.names import DECODER
from modelpress_plugins.targets.openvino.runtime import Session, settings
from modelpress_plugins.targets.openvino.state import read_with_state
from modelpress_plugins.targets.openvino.versions import oldest_runtime


def convert(
    source: Path,
    path: Path,
    floats: str,
    properties: Mapping[str, str],
    float_layers: Collection[str],
    metadata: Mapping[str, str],
) -> dict[str, Any]:
    """Write the model and compile it once.

    Returns OpenVINO's complaint, the oldest release that runs it, and what this CPU has.
    `float_layers` names the ONNX nodes of layers whose integer weights are only for storage.
    """
    core = openvino.Core()
    complaint = oldest = None
    try:
        model = read_with_state(source) if path.name == DECODER else core.read_model(source)
        replace_number_tests(model)
        keep_infinities(model)
        _keep_ties_in_order(model)
        _widen_at_load(model, float_layers)
        _name_by_layer(model)
        sections = {"runtime_options": {**settings(floats), **properties}, "model": metadata}
        for section, entries in sections.items():
            for name, text in entries.items():
                model.set_rt_info(text, [section, name])
        oldest = oldest_runtime(model)
        openvino.save_model(model, path, compress_to_fp16=False)
        Session(path, floats, threads=1, **properties)
    except Exception as error:  # noqa: BLE001 - its errors share no base class
        complaint = str(error)
    capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return {"complaint": complaint, "oldest_runtime": oldest, "capabilities": list(capabilities)}


def _keep_ties_in_order(model: openvino.Model) -> None:
    """ONNX's TopK gives the earlier of equal elements first, which OpenVINO's reader forgets."""
    for op in model.get_ops():
        if op.get_type_name() == "TopK":
            op.set_attribute("stable", True)


def _widen_at_load(model: openvino.Model, names: Collection[str]) -> None:
    """Convert these nodes' int8 constants by way of int32, which OpenVINO folds when it compiles.

    It keeps a direct conversion: for an int8 kernel if the layer's input happens to be rounded,
    and otherwise for one that unpacks on every call, which on many rows is slower than float.
    """
    for op in model.get_ordered_ops():
        if op.friendly_name in names and op.get_type_name() == "Convert":
            source = op.input_value(0)
            if source.get_element_type().is_integral():
                wide = openvino.opset13.convert(source, "i32")
                op.input(0).replace_source_output(wide.output(0))


def _name_by_layer(model: openvino.Model) -> None:
    """Only the last of the ops that an ONNX node becomes has its name.

    An output's Identity needs a layer too, as it gives its name to the kernel before it.
    """
    for number, op in reversed(list(enumerate(model.get_ordered_ops()))):
        kind = op.get_type_name()
        if layer_of(op.friendly_name) or kind in ("Parameter", "Result", "Constant"):
            continue
        readers = [port for output in op.outputs() for port in output.get_target_inputs()]
        neighbours = op.input_values() if kind == "Identity" else readers
        names = (port.get_node().friendly_name for port in neighbours)
        if layers := sorted(filter(None, map(layer_of, names))):
            op.friendly_name = made_name(layers[0], f"{kind}_part", number)
