"""Timing one model's routes, each in its own process, taking turns."""

import contextlib
import importlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import modelpress
from benchmarks.speed import models
from benchmarks.speed.conversion import folder_of, read_record
from benchmarks.speed.routes import ROUTES, InTorch, Ours, Peer
from modelpress.api import StageError, Worker, interleave, usable_cores

_RUNTIMES = {
    "mkldnn": "torch",
    "onnx": "onnxruntime",
    "openvino": "openvino",
    "ncnn": "ncnn",
    "litert": "ai_edge_litert.interpreter",
}


class Served:
    """Making it imports the runtime, which `load` therefore does not count."""

    def __init__(self, root, model, batch, name, threads):
        self.route, self.folder = ROUTES[name], folder_of(root, name)
        self.model, self.threads = model, threads
        self.example = models.inputs(model, batch)
        if isinstance(self.route, Ours):
            importlib.import_module(_RUNTIMES[self.route.target])
        elif isinstance(self.route, Peer):
            self.peer = importlib.import_module(f"benchmarks.peers.{self.route.module}")
        else:
            self.peer = importlib.import_module("benchmarks.peers.pytorch")
            self.peer.torch.set_num_threads(threads)
            models.import_library(model)

    def load(self):
        """What it takes to get the first result."""
        process = psutil.Process()
        memory, cpu, start = process.memory_info().rss, _cpu(process), time.perf_counter()
        if isinstance(self.route, Ours):
            self.run = modelpress.load(self.folder / "build", self.threads)
        elif isinstance(self.route, InTorch):
            prepare = getattr(self.peer, self.route.function)
            self.run = prepare(models.MODELS[self.model](), self.example, self.folder)
        else:
            self.run = self.peer.load(self.folder, self.threads, **self.route.load_options)
        output = np.array(self.run(*self.example)[0])
        return {
            "output": output,
            "load_seconds": time.perf_counter() - start,
            "cpu_seconds": _cpu(process) - cpu,
            "memory_mb": (process.memory_info().rss - memory) / 1e6,
        }

    def time(self, inputs, seconds):
        """The first call refills the caches, and counts only if it fills the whole turn."""
        times, deadline = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or not times:
            self.run(*inputs)
            times.append((time.perf_counter() - start) * 1000)
        return times[1:] or times


def _cpu(process):
    return sum(process.cpu_times()[:4])


def time_all(root, model, batch, names, threads, rounds):
    """For each route its costs and its median milliseconds in each round, or its `error`."""
    results = {name: read_record(folder_of(root, name)) for name in names}
    ready = [name for name in names if "error" not in results[name]]
    with contextlib.ExitStack() as stack:

        def start(name):
            arguments = (root, model, batch, name, threads)
            return stack.enter_context(Worker("it", f"{__name__}:Served", *arguments))

        with ThreadPoolExecutor(usable_cores()) as pool:
            workers = dict(zip(ready, pool.map(start, ready), strict=True))
        outputs = {}
        for name in ready:
            try:
                results[name] |= workers[name].call("load")
                outputs[name] = results[name].pop("output")
                workers[name].pause()
            except StageError as error:
                results[name]["error"] = str(error)
                workers.pop(name).close()
        times = interleave(workers, models.inputs(model, batch), range(rounds))
    for name, turns in times.items():
        results[name]["milliseconds"] = [statistics.median(turn) for turn in turns]
        if "eager" in outputs:
            results[name]["max_error"] = _max_error(outputs[name], outputs["eager"])
    return results


def _max_error(actual, expected):
    if actual.size != expected.size:
        return float("inf")
    return float(np.abs(actual.ravel() - expected.ravel()).max() / np.abs(expected).max())
