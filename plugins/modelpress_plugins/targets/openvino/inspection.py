"""Values and times by layer, from OpenVINO and the files as they are on disk."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import openvino

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.onnx.names import is_graph_value, layer_of
from modelpress_plugins.targets.openvino.names import FILE
from modelpress_plugins.targets.openvino.runtime import session_of

_PROFILED_CALLS = 11


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    """Run with every graph value as an output, but for those inside an int8 kernel."""
    model = openvino.Core().read_model(folder / FILE)
    results = {spec.name for spec in info.outputs}
    ports = {
        name: output
        for op in model.get_ordered_ops()
        if op.get_type_name() not in ("Parameter", "Constant", "Result")
        for output in op.outputs()
        for name in sorted(output.get_names() - results)
        if is_graph_value(name) and not _is_only_quantized(output)
    }
    model.add_results([openvino.opset13.result(port) for port in ports.values()])
    arrays = session_of(model, info, None)(*inputs)
    return dict(zip(ports, arrays[len(info.outputs) :], strict=True))


def _is_only_quantized(output: openvino.Output) -> bool:
    """Asking for such a float would split the kernel that is to be checked."""
    readers = [port.get_node() for port in output.get_target_inputs()]
    return bool(readers) and all(
        reader.get_type_name() == "FakeQuantize"
        or (reader.get_type_name() in ("Relu", "Clamp") and _is_only_quantized(reader.output(0)))
        for reader in readers
    )


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    """Mean milliseconds by layer. What the runtime adds itself is listed by op, in brackets."""
    session = session_of(folder / FILE, info, threads, PERF_COUNT=True)
    for _ in range(_PROFILED_CALLS):
        session(*inputs)
    times: dict[str, float] = defaultdict(float)
    constants: set[str] = set()  # They are computed once, at load, but have a time too.
    for kernel in session.compiled.get_runtime_model().get_ordered_ops():
        facts = {name: fact.astype(str) for name, fact in kernel.get_rt_info().items()}
        sources = {port.get_node().name for port in kernel.input_values()}
        if facts["layerType"] == "Const" or (sources and sources <= constants):
            constants.add(kernel.name)
        elif facts["execTimeMcs"].isdigit():
            layers = filter(None, map(layer_of, facts["originalLayersNames"].split(",")))
            times[next(layers, f"({facts['layerType']})")] += int(facts["execTimeMcs"]) / 1000
    return dict(times)
