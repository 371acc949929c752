"""OpenVINO's own route: its PyTorch converter, then NNCF's quantizer at its best settings."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino

FILE = "model.xml"


def convert(
    module: Any,
    example_inputs: Sequence[Any],
    calibration_batches: Iterable[Sequence[Any]] | None,
    folder: Path,
) -> None:
    """Write int8, or fp32 if there are no calibration batches. A batch has an array per input."""
    import torch

    inputs = tuple(map(torch.as_tensor, example_inputs))
    shapes = [list(tensor.shape) for tensor in inputs]
    with torch.no_grad():
        model = openvino.convert_model(module, example_input=inputs, input=shapes)
    _save(model if calibration_batches is None else _quantized(model, calibration_batches), folder)


def quantize(source: Path, calibration_batches: Iterable[Sequence[Any]], folder: Path) -> None:
    """Write the int8 form of the fp32 model that `convert` wrote to `source`."""
    _save(_quantized(openvino.Core().read_model(source / FILE), calibration_batches), folder)


def _quantized(model: openvino.Model, samples: Iterable[Sequence[Any]]) -> openvino.Model:
    import nncf
    import numpy as np

    batches = [list(map(np.asarray, batch)) for batch in samples]
    ops = {op.get_type_name() for op in model.get_ops()}
    transformer = ops & {"Softmax", "ScaledDotProductAttention"}
    return nncf.quantize(
        model,
        nncf.Dataset(batches),
        subset_size=len(batches),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
    )


def _save(model: openvino.Model, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    openvino.save_model(model, folder / FILE, compress_to_fp16=False)


def load(folder: Path, threads: int, precision: str | None = None) -> Callable[..., list[Any]]:
    """`precision` is that of the float layers, `f32` or `bf16`. By default OpenVINO picks it."""
    config: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision is not None:
        config["INFERENCE_PRECISION_HINT"] = precision
    request = openvino.Core().compile_model(folder / FILE, "CPU", config).create_infer_request()
    return lambda *arrays: list(request.infer(arrays, share_inputs=True).to_tuple())
