"""Matching a call of a module to a pnnx operator, by trying candidates on random inputs.

A graph no longer holds a module's settings, only what the module did. So a module's rule guesses
them from the nodes, and a guess is kept only if it gives the nodes' numbers.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from modelpress.api import Dim, ModuleCall, Node, StageError, Value, run_node
from modelpress_plugins.targets.pnnx.emitter import Emitter
from modelpress_plugins.targets.pnnx.interpreter import OperatorInterpreter, to_tensor
from modelpress_plugins.targets.pnnx.operators import Malformed

Slots = list[Value | None]
"""The call's output that each of an operator's outputs holds, if any."""

_TOLERANCE = 2e-5
_UNKNOWN_SIZE = 13


@dataclass(frozen=True)
class Candidate:
    type: str
    inputs: Sequence[Value]
    arguments: Mapping[str, Any]
    tensors: Mapping[str, Any] | None
    results: int

    def emit(self, pnnx: Emitter, name: str, slots: Slots) -> None:
        operands = pnnx.add_with(
            self.type, self.inputs, self.arguments, name, self.tensors, len(slots)
        )
        for value, operand in zip(slots, operands, strict=True):
            if value is not None:
                pnnx.bind(value, operand)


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
        tensors: Mapping[str, Any] | None = None,
        results: int = 1,
        **arguments: Any,
    ) -> Candidate:
        """Guess an operator, as for `Emitter.add`. `results` is how many tensors it returns."""
        return Candidate(type, inputs or self.tensors, arguments, tensors, results)


class RandomRun:
    """A call's outputs for one set of random inputs."""

    def __init__(self, call: CapturedCall) -> None:
        self._call = call
        self._tensors: dict[Value, Any] | None = None
        tensors = _random_inputs(call.inputs)
        try:
            with torch.no_grad():
                for node in call.nodes:
                    tensors.update(zip(node.outputs, run_node(node, tensors), strict=True))
        except StageError:
            return  # Its inputs depend on each other, as a tensor and its size do.
        self._tensors = tensors

    def slots_of(self, candidate: Candidate) -> Slots | None:
        """Where the candidate returns each of the call's outputs, if it returns them all."""
        outputs = self._call.outputs
        for places in itertools.permutations(range(candidate.results), len(outputs)):
            placed = dict(zip(places, outputs, strict=True))
            slots = [placed.get(place) for place in range(max(places) + 1)]
            if self._passes(candidate, slots):
                return slots
        return None

    def _passes(self, candidate: Candidate, slots: Slots) -> bool:
        if (tensors := self._tensors) is None:
            return False
        pnnx = Emitter()
        pnnx.begin(self._call.inputs)
        candidate.emit(pnnx, "candidate", slots)
        try:
            program = OperatorInterpreter(pnnx.finish(self._call.outputs))
            results = program(*(tensors[value] for value in self._call.inputs))
        except Malformed:
            return False
        return all(map(_agree, results, (tensors[value] for value in self._call.outputs)))


def _size_of(value: Value) -> Dim:
    """The dimension that a value is the size of, if any."""
    node = value.producer
    return node["input"].shape[node["dim"]] if node and node.op == "size" else None


def _random_inputs(values: Iterable[Value]) -> dict[Value, Any]:
    random = np.random.default_rng(0)
    sizes: dict[Any, int] = {None: _UNKNOWN_SIZE}
    tensors = {}
    for value in values:
        # Dynamic dimensions get sizes that differ, so that no two axes can be confused.
        shape = [
            dim if isinstance(dim, int) else sizes.setdefault(dim, _UNKNOWN_SIZE + len(sizes))
            for dim in value.shape
        ]
        if (dim := _size_of(value)) is not None:
            array = np.array(sizes.setdefault(dim, _UNKNOWN_SIZE + len(sizes)))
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
