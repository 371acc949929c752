"""Running a pnnx build from its files."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from modelpress.api import Array, BuildInfo, InputError
from modelpress_plugins.targets.pnnx.files import BIN, PARAM, read_files
from modelpress_plugins.targets.pnnx.interpreter import Observer, OperatorInterpreter, to_tensor
from modelpress_plugins.targets.pnnx.operators import Malformed, Operator

_PROFILED_CALLS = 5


class PnnxModel:
    """A pair of pnnx files, ours or the real pnnx's, as a function from NumPy arrays to a list.

    `bodies` names the file beside `param` that holds each `moduleop` operator's body.
    """

    def __init__(
        self, param: str | Path, bin: str | Path, bodies: Mapping[str, str] | None = None
    ) -> None:
        self._param = param
        try:
            self._program = OperatorInterpreter(read_files(Path(param), Path(bin), bodies))
        except Malformed as error:
            raise self._cannot_run(error) from error

    def __call__(self, *inputs: Array, observe: Observer | None = None) -> list[Array]:
        try:
            outputs = self._program(*map(to_tensor, inputs), observe=observe)
            return [np.array(output.numpy(force=True), order="C") for output in outputs]
        except (Malformed, TypeError) as error:  # NumPy lacks some of torch's dtypes.
            raise self._cannot_run(error) from error

    def _cannot_run(self, error: Exception) -> InputError:
        return InputError(f"{self._param} cannot run: {error}. Build it again.")


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    if threads is not None:
        torch.set_num_threads(threads)
    return PnnxModel(folder / PARAM, folder / BIN, info.details["bodies"])


def probe(folder: Path, info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    names, values = info.details["values"], {}

    def keep(operator: Operator, results: list[Any]) -> None:
        for operand, result in zip(operator.outputs, results, strict=False):
            if operand.name in names and isinstance(result, torch.Tensor):
                values[names[operand.name]] = result.numpy(force=True)

    load(folder, info, None)(*inputs, observe=keep)
    return values


def profile(
    folder: Path, info: BuildInfo, inputs: Sequence[Array], threads: int | None
) -> dict[str, float]:
    model, layers = load(folder, info, threads), info.details["layers"]
    times: dict[str, list[float]] = defaultdict(lambda: [0.0] * _PROFILED_CALLS)
    last = 0.0

    def charge(call: int, operator: Operator, _: list[Any]) -> None:
        nonlocal last
        now = time.perf_counter()
        if operator.name in layers:
            times[layers[operator.name]][call] += (now - last) * 1000
        last = now

    for call in range(_PROFILED_CALLS):
        last = time.perf_counter()
        model(*inputs, observe=functools.partial(charge, call))
    return {layer: statistics.median(milliseconds) for layer, milliseconds in times.items()}
