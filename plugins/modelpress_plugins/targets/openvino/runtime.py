"""Running a build in OpenVINO."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from modelpress.api import Array, BuildInfo, InputError

FILE = "model.xml"

_INT32 = np.iinfo("int32")


def settings(floats: str) -> dict[str, str]:
    """Left to itself, OpenVINO picks bf16 where it can, and rounds inputs to int8."""
    return {"INFERENCE_PRECISION_HINT": floats, "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}


class Session:
    """A compiled model and the one request that runs it."""

    def __init__(
        self, model: Path | openvino.Model, floats: str, threads: int | None, **properties: Any
    ) -> None:
        self._model = openvino.Core().read_model(model) if isinstance(model, Path) else model
        self._config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or 0,
            **settings(floats),
            **properties,
        }
        self._lock = threading.Lock()
        self._inherited: list[object] = []
        self._compile()
        _sessions.add(self)

    def after_fork(self) -> None:
        """Freeing the compiled model would wait for the parent's threads, so it is kept."""
        self._lock = threading.Lock()
        self._inherited += [self.compiled, self._request]
        self._stale = True

    def _compile(self) -> None:
        self.compiled = openvino.Core().compile_model(self._model, "CPU", self._config)
        self._request = self.compiled.create_infer_request()
        self._single_thread = self.compiled.get_property("INFERENCE_NUM_THREADS") == 1
        self._stale = False

    def __call__(self, *inputs: Array) -> list[Array]:
        with self._lock:
            if self._stale:
                self._compile()
            try:
                return self._infer(inputs)
            except RuntimeError:
                self._compile()  # A failure leaves shapes half updated, which fails later calls.
                raise

    def _infer(self, inputs: Sequence[Array]) -> list[Array]:
        request = self._request
        arrays = [np.require(array, requirements=["C", "W"]) for array in inputs]
        for index, array in enumerate(arrays):
            shared = array.ndim > 0 and array.size > 0
            request.set_input_tensor(index, openvino.Tensor(array, shared_memory=shared))
        if not self._single_thread:
            return list(request.infer().to_tuple())
        # On one thread `infer` swallows errors, and leaves the last call's outputs.
        request.start_async()
        request.wait()
        return [tensor.data.copy() for tensor in request.output_tensors]


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _after_fork() -> None:
    for session in _sessions:
        session.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    session = Session(folder / FILE, info.details["inference_precision"], threads)
    wide = [(index, spec.name) for index, spec in enumerate(info.inputs) if spec.dtype == "int64"]

    def run(*inputs: Array) -> list[Array]:
        for index, name in wide:
            array = inputs[index]
            if array.min(initial=0) < _INT32.min or array.max(initial=0) > _INT32.max:
                raise InputError(
                    f"the input '{name}' of {folder} holds integers beyond 32 bits, which OpenVINO "
                    "would cut off. Use the onnx target."
                )
        return session(*inputs)

    return run
