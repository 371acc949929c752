"""The student, the teacher and the samples, set up to give losses."""

import dataclasses
import functools
import logging

import numpy as np
import torch

from modelpress.api import Context, Graph, InputError, Split, StageError, describe, torch_internals
from modelpress_plugins.compression.distill import DistillOptions
from modelpress_plugins.compression.distill.augmentation import is_image
from modelpress_plugins.compression.distill.batching import Way, at_once, one_by_one, vectorized
from modelpress_plugins.compression.distill.loss import Loss
from modelpress_plugins.compression.distill.student import Student, channels_last
from modelpress_plugins.compression.distill.teacher import make_teacher
from modelpress_plugins.compression.distill.teacher_outputs import TrainingBatch, TrainingBatches

log = logging.getLogger(__name__)

HELD_OUT_SHARE, MOST_HELD_OUT = 10, 2000
"""Without a tuning split, one training sample in ten is held out."""


class Objective:
    def __init__(
        self, graph: Graph, options: DistillOptions, device: torch.device, context: Context
    ) -> None:
        assert context.model is not None
        train, held_out = _splits(context)
        self.batches = TrainingBatches(train, options.batch_size, device, context.task)
        self._held_out = TrainingBatches(held_out, options.batch_size, device, context.task)
        self._augment, self._device, self._size = options.augment, device, train.fixed_batch or 0
        inputs = self.batches.read(0).inputs
        if options.augment and not any(map(is_image, inputs)):
            raise InputError(
                "distill's augment changes images, and the model has no float input of the shape "
                "[batch, channels, height, width]. Remove it."
            )
        self._teacher = make_teacher(context.model, graph, self._size, inputs)
        example = self.batches.plain(0, self._teacher)
        self.loss = Loss(example, context.task, options, context.warn)
        if train.labelled and not example.labels and options.label_weight:
            context.warn(
                "the labels are strings or mappings, and distill trains only on numbers, so it "
                "learns from the source alone. Set label_weight to 0 if that is meant."
            )
        self.student = Student(graph, device)

        # `vmap` is right by construction, but refuses control flow and sizes that depend on data.
        ways: list[Way] = [vectorized, one_by_one] if self._size else [at_once]
        # bf16 has no more bits than the integers whose rounding is to be simulated.
        automatic = [True, False] if _has_bf16(device) and graph.scheme is None else [False]
        precisions = {"auto": automatic, "bf16": [True], "fp32": [False]}[options.precision]
        *faster, last = [(way, bf16) for way in ways for bf16 in precisions]
        self._way, self.bf16 = next((pair for pair in faster if self._works(example, *pair)), last)
        if not self._loss_of(example, self._way, self.bf16).requires_grad:
            raise StageError(
                "distill has nothing to train: no float output of the graph depends on a "
                "float32 weight. Make the model return its scores, or remove the stage."
            )

    def training_loss(self, index: int, rng: np.random.Generator) -> torch.Tensor:
        if self._augment:
            batch = self.batches.augmented(index, self._teacher, self._augment, rng)
        else:
            batch = self.batches.plain(index, self._teacher)
        return self._loss_of(batch, self._way, self.bf16)

    @torch.no_grad()
    def held_out_loss(self) -> float:
        total, count = 0.0, 0
        for index in range(len(self._held_out)):
            batch = self._held_out.plain(index, self._teacher)
            total += self._loss_of(batch, self._way, False).item() * len(batch.inputs[0])
            count += len(batch.inputs[0])
        return total / count

    def _loss_of(self, batch: TrainingBatch, way: Way, bf16: bool) -> torch.Tensor:
        function = functools.partial(self.student, constants=self.student.constants())
        with torch.autocast(self._device.type, torch.bfloat16, enabled=bf16):
            outputs = way(function, list(map(channels_last, batch.inputs)), self._size)
        return self.loss(outputs, batch)

    def _works(self, example: TrainingBatch, way: Way, bf16: bool) -> bool:
        try:
            self._loss_of(example, way, bf16).backward()
        except (RuntimeError, StageError) as error:
            log.debug("cannot train %s (bf16: %s): %s", way.__name__, bf16, describe(error))
            return False
        return True


def _splits(context: Context) -> tuple[Split, Split]:
    train, tuning = context.splits.get("train"), context.splits.get("tuning")
    if train is None or (tuning is None and len(train) < 2):
        raise InputError(
            "distill needs at least two samples to train on. Set data.train to a count, or to "
            "the options of a separate source."
        )
    if tuning is not None:
        return train, tuning
    count = min(max(1, len(train) // HELD_OUT_SHARE), MOST_HELD_OUT)
    return (
        dataclasses.replace(train, indices=train.indices[:-count]),
        dataclasses.replace(train, indices=train.indices[-count:]),
    )


def _has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch_internals.cpu_has_bf16()
