"""ncnn's own route: the real pnnx converts a traced model, with float32 weights."""

import subprocess
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

_SUFFIXES = {"float32": "f32", "int64": "i64", "int32": "i32"}


def convert(
    module: Any,
    example_inputs: Sequence[Any],
    calibration_batches: Iterable[Sequence[Any]] | None,
    folder: Path,
    *options: str,
) -> None:
    """The calibration batches go unused: ncnn's int8 tools are in none of its Python packages."""
    import torch

    inputs = tuple(map(torch.as_tensor, example_inputs))
    folder.mkdir(parents=True, exist_ok=True)
    torch.jit.trace(module, inputs, check_trace=False).save(folder / "model.pt")
    shapes = [f"{list(x.shape)}{_SUFFIXES[x.numpy().dtype.name]}".replace(" ", "") for x in inputs]
    program = str(resources.files("pnnx") / "pnnx")
    command = [program, "model.pt", f"inputshape={','.join(shapes)}", "fp16=0", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"pnnx ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    (folder / "model.pt").unlink()


def load(folder: Path, threads: int) -> Callable[..., list[Any]]:
    """The result takes and gives a batch of one."""
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(
        str(folder / "model.ncnn.bin")
    ):
        raise RuntimeError(f"ncnn cannot load {folder}")
    names = sorted(net.output_names(), key=lambda name: (len(name), name))

    def run(*arrays: Any) -> list[Any]:
        extractor = net.create_extractor()
        for index, array in enumerate(arrays):
            sample = np.ascontiguousarray(array[0])
            extractor.input(f"in{index}", ncnn.Mat(sample).clone())
        return [np.array(extractor.extract(name)[1])[None] for name in names]

    return run
