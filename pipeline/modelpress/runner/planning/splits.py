"""Dividing the samples, so that none serves two purposes."""

import functools
import itertools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from modelpress.errors import InputError
from modelpress.host.declarations import DataSource
from modelpress.host.registry import implementation
from modelpress.ir.types import Array
from modelpress.runner.planning.plan import DRAWN_SPLITS, Configured, Draw, Plan
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.generation import with_answers
from modelpress.sources.opening import open_model
from modelpress.sources.samples import Samples, Split
from modelpress.sources.task_handler import task_of

log = logging.getLogger(__name__)

SEED = 0
DEFAULT_CALIBRATION = 100
DEFAULT_TUNING = 200


@dataclass(frozen=True)
class DataSplit:
    split: Split
    source: Configured[DataSource]


def open_planned_model(plan: Plan) -> AbstractModel:
    data = None if plan.data is None else functools.partial(_first_batch, plan.data)
    return open_model(plan.model.declaration.name, plan.model.options, data)


def draw_splits(
    plan: Plan, model: AbstractModel, warn: Callable[[str], None]
) -> dict[str, DataSplit]:
    """The splits that have samples, by name. `evaluation` is what the others leave."""
    if plan.data is None:
        return {}
    fixed_batch = _fixed_batch(model)
    main = _open(plan.data, model, warn)
    draws = dict(plan.draws)
    if "calibration" not in draws and any("calibration" in s.stage.splits for s in plan.steps):
        draws["calibration"] = Draw(max(1, min(DEFAULT_CALIBRATION, len(main) // 2)))
    has_tuning = "tuning" in draws and draws["tuning"].count != 0
    if not has_tuning and any(step.stage.runs_stages for step in plan.steps):
        drawn_before = sum(draw.count or 0 for draw in draws.values() if draw.separate is None)
        draws["tuning"] = Draw(max(1, min(DEFAULT_TUNING, (len(main) - drawn_before) // 2)))

    # Calibration first, so that no other count changes which samples it gets.
    in_order = [(name, draws[name]) for name in DRAWN_SPLITS if name in draws]
    drawn: dict[str, DataSplit] = {}
    taken: set[str] = set()
    for name, draw in in_order:
        if draw.separate is not None:
            samples = _open(draw.separate, model, warn)
            free = _without(taken, samples)
            if len(free) < (draw.count or 1):
                raise plan.document.error(
                    ("data", name),
                    f"data.{name} has {len(free)} samples that no other split holds, and needs "
                    f"{draw.count or 1}. Give it samples of its own, or lower its count.",
                )
            indices = free[: _cut(free, draw.count or len(free), samples, len(free))]
            taken |= {samples.identity(index) for index in indices}
            drawn[name] = DataSplit(Split(samples, indices, fixed_batch), draw.separate)

    left = _without(taken, main)
    if shared := len(main) - len(left):
        warn(f"{shared} samples are also in a separate split's source, and are not evaluated on.")
    for name, draw in in_order:
        if draw.separate is None and draw.count:
            count = _cut(left, draw.count, main, len(left) - 1)
            drawn[name] = DataSplit(Split(main, left[:count], fixed_batch), plan.data)
            left = left[count:]
    if not left:
        counts = ", ".join(f"data.{name} ({draw.count or 'all'})" for name, draw in draws.items())
        raise plan.document.error(
            ("data", *list(draws)[:1]),
            f"the data has {len(main)} samples, and {counts} leaves none for evaluation. "
            "Lower the count, as with --set data.calibration=N, or add samples.",
        )
    drawn["evaluation"] = DataSplit(Split(main, sorted(left), fixed_batch), plan.data)
    _warn_of_duplicates(drawn, main, warn)
    return drawn


def _first_batch(source: Configured[DataSource], model: AbstractModel) -> list[Array] | None:
    """The data's first samples, as the example for a model that refuses made-up inputs."""
    try:
        samples = _open(source, model, lambda note: None)
        split = Split(samples, range(len(samples)), _fixed_batch(model))
        return next(split.batches(2)).inputs
    except Exception:  # The model's own refusal is the one to report.
        log.debug("the data gives no example", exc_info=True)
        return None


def _fixed_batch(model: AbstractModel) -> int | None:
    batch = next(iter(model.inputs[0].shape), 1)
    if not isinstance(batch, str):
        return batch or 1
    task = task_of(model)
    return 1 if task.decoding else task.batch_size


def _warn_of_duplicates(
    drawn: Mapping[str, DataSplit], main: Samples, warn: Callable[[str], None]
) -> None:
    """They stay where they fell, so that a recipe keeps its splits."""
    others = {n: d.split for n, d in drawn.items() if d.split.samples is main and n != "evaluation"}
    if not others:
        return
    evaluated = [main.identity(index) for index in drawn["evaluation"].split.indices]
    for name, split in others.items():
        held = {main.identity(index) for index in split.indices}
        if count := sum(identity in held for identity in evaluated):
            warn(
                f"{count} of the {len(evaluated)} evaluation samples are duplicates of {name} "
                "samples, which flatters the builds. Remove the duplicates from the data."
            )


def _open(
    source: Configured[DataSource], model: AbstractModel, warn: Callable[[str], None]
) -> Samples:
    samples: Samples = implementation(source.declaration.load)(source.options, model)
    if not len(samples):
        raise InputError(f"the data source '{source.declaration.name}' has no samples. Add some.")
    for note in samples.notes:
        warn(note)
    return with_answers(samples, model)


def _without(taken: set[str], samples: Samples) -> list[int]:
    """The indices of the samples not taken yet, shuffled. A group stays or goes as a whole."""
    groups = Split(samples, range(len(samples)), None).grouped()
    # NumPy promises that this generator, unlike its newer ones, never changes.
    order = np.random.RandomState(SEED).permutation(len(groups)).tolist()
    free = [n for n in order if not taken or taken.isdisjoint(map(samples.identity, groups[n]))]
    return [index for number in free for index in groups[number]]


def _cut(indices: list[int], count: int, samples: Samples, most: int) -> int:
    """`count`, moved on to the end of a group, or back to one if that would be past `most`.

    Only a single group that holds all the samples is cut.
    """
    if samples.groups is None or count > most:
        return count
    sizes = map(len, Split(samples, indices, None).grouped())
    ends = [end for end in itertools.accumulate(sizes) if end <= most] or [count]
    return next((end for end in ends if end >= count), ends[-1])
