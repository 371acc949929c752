"""ONNX Runtime's own route: torch's exporter, then its static quantizer at its best settings."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

FILE = "model.onnx"


def convert(
    module: Any,
    example_inputs: Sequence[Any],
    calibration_batches: Iterable[Sequence[Any]] | None,
    folder: Path,
) -> None:
    """Write int8, or fp32 if there are no calibration batches. A batch has an array per input."""
    import numpy as np
    import onnx
    import torch
    from onnxruntime import quantization

    folder.mkdir(parents=True, exist_ok=True)
    inputs = tuple(map(torch.as_tensor, example_inputs))
    if calibration_batches is None:
        torch.onnx.export(module, inputs, folder / FILE, external_data=False, verbose=False)
        return
    with tempfile.TemporaryDirectory() as scratch:
        exported, prepared = Path(scratch, "exported.onnx"), Path(scratch, "prepared.onnx")
        torch.onnx.export(module, inputs, exported, external_data=False, verbose=False)
        quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
        graph = onnx.load(prepared).graph
        names = [value.name for value in graph.input]
        feeds = (
            dict(zip(names, map(np.asarray, batch), strict=True)) for batch in calibration_batches
        )

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> dict[str, Any] | None:
                return next(feeds, None)

        # In a transformer, quantizers around every op cost both accuracy and time.
        transformer = any(node.op_type == "Softmax" for node in graph.node)
        quantization.quantize_static(
            prepared,
            folder / FILE,
            Reader(),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            op_types_to_quantize=["Conv", "Gemm", "MatMul"] if transformer else None,
        )


def load(folder: Path, threads: int) -> Callable[..., list[Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / FILE, options, ["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))
