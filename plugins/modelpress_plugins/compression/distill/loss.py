"""How far the student's outputs are from the teacher's, and from the labels."""

import inspect
from collections.abc import Callable, Sequence

import torch

from modelpress.api import InputError, TaskHandler
from modelpress_plugins.compression.distill import DistillOptions
from modelpress_plugins.compression.distill.teacher_outputs import TrainingBatch


class Loss:
    """The task's own loss, and squared error for every float output that this does not cover."""

    def __init__(
        self,
        example: TrainingBatch,
        task: TaskHandler,
        options: DistillOptions,
        warn: Callable[[str], None],
    ) -> None:
        answers = [answer.numpy(force=True) for answer in example.answers]
        labels = example.labels[0][1].numpy(force=True) if example.labels else None
        to_source, self._to_labels = task.losses(answers, labels, options, warn)
        self._to_source = None if options.loss == "mse" else to_source
        self._takes_inputs = bool(to_source and "inputs" in inspect.signature(to_source).parameters)
        self.kind = task.fidelity.name if self._to_source else "mse"
        if options.loss not in ("auto", self.kind):
            raise InputError(
                f"distill's loss is {options.loss}, which the task '{task.task.name}' does not "
                "have. Use auto."
            )
        if example.labels and not self._to_labels and options.label_weight:
            warn("the labels do not suit the model's task and first output, and are not used.")
        self.label_weight = options.label_weight if self._to_labels else 0.0
        self._energies = [
            float(answer.float().nan_to_num(0, 0, 0).square().mean().nan_to_num()) or 1.0
            for answer in example.answers
        ]

    def __call__(self, outputs: Sequence[torch.Tensor], batch: TrainingBatch) -> torch.Tensor:
        total = outputs[0].new_zeros((), dtype=torch.float32)
        given = {"inputs": batch.inputs} if self._takes_inputs else {}
        own = self._to_source(outputs, batch.answers, **given) if self._to_source else {}
        for index, (got, want) in enumerate(zip(outputs, batch.answers, strict=True)):
            if index in own:
                total = total + own[index]
            elif want.is_floating_point() and got.shape == want.shape and want.numel():
                gaps = torch.where(want.isfinite(), got.float() - want, 0)
                total = total + gaps.square().mean() / self._energies[index]
        if not (self._to_labels and self.label_weight and batch.labels):
            return total
        misses = sum(share * self._to_labels(outputs, labels) for share, labels in batch.labels)
        return (1 - self.label_weight) * total + self.label_weight * misses
