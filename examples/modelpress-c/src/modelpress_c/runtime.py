"""Running a build. The host has checked the inputs' number, shapes and dtypes."""

import ctypes
import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from modelpress.api import Array, BuildInfo, InputError

from . import FORMAT


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    library = Library(folder, info)
    return lambda *inputs: library.run(inputs, info.details["outputs"])


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    places, weights = info.details["places"], info.details["weights"]
    names = [name for name, (offset, _) in places.items() if offset >= weights]
    return dict(zip(names, Library(folder, info).run(inputs, names), strict=True))


class Library:
    def __init__(self, folder: Path, info: BuildInfo) -> None:
        details, weights = info.details, np.fromfile(folder / "weights.bin", "<f4")
        if details["format"] != FORMAT or len(weights) != details["weights"]:
            raise InputError(f"{folder} is damaged, or from another release. Build it again.")
        self.memory = np.zeros(details["floats"], np.float32)
        self.memory[: len(weights)] = weights
        self.tensors = {
            name: self.memory[offset : offset + math.prod(shape)].reshape(shape)
            for name, (offset, shape) in details["places"].items()
        }
        self.inputs = [self.tensors[spec.name] for spec in info.inputs]
        self.lock = threading.Lock()
        # A copy, since dlopen answers a path that it has seen with the library that it had then.
        with tempfile.TemporaryDirectory() as scratch:
            self.model = ctypes.CDLL(str(shutil.copy(folder / "model.so", scratch))).model

    def run(self, inputs: Sequence[Array], names: Sequence[str]) -> list[Array]:
        with self.lock:
            for tensor, array in zip(self.inputs, inputs, strict=True):
                tensor[...] = array
            self.model(ctypes.c_void_p(self.memory.ctypes.data))
            return [self.tensors[name].copy() for name in names]
