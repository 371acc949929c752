"""Checking a generating build as it generates: a prompt, and then steps from its cache."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from modelpress.api import Array, Build, BuildFindings, Context, Worker
from modelpress_plugins.measuring.validate.distances import max_error, rms_error

SAMPLES = 2
MOST_TOKENS = 512
LAST_PIECES = (1, 1, 1, 3, 1, 1)
"""How many tokens each step after the prompt appends."""
ALLOWANCE = 2.0
"""How many times the error of its whole pass the steps of a low-precision build may have."""


class _Sequence(NamedTuple):
    inputs: list[Array]
    tokens: list[int]
    ends: list[int]
    """How many tokens it has after each step."""

    @property
    def pieces(self) -> list[list[int]]:
        return [self.tokens[start:end] for start, end in itertools.pairwise([0, *self.ends])]

    def at_ends(self, outputs: Sequence[Array]) -> Array:
        return outputs[0][0, np.array(self.ends) - 1]


class StepCheck:
    def __init__(self, context: Context, tolerance: float) -> None:
        assert context.model is not None and context.task.decoding is not None
        self._model, self._decoding = context.model, context.task.decoding
        self._split, self._tolerance = context.splits.get("evaluation"), tolerance

    def judge(self, build: Build, worker: Worker, found: BuildFindings) -> None:
        sequences = self._sequences
        steps = [worker.call("steps", [x[:1] for x in s.inputs], s.pieces) for s in sequences]
        stepped = np.concatenate(steps)
        whole = np.concatenate([s.at_ends(worker.call("run", s.inputs)) for s in sequences])
        found.metrics["step_error"] = max_error(stepped, self._source)
        if build.info.precision == "fp32":
            error, allowed = max_error(stepped, whole), self._tolerance
        else:
            error = rms_error(stepped, self._source)
            allowed = ALLOWANCE * rms_error(whole, self._source) + self._tolerance
        if not error <= allowed:
            found.misses.append(
                f"step by step, its logits have an error of {error:.3g}, and its pass over the "
                f"whole sequence allows {allowed:.3g}. Give its target `kv_cache: false`."
            )

    @cached_property
    def _source(self) -> Array:
        return np.concatenate([s.at_ends(self._model.run(s.inputs)) for s in self._sequences])

    @cached_property
    def _sequences(self) -> list[_Sequence]:
        """The first is as long as its sample. The others start from a prompt of one token."""
        specs, decoding = self._model.inputs, self._decoding
        if self._split is None:
            samples = [self._model.random_inputs(seed) for seed in range(SAMPLES)]
        else:
            first = dataclasses.replace(self._split, indices=self._split.indices[:SAMPLES])
            samples = [batch.inputs for batch in first.batches(1)]
        copies = specs[0].shape[0] if isinstance(specs[0].shape[0], int) else 1
        lengths = itertools.chain([MOST_TOKENS], itertools.repeat(1 + sum(LAST_PIECES)))
        sequences = []
        for sample, length in zip(samples, lengths, strict=False):
            tokens = sample[decoding.position(specs)][0, : min(length, decoding.context)].tolist()
            given = [array[:1] for array in decoding.given(specs, sample)]
            inputs = [x.repeat(copies, 0) for x in decoding.inputs_for(specs, given, tokens)]
            ends = len(tokens) - np.cumsum([0, *LAST_PIECES])[::-1]
            sequences.append(_Sequence(inputs, tokens, ends[ends > 0].tolist()))
        return sequences
