"""Opening a build."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from modelpress.api import Array, BuildInfo, Graph, InputError, load_graph
from modelpress_plugins.targets.mkldnn import FORMAT, LATEST_FORMAT
from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.runtime.binding import Binder
from modelpress_plugins.targets.mkldnn.runtime.codegen import GeneratedFunction
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import as_tensor
from modelpress_plugins.targets.mkldnn.stored_weights import widen_weights


class Session:
    """A build with its weights prepacked, as a function of NumPy arrays."""

    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        graph = read_graph(folder, info)
        if warning := onednn.unfused_warning(info.precision):
            warnings.warn(warning, RuntimeWarning, stacklevel=4)
        self.route, self._threads = onednn.route(info.precision), threads
        with inference_settings(threads):
            self._function = GeneratedFunction(graph, Binder(info.precision))

    def __call__(self, *inputs: Array) -> list[Any]:
        with inference_settings(self._threads):
            return [_array(output) for output in self._function(*map(as_tensor, inputs))]


def read_graph(folder: Path, info: BuildInfo) -> Graph:
    if (format := info.details.get("format")) not in (FORMAT, LATEST_FORMAT):
        raise InputError(
            f"{folder} has mkldnn format {format!r}, and this release reads formats up to "
            f"{LATEST_FORMAT}. Upgrade modelpress, or build it again."
        )
    graph = load_graph(folder)
    widen_weights(graph)
    return graph


@contextlib.contextmanager
def inference_settings(threads: int | None) -> Iterator[None]:
    """Set torch up for a build, and leave the caller's settings as they were."""
    before, autocast = torch.get_num_threads(), torch.is_autocast_enabled("cpu")
    if threads and threads != before:
        torch.set_num_threads(threads)
    torch.set_autocast_enabled("cpu", False)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_autocast_enabled("cpu", autocast)
        if threads and threads != before:
            torch.set_num_threads(before)


def _array(output: Any) -> Any:
    """A copy: an output may be a view of an input or a constant."""
    if isinstance(output, list):
        return [_array(item) for item in output]
    return output.numpy().copy()
