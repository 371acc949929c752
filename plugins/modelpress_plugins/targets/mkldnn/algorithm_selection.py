"""Choosing each layer's algorithm: by rule, or by timing the candidates and keeping the times."""

import hashlib
import json
import logging
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from modelpress.api import (
    Context,
    Graph,
    Node,
    UnsupportedOp,
    Value,
    cpu_name,
    describe,
    map_values,
)
from modelpress_plugins.targets.mkldnn import MkldnnOptions
from modelpress_plugins.targets.mkldnn.dialect import RUN, prepack_of
from modelpress_plugins.targets.mkldnn.passes.memory_formats import Sizes, Tensors
from modelpress_plugins.targets.mkldnn.runtime import onednn
from modelpress_plugins.targets.mkldnn.runtime.algorithms import ALGORITHMS, candidates
from modelpress_plugins.targets.mkldnn.runtime.fused import bind
from modelpress_plugins.targets.mkldnn.runtime.kernel_spec import KernelSpec, Post
from modelpress_plugins.targets.mkldnn.runtime.loading import inference_settings

log = logging.getLogger(__name__)

CACHE_FORMAT = 1
ROUNDS = 9
DROP_RATIO = 2.0
"""A candidate this many times slower than the best is not timed further."""
MARGIN = 0.95
"""Timing is noisy, so the rule's choice stands unless another takes at most this share of it."""


def choose_algorithms(graph: Graph, sizes: Sizes, options: MkldnnOptions, context: Context) -> bool:
    runs = [node for node in graph.walk() if node.op == RUN]
    profiling = options.policy == "profile"
    threads = options.threads or torch.get_num_threads()
    cache, tensors = TimingCache(context.store, threads), Tensors(graph, sizes)
    for run in context.track(runs, "timing layers", len(runs)) if profiling else runs:
        layer = KernelSpec.of(prepack_of(run))
        names = candidates(layer)
        if options.reproducible:
            names = [name for name in names if ALGORITHMS[name].reproducible]
            if not names:
                way_out = "Leave out `reproducible`."
                raise UnsupportedOp("mkldnn", run, "only torch's own kernel runs it", way_out)
        choice = names[0]
        if profiling and len(names) > 1 and onednn.has_kernels(layer.precision):
            key = cache.key(run, tensors)
            times = cache.read(key)
            if not times.keys() >= set(names):
                with inference_settings(threads):
                    times = _time(run, layer, names, tensors)
                cache.write(key, times)
            best = min(names, key=times.__getitem__)
            choice = best if times[best] < MARGIN * times[choice] else choice
            log.debug("'%s' runs as %s; milliseconds: %s", run.layer, choice, times)
        prepack_of(run).update(algorithm=choice)
    return bool(runs)


def _time(run: Node, layer: KernelSpec, names: list[str], tensors: Tensors) -> dict[str, float]:
    """Each candidate's median milliseconds, taking turns; infinity for one that fails."""
    post = Post.of(run)
    operands = [torch.ones_like(tensors[run["input"]], dtype=layer.dtype, device="cpu")]
    if post.binary:
        dtype = torch.uint8 if post.other_grid else layer.float_dtype
        operands.append(torch.ones_like(tensors[run["other"]], dtype=dtype, device="cpu"))
    calls: dict[str, Callable[[], Any]] = {}
    for name in names:
        try:
            call = partial(bind(layer, ALGORITHMS[name].prepack(layer), post), *operands)
            call()
            calls[name] = call
        except RuntimeError as error:
            log.debug("'%s' cannot run as %s: %s", run.layer, name, describe(error))
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for done in range(1, ROUNDS + 1):
        for name, timed in calls.items():
            start = time.perf_counter()
            timed()
            samples[name].append((time.perf_counter() - start) * 1000)
        if done == 2:
            best = min(map(min, samples.values()), default=0.0)
            calls = {name: calls[name] for name in calls if min(samples[name]) < DROP_RATIO * best}
    return {name: statistics.median(samples.get(name, [math.inf])) for name in names}


class TimingCache:
    """Times by algorithm, in a file per kind of layer. Weights and scales are not in the key."""

    def __init__(self, folder: Path | None, threads: int) -> None:
        self._folder = folder
        self._known: dict[str, dict[str, float]] = {}
        self._machine = [CACHE_FORMAT, cpu_name(), threads, onednn.version()]

    def key(self, run: Node, tensors: Tensors) -> str:
        def operand(value: Value) -> Any:
            return [value.dtype, list(tensors[value].shape), tensors[value].stride()]

        args = {**prepack_of(run).args, **run.args}
        kept = {
            name: bool(item)
            if name.endswith(("scale", "zero_point"))
            else map_values(item, operand)
            for name, item in args.items()
            if name not in ("packed", "algorithm", "layer_output")
        }
        return hashlib.sha256(json.dumps([self._machine, kept]).encode()).hexdigest()

    def read(self, key: str) -> dict[str, float]:
        if key in self._known or self._folder is None:
            return self._known.get(key, {})
        try:
            stored = json.loads((self._folder / f"{key}.json").read_bytes())
            return {name: float(milliseconds) for name, milliseconds in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}  # Missing, damaged or half written: the layer is timed again.

    def write(self, key: str, times: dict[str, float]) -> None:
        self._known[key] = times
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{key}.json").write_text(json.dumps(times))
