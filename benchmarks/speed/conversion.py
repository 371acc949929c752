"""Converting a model by each route, in a worker. What is on disk and current is not made again."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import yaml

from benchmarks.speed import models
from benchmarks.speed.routes import ROUTES, InTorch, Ours, Peer
from modelpress.api import Context, StageError, Worker, load_graph, save_graph

CALIBRATION_SAMPLES = 16
QUICK = {"rounding": "nearest", "ranges": "minmax"}
"""Conversion is reported at batch 1. Larger batches skip what changes only the accuracy."""

_PACKAGES = ("torch", "onnxruntime", "openvino", "nncf", "pnnx", "ncnn", "ai-edge-litert")
_BUILT_ON = {"openvino": ["onnx"], "ncnn": ["pnnx"]}


def versions():
    """Of those that are installed: a peer's package is needed only for its own route."""
    found = (importlib.metadata.distributions(name=name) for name in _PACKAGES)
    firsts = zip(_PACKAGES, (next(iter(each), None) for each in found), strict=True)
    return {name: first.version for name, first in firsts if first}


@cache
def _digest(*modules):
    """Of the packages' versions, and of the code in these modules and folders."""
    digest = hashlib.sha256(json.dumps(versions()).encode())
    for module in modules:
        origin = Path(importlib.util.find_spec(module).origin)
        for file in sorted(origin.parent.rglob("*.py")) if origin.stem == "__init__" else [origin]:
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _plugins(*names):
    return _digest(*(f"modelpress_plugins.{name}" for name in names))


def stamp(name):
    route = ROUTES[name]
    if not isinstance(route, Ours):
        return _digest(f"benchmarks.peers.{getattr(route, 'module', 'pytorch')}")
    targets = [f"targets.{name}" for name in (route.target, *_BUILT_ON.get(route.target, []))]
    return _plugins(*_stages_before(route), *targets)


def _stages_before(route):
    optional = ["compression.merge_tokens"] * route.merged
    optional += ["compression.quantize"] * bool(route.scheme)
    return ["importers.torchscript", "compression.simplify", *optional]


def merged_share():
    stages = yaml.safe_load((Path(__file__).parents[2] / "recipes/vit.yaml").read_bytes())["stages"]
    return next(stage["macs"] for stage in stages if stage["uses"] == "merge-tokens")


def folder_of(root, name):
    """Routes that differ only in how they load share one conversion."""
    route = ROUTES[name]
    return root / (
        f"{route.module}-{'int8' if route.int8 else 'float'}" if isinstance(route, Peer) else name
    )


def read_record(folder):
    """A finished conversion's `stamp`, and its `seconds` or `error`. Empty if there is none."""
    path = folder / "record.json"
    return json.loads(path.read_text()) if path.exists() else {}


def write_record(folder, stamp, **record):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "record.json").write_text(json.dumps({"stamp": stamp, **record}))


def convert_all(root, model, batch, names, threads, keep_stale):
    worker = None
    try:
        for name in names:
            folder = folder_of(root, name)
            record = read_record(folder)
            if record and (keep_stale or record["stamp"] == stamp(name)):
                continue
            print(f"converting {model}, batch {batch}: {name}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            worker = worker or Worker("it", f"{__name__}:Converter", root, model, batch, threads)
            try:
                write_record(folder, stamp(name), seconds=worker.call("convert", name))
            except StageError as error:
                write_record(folder, stamp(name), error=str(error))
                worker.close()
                worker = None
    finally:
        if worker is not None:
            worker.close()


def _cpu_seconds():
    """Unlike the clock, they hardly depend on what else is being converted."""
    return sum(os.times()[:4])


class Converter:
    def __init__(self, root, model, batch, threads):
        import torch

        torch.set_num_threads(1)
        self.root, self.model, self.batch, self.threads = root, model, batch, threads
        self.module = models.MODELS[model]()
        self.example = models.inputs(model, batch)
        seeds = range(1, 1 + max(CALIBRATION_SAMPLES // batch, 1))
        self.calibration = [models.inputs(model, batch, seed) for seed in seeds]

    def convert(self, name):
        """Returns the CPU seconds of all the steps from the module, shared ones included."""
        from modelpress.testing import build

        route, folder = ROUTES[name], folder_of(self.root, name)
        graph, earlier = self._graph(route) if isinstance(route, Ours) else (None, 0.0)
        start = _cpu_seconds()
        if isinstance(route, Ours):
            build(route.target, graph, folder, **route.options)
            for scratch in ("graph", "simulation"):
                shutil.rmtree(folder / scratch, ignore_errors=True)
        elif isinstance(route, Peer):
            peer = importlib.import_module(f"benchmarks.peers.{route.module}")
            calibration = self.calibration if route.int8 else None
            peer.convert(self.module, self.example, calibration, folder)
        elif route == InTorch("compiled"):
            # The first load fills the kernel cache, and that is this route's conversion.
            arguments = (self.root, self.model, self.batch, name, self.threads)
            with Worker("it", "benchmarks.speed.timing:Served", *arguments) as worker:
                return worker.call("load")["cpu_seconds"]
        return earlier + _cpu_seconds() - start

    @cached_property
    def _imported(self):
        from modelpress.testing import import_graph, model_of

        start = _cpu_seconds()
        return import_graph(model_of(self.module, self.example)), _cpu_seconds() - start

    def _graph(self, route):
        from modelpress.testing import run_stage, split_of

        if (scheme := route.scheme) is None:
            return self._imported
        folder = self.root / (f"graph-{scheme}" + "-merged" * route.merged)
        current = _plugins(*_stages_before(route))
        if (record := read_record(folder)).get("stamp") == current:
            return load_graph(folder), record["seconds"]
        graph, earlier = self._imported
        start = _cpu_seconds()
        arrays = map(np.concatenate, zip(*self.calibration, strict=True))
        context = Context(folder, splits={"calibration": split_of(*arrays, fixed_batch=self.batch)})
        if route.merged:  # Noise cannot choose a schedule.
            graph = run_stage("merge-tokens", graph, macs=merged_share())
        options = {} if self.batch == 1 and not route.merged else QUICK
        # A budget judged on noise would leave layers in float that real samples do not.
        graph = run_stage("quantize", graph, context, scheme=scheme, budget=None, **options)
        seconds = earlier + _cpu_seconds() - start
        save_graph(graph, folder)
        write_record(folder, current, seconds=seconds)
        return graph, seconds
