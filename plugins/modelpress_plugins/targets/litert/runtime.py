"""Running a build in LiteRT."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from modelpress.api import Array, BuildInfo, InputError, usable_cores

FILE = "model.tflite"


class LoadedModel:
    """An interpreter, on arrays as the file has them. Only one thread may use it at a time."""

    def __init__(self, content: bytes, threads: int | None) -> None:
        self.interpreter = Interpreter(model_content=content, num_threads=threads or usable_cores())
        self.interpreter.allocate_tensors()
        inputs = self.interpreter.get_input_details()
        self._inputs = [tensor["index"] for tensor in inputs]
        self._shapes = [tuple(tensor["shape"]) for tensor in inputs]
        self._outputs = [tensor["index"] for tensor in self.interpreter.get_output_details()]

    def feed(self, arrays: Sequence[Array]) -> None:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            for index, shape in zip(self._inputs, shapes, strict=True):
                self.interpreter.resize_tensor_input(index, shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(self._inputs, arrays, strict=True):
            self.interpreter.set_tensor(index, array)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        self.feed(arrays)
        self.interpreter.invoke()
        return list(map(self._output, range(len(self._outputs))))

    def _output(self, position: int) -> Array:
        try:
            return np.asarray(self.interpreter.get_tensor(self._outputs[position]))
        except ValueError:  # LiteRT hands out no tensor without elements.
            tensor = self.interpreter.get_output_details()[position]
            if tensor["shape"].all():
                raise
            return np.empty(tensor["shape"], tensor["dtype"])


def as_in_file(info: BuildInfo, inputs: Sequence[Array]) -> list[Array]:
    if not info.details["channels_last"]:
        return list(inputs)
    return [np.ascontiguousarray(np.moveaxis(x, 1, 3)) if x.ndim == 4 else x for x in inputs]


class Session:
    """Calls from several threads take turns."""

    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        self._folder, self._info, self._threads = folder, info, threads
        self._content = (folder / FILE).read_bytes()
        # A forked child has none of its parent's threads, so it needs an interpreter of its own.
        self._locks: dict[int, threading.Lock] = {}
        self._models = {os.getpid(): LoadedModel(self._content, threads)}

    def __call__(self, *inputs: Array) -> list[Array]:
        arrays, process = as_in_file(self._info, inputs), os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process not in self._models:
                self._models[process] = LoadedModel(self._content, self._threads)
            try:
                outputs = self._models[process](arrays)
            except RuntimeError as error:
                del self._models[process]  # It may be left half resized.
                shapes = " and ".join(str(list(array.shape)) for array in inputs)
                raise InputError(
                    f"LiteRT cannot run {self._folder} on inputs of the shape {shapes} ({error}). "
                    "Check their sizes, and that no index is outside its table."
                ) from error
        if not self._info.details["channels_last"]:
            return outputs
        return [np.ascontiguousarray(np.moveaxis(x, 3, 1)) if x.ndim == 4 else x for x in outputs]
