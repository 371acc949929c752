"""The `openvino` stage."""

import tempfile
from pathlib import Path

from modelpress.api import (
    Context,
    Graph,
    Grid,
    Value,
    Written,
    compute_single_positions,
    dequantize_weights,
    is_quantized,
    run_isolated,
    run_passes,
)
from modelpress_plugins.targets.onnx.dynamic import quantize_per_row
from modelpress_plugins.targets.onnx.placement import (
    Kernels,
    affine_grid,
    place_quantizers,
    precision_of,
)
from modelpress_plugins.targets.onnx.writing import blame, write_onnx
from modelpress_plugins.targets.openvino import OpenVinoOptions
from modelpress_plugins.targets.openvino.bf16 import round_to_bf16
from modelpress_plugins.targets.openvino.rules import RULES
from modelpress_plugins.targets.openvino.sequences import pack_sequences

OPSET = 21

_ACTIVATIONS = frozenset({"hardswish", "silu", "leaky_relu", "gelu", "mish"})


def run(graph: Graph, options: OpenVinoOptions, context: Context) -> Written:
    precision = precision_of(graph, "openvino")
    passes = [pack_sequences, compute_single_positions, *_QUANTIZERS.get(graph.scheme, ())]
    changed = run_passes(graph, [*passes, dequantize_weights])
    floats = {"fp32": "f32", "bf16": "bf16"}[options.precision]
    with tempfile.TemporaryDirectory(dir=context.folder) as scratch:
        source = Path(scratch, "model.onnx")
        origins = write_onnx(graph, source, "openvino", OPSET, RULES)
        converted = run_isolated(
            "OpenVINO's converter",
            "modelpress_plugins.targets.openvino.conversion:convert",
            source,
            context.folder,
            floats,
        )
    if converted["complaint"] is not None:
        raise blame("openvino", origins, "OpenVINO", converted["complaint"])
    if options.precision == "bf16":
        changed |= run_passes(graph, [round_to_bf16])
        if "BF16" not in converted["capabilities"]:
            context.warn(
                "this CPU has no bf16 instructions, so the figures measured for this build say "
                "little about a CPU that has them."
            )
    reported = options.precision if precision == "fp32" else precision
    return Written(
        "openvino", reported, graph if changed else None, {"inference_precision": floats}
    )


def place_for_openvino(graph: Graph) -> bool:
    return place_quantizers(graph, Kernels(True, _grid, _ACTIVATIONS, gates=True))


def _grid(value: Value) -> Grid:
    """A term of a sum is signed: a convolution adds it for free only if it has no zero point."""
    assert value.range is not None
    summed = any(user.op == "add" for user in value.users)
    if value.range[0] >= 0 or not summed or any(map(is_quantized, value.users)):
        return affine_grid(value)
    return Grid.symmetric(*value.range)._replace(quant_min=-128)


_QUANTIZERS = {"affine": [place_for_openvino], "dynamic": [quantize_per_row], None: []}
