"""The inputs to compare on, each with the source's answer."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from modelpress.api import AbstractModel, Array, Batch, Context, Split, describe

BATCH = 4
"""Where the batch is dynamic. It differs from the size at which models are captured by default."""

FURTHER_BYTES = 128_000_000
"""Further samples are drawn only while the source's outputs take less memory than this."""

MOST_TOKENS = 64
"""Of a generating model's sample, as each has logits for the whole vocabulary."""

PROBES = ((0.0, 1.0), (1.0, 0.5), (-1.0, 2.0))
"""The means and spreads of random inputs: far apart, to take branches that the trace did not."""


@dataclass(frozen=True, eq=False)
class ReferenceRun:
    name: str
    inputs: list[Array]
    source: list[Array]
    typical: bool
    """Whether it is like the data. Int8 ranges fit no other input."""
    filler: int = 0
    raw: Sequence[Any] | None = None

    @property
    def batch(self) -> Batch:
        return Batch(self.inputs, None, self.filler).with_raw(self.raw)

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(output).all() for output in self.source)


Answer: TypeAlias = Callable[[ReferenceRun], Sequence[Array]]
"""Gives a build's outputs for a trial."""


def make_trials(context: Context, count: int) -> list[ReferenceRun]:
    model, split = context.model, context.splits.get("evaluation")
    assert model is not None
    typical = _from_samples(split, count) if split else _random(model, count)
    trials = [_typical(name, batch, context) for name, batch in typical]
    for name, inputs in _unusual(model):
        try:
            trial = ReferenceRun(name, inputs, model.run(inputs), False)
        except Exception as error:  # noqa: BLE001 - the user's forward() may raise anything
            context.warn(f"the source refuses {name} ({describe(error):.200}), so it is left out.")
            continue
        # Where the source itself has no answer, the input is outside its domain.
        if trial.is_finite:
            trials.append(trial)
    return trials


def further_trials(
    context: Context, first: Sequence[ReferenceRun], count: int
) -> list[ReferenceRun]:
    """Three times as many samples as the `count` in the `first` trials, and none of those."""
    split = context.splits["evaluation"]
    used = set(_evenly(split, count))
    rest = dataclasses.replace(split, indices=[i for i in split.indices if i not in used])
    room = FURTHER_BYTES - sum(output.nbytes for trial in first for output in trial.source)
    trials = []
    for name, batch in _from_samples(rest, 3 * count, start=len(first) + 1):
        if room <= 0:
            break
        trials.append(_typical(name, batch, context))
        room -= sum(output.nbytes for output in trials[-1].source)
    return [trial for trial in trials if trial.is_finite]


def _typical(name: str, batch: Batch, context: Context) -> ReferenceRun:
    model, decoding, inputs = context.model, context.task.decoding, batch.inputs
    assert model is not None
    if decoding and isinstance(model.inputs[decoding.position(model.inputs)].shape[1], str):
        inputs = [
            array[:, :MOST_TOKENS] if spec.name in (decoding.tokens, decoding.mask) else array
            for spec, array in zip(model.inputs, inputs, strict=True)
        ]
    source = context.shared.outputs("source", model.run, inputs)
    return ReferenceRun(name, inputs, source, True, batch.filler, batch.raw)


def _evenly(split: Split, count: int) -> list[int]:
    """In whole groups, such as a query's passages, as far as `count` allows."""
    groups = split.grouped()
    taken = min(len(groups), -(-count * len(groups) // max(1, len(split))))
    chosen = (groups[position * len(groups) // taken] for position in range(taken))
    return [index for group in chosen for index in group][:count]


def _from_samples(split: Split, count: int, start: int = 1) -> Iterator[tuple[str, Batch]]:
    chosen = dataclasses.replace(split, indices=_evenly(split, count))
    for number, batch in enumerate(chosen.batches(BATCH), start):
        yield f"sample batch {number}", batch


def _random(model: AbstractModel, count: int) -> Iterator[tuple[str, Batch]]:
    for seed in range(1, count + 1):
        inputs = model.random_inputs(seed)
        yield f"random input {seed}", Batch(inputs)
        if inputs[0].ndim and seed * len(inputs[0]) >= count and seed > 1:
            return


def _unusual(model: AbstractModel) -> Iterator[tuple[str, list[Array]]]:
    leading = {spec.shape[0] for spec in model.inputs if spec.shape}
    larger = {dim: size + 1 if dim in leading else size * 2 for dim, size in model.dims.items()}
    smaller = {dim: 1 if dim in leading else max(1, size - 1) for dim, size in model.dims.items()}
    for seed, ((mean, spread), dims) in enumerate(zip(PROBES, ({}, larger, smaller), strict=True)):
        inputs = [
            np.asarray(array * spread + mean, array.dtype) if array.dtype.kind == "f" else array
            for array in model.random_inputs(1000 + seed, dims)
        ]
        sizes = "".join(f", {dim} = {size}" for dim, size in dims.items())
        yield f"a random input (mean {mean:g}{sizes})", inputs
