"""Batches of samples with the teacher's answers.

A batch keeps its samples from epoch to epoch, so that it is read, and if it is not augmented
also answered, only once. Splits come shuffled.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch

from modelpress.api import InputError, Split, TaskHandler
from modelpress_plugins.compression.distill.augmentation import is_image, mixed, moved
from modelpress_plugins.compression.distill.batching import Function

MOST_BYTES = 2 * 2**30
"""Batches beyond this are read and answered again in every epoch."""


class TrainingBatch(NamedTuple):
    inputs: list[torch.Tensor]
    labels: Sequence[tuple[float, torch.Tensor]] = ()
    """Labels with their shares: mixed images have two."""
    answers: Sequence[torch.Tensor] = ()


class TrainingBatches:
    def __init__(
        self, split: Split, batch_size: int, device: torch.device, task: TaskHandler
    ) -> None:
        unit = split.fixed_batch or 1
        size = max(unit, batch_size // unit * unit)
        indices = list(split.indices)
        indices += (indices * unit)[: -len(indices) % unit]
        self._batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        self._samples, self._device, self._task = split.samples, device, task
        self._kept: dict[int, TrainingBatch] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._batches)

    def read(self, index: int) -> TrainingBatch:
        if index in self._kept:
            return self._kept[index]
        with torch.device("cpu"):  # The user's code must not get training's default device.
            read = self._samples.batch(self._batches[index])
        arrays, labels = read.inputs, self._task.training_labels(read)
        is_numeric = labels is not None and labels.dtype.kind in "biuf"
        shares = [(1.0, torch.tensor(labels, device=self._device))] if is_numeric else []
        inputs = [torch.tensor(array, device=self._device) for array in arrays]
        batch = TrainingBatch(inputs, shares)
        if self._has_room(batch.inputs):
            self._kept[index] = batch
        return batch

    def plain(self, index: int, teacher: Function) -> TrainingBatch:
        batch = self.read(index)
        if not batch.answers:
            batch = _answered(batch, teacher)
            if index in self._kept and self._has_room(batch.answers):
                self._kept[index] = batch
        return batch

    def augmented(
        self, index: int, teacher: Function, kinds: Collection[str], rng: np.random.Generator
    ) -> TrainingBatch:
        batch = self._moved(index, kinds, rng)
        if "mix" in kinds:
            other = self._moved(int(rng.integers(len(self))), kinds, rng)
            if [x.shape for x in other.inputs] != [x.shape for x in batch.inputs]:
                other = batch
            share, patch, seed = rng.uniform(0, 0.5), rng.random() < 0.5, rng.integers(2**32)
            inputs = [
                mixed(x, y.roll(1, 0), share, patch, np.random.default_rng(seed))
                if is_image(x)
                else x
                for x, y in zip(batch.inputs, other.inputs, strict=True)
            ]
            labels = [(1 - share, own) for _, own in batch.labels]
            batch = TrainingBatch(inputs, labels + [(share, y.roll(1, 0)) for _, y in other.labels])
        return _answered(batch, teacher)

    def _moved(self, index: int, kinds: Collection[str], rng: np.random.Generator) -> TrainingBatch:
        batch, seed = self.read(index), rng.integers(2**32)
        # One seed moves all the images of a sample, such as a stereo pair, alike.
        inputs = [
            moved(x, kinds, np.random.default_rng(seed)) if is_image(x) else x for x in batch.inputs
        ]
        return TrainingBatch(inputs, batch.labels)

    def _has_room(self, tensors: Sequence[torch.Tensor]) -> bool:
        self._bytes += sum(tensor.nbytes for tensor in tensors)
        return self._bytes <= MOST_BYTES


def _answered(batch: TrainingBatch, teacher: Function) -> TrainingBatch:
    answers = teacher(batch.inputs)
    if any(answer.isnan().any() for answer in answers):
        raise InputError(
            "a sample makes the source return NaN, which distill cannot learn from. "
            "Check the train and tuning samples and their preprocessing."
        )
    return batch._replace(answers=answers)
