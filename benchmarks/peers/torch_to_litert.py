"""LiteRT's own route: litert-torch converts an exported model, in float32.

It pins other versions of our dependencies, so it lives in an environment of its own, whose Python
`LITERT_TORCH_PYTHON` names. Its file runs in the same LiteRT as ours.
"""

import os
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter

_CONVERT = """
import litert_torch, torch
program = torch.export.load("model.pt2")
litert_torch.convert(program.module(), program.example_inputs[0]).export("model.tflite")
"""


def convert(
    module: Any,
    example_inputs: Sequence[Any],
    calibration_batches: Iterable[Sequence[Any]] | None,
    folder: Path,
) -> None:
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(module, tuple(map(torch.as_tensor, example_inputs)))
    torch.export.save(program, folder / "model.pt2")
    command = [str(Path(os.environ["LITERT_TORCH_PYTHON"]).absolute()), "-I", "-c", _CONVERT]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    (folder / "model.pt2").unlink()
    if done.returncode:
        raise RuntimeError(
            f"litert-torch ended with status {done.returncode}:\n{done.stderr[-2000:]}"
        )


def load(folder: Path, threads: int) -> Callable[..., list[Any]]:
    interpreter = Interpreter(str(folder / "model.tflite"), num_threads=threads)
    interpreter.allocate_tensors()
    inputs = sorted(interpreter.get_input_details(), key=lambda tensor: tensor["name"])
    outputs = interpreter.get_output_details()

    def run(*arrays: Any) -> list[Any]:
        for tensor, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(tensor["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(tensor["index"]) for tensor in outputs]

    return run
