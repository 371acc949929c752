"""Running a build in OpenVINO."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from modelpress.api import Array, BuildInfo, InputError, Step
from modelpress_plugins.targets.openvino.names import DECODER, ENCODER, FILE, WEIGHTS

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
                return self._infer(self._request, inputs)
            except RuntimeError:
                self._compile()  # A failure leaves shapes half updated, which fails later calls.
                raise

    def with_own_state(self) -> Callable[[Sequence[Array]], list[Array]]:
        """Runs the model in a new request, whose state lasts from call to call."""
        with self._lock:
            if self._stale:
                self._compile()
            return functools.partial(self._infer, self.compiled.create_infer_request())

    def _infer(self, request: openvino.InferRequest, inputs: Sequence[Array]) -> list[Array]:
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


def session_of(
    model: Path | openvino.Model, info: BuildInfo, threads: int | None, **properties: Any
) -> Session:
    """With the settings that the build was made for."""
    floats = info.details["inference_precision"]
    return Session(model, floats, threads, **info.details.get("settings", {}), **properties)


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    return (_Generator if "parts" in info.details else _load_whole)(folder, info, threads)


class _Generator:
    """The whole graph is compiled when it is first called: generating needs only the parts."""

    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        self._whole = functools.cache(functools.partial(_load_whole, folder, info, threads))
        self._parts = {
            name: session_of(
                openvino.Core().read_model(folder / name, folder / WEIGHTS), info, threads
            )
            for name in info.details["parts"]
        }

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._whole()(*inputs)

    def decoder(self, *given: Array) -> Step:
        encoded = self._parts[ENCODER](*given) if given else []
        decoder, length = self._parts[DECODER], 0
        run, dtype = decoder.with_own_state(), decoder.compiled.input(0).element_type.to_dtype()

        def step(tokens: Sequence[int]) -> Array:
            nonlocal length
            length += len(tokens)
            mask, beams = np.ones((1, length), np.int64), np.zeros(1, np.int32)
            return run([np.array([tokens], dtype), mask, *encoded, beams])[0][0, 0]

        return step


def _load_whole(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    session = session_of(folder / FILE, info, threads)
    wide = [(index, spec.name) for index, spec in enumerate(info.inputs) if spec.dtype == "int64"]

    def run(*inputs: Array) -> list[Array]:
        for index, name in wide:
            array = inputs[index]
            if array.min(initial=0) < _INT32.min or array.max(initial=0) > _INT32.max:
                raise InputError(
                    f"the input '{name}' of {folder} holds integers beyond 32 bits, which OpenVINO "
                    "would cut off. Use the onnx target."
                )
        return [_with_infinities(x) if x.dtype == np.float64 else x for x in session(*inputs)]

    return run


def _with_infinities(array: Array) -> Array:
    """On the way from float32, in which OpenVINO computes, they become its largest number."""
    return np.where(np.abs(array) == np.finfo("float32").max, np.copysign(np.inf, array), array)
