"""Matching a call of a module to a pnnx operator, by trying candidates on random inputs.

A graph no longer holds a module's settings, only what the module did. So a module's rule guesses
them from the nodes, and a guess is kept only if it gives the nodes' numbers.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from modelpress.api import Dim, ModuleCall, Node, StageError, Value, run_node
from modelpress_plugins.targets.pnnx.emitter import Emitter, OperatorSpec, Tensors
from modelpress_plugins.targets.pnnx.interpreter import OperatorInterpreter, to_tensor
from modelpress_plugins.targets.pnnx.operators import Malformed

Slots = list[Value | None]
"""The call's output that each of an operator's outputs holds, if any."""

_TOLERANCE = 2e-5
_UNKNOWN_SIZE = 13


class CapturedCall:
    """The nodes of one call of a module, with the values that enter and leave them."""

    def __init__(self, module: ModuleCall, nodes: list[Node]) -> None:
        self.path, self.cls, self.nodes = module.path, module.cls, nodes
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        self.inputs = [v for v in read if v.data is None and v.producer not in inside]
        self.tensors = [value for value in self.inputs if _size_of(value) is None]
        """The inputs but for dynamic sizes, which a module finds for itself."""
        self.outputs = [v for node in nodes for v in node.outputs if not inside >= set(v.users)]

    def find(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes if node.op in ops]

    def candidate(
        self,
        type: str,
        /,
        *inputs: Value,
        tensors: Tensors | None = None,
        results: int = 1,
        **arguments: Any,
    ) -> OperatorSpec:
        """Guess an operator, as for `Emitter.add`. `results` is how many tensors it returns."""
        return OperatorSpec(type, arguments, tensors, inputs or self.tensors, results)

    def slots_of(self, candidate: OperatorSpec) -> Slots | None:
        """Where the candidate returns each of the call's outputs, if it returns them all."""
        for places in itertools.permutations(range(candidate.outputs), len(self.outputs)):
            placed = dict(zip(places, self.outputs, strict=True))
            slots = [placed.get(place) for place in range(max(places) + 1)]
            if self._passes(candidate, slots):
                return slots
        return None

    @functools.cached_property
    def _random_run(self) -> dict[Value, Any] | None:
        """Every value of the call, for one set of random inputs."""
        tensors = _random_inputs(self.inputs)
        try:
            with torch.no_grad():
                for node in self.nodes:
                    tensors.update(zip(node.outputs, run_node(node, tensors), strict=True))
        except StageError:
            return None  # Its inputs depend on each other, as a tensor and its size do.
        return tensors

    def _passes(self, candidate: OperatorSpec, slots: Slots) -> bool:
        if (tensors := self._random_run) is None:
            return False
        pnnx = Emitter(self.inputs)
        pnnx.add_module(candidate, "candidate", slots)
        try:
            program = OperatorInterpreter(pnnx.finish(self.outputs))
            results = program(*(tensors[value] for value in self.inputs))
        except Malformed:
            return False
        return all(map(_agree, results, (tensors[value] for value in self.outputs)))


def _size_of(value: Value) -> Dim:
    """The dimension that a value is the size of, if any."""
    node = value.producer
    return node["input"].shape[node["dim"]] if node and node.op == "size" else None


def _random_inputs(values: Iterable[Value]) -> dict[Value, Any]:
    random = np.random.default_rng(0)
    # Dynamic dimensions get sizes that differ, so that no two axes can be confused.
    sizes: dict[Dim, int] = defaultdict(lambda: _UNKNOWN_SIZE + len(sizes), {None: _UNKNOWN_SIZE})
    tensors = {}
    for value in values:
        shape = [dim if isinstance(dim, int) else sizes[dim] for dim in value.shape]
        if (dim := _size_of(value)) is not None:
            array = np.array(sizes[dim])
        elif np.dtype(value.dtype).kind == "f":
            array = 3 * random.standard_normal(shape, np.float32)
        else:
            array = (np.arange(math.prod(shape)) % 3 == 1).reshape(shape)
        tensors[value] = to_tensor(np.asarray(array, value.dtype))
    return tensors


def _agree(got: torch.Tensor, want: torch.Tensor) -> bool:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if torch.equal(got, want) or not want.is_floating_point():
        return torch.equal(got, want)
    return bool((got - want).abs().max() <= _TOLERANCE * want.abs().max())
