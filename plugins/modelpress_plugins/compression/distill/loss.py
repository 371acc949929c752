"""How far the student's outputs are from the teacher's, and from the labels."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from modelpress.api import InputError, Model, class_scores
from modelpress_plugins.compression.distill import DistillOptions
from modelpress_plugins.compression.distill.teacher_outputs import Lesson

SMALLEST_PROBABILITY = 1e-12


class Loss:
    """The first output may be class scores. Every other float output is matched by squares."""

    def __init__(
        self, example: Lesson, model: Model, options: DistillOptions, warn: Callable[[str], None]
    ) -> None:
        scores = class_scores(example.answers[0].numpy(force=True))
        self._classes = 0 if scores is None else scores.shape[1]
        labelled = scores is not None and any(
            labels.numel() == len(scores) and not labels.is_floating_point()
            for _, labels in example.labels
        )
        if options.loss == "kl" and scores is None:
            raise InputError(
                "distill's loss is kl, and the model's first output is not a score per class. "
                "Use mse."
            )
        if example.labels and not labelled and options.label_weight:
            warn("the labels are not one class of the first output per sample, and are not used.")
        is_classifier = labelled or (
            bool(model.labels) and len(model.labels or ()) == self._classes
        )
        self.kind = options.loss if options.loss != "auto" else "kl" if is_classifier else "mse"
        if options.loss == "auto" and not is_classifier and scores is not None:
            warn(
                "neither the model nor the data has class labels, so the loss is mse. If the "
                "first output is class scores, set loss to kl: mse can lower their top-1."
            )
        self.label_weight = options.label_weight if labelled else 0.0
        self._temperature = options.temperature
        self._probabilities = scores is not None and bool(
            scores.min() >= 0 and abs(scores.sum(1) - 1).max() < 1e-3
        )
        self._energies = [
            float(answer.float().nan_to_num(0, 0, 0).square().mean().nan_to_num()) or 1.0
            for answer in example.answers
        ]

    def __call__(self, outputs: Sequence[torch.Tensor], lesson: Lesson) -> torch.Tensor:
        total = outputs[0].new_zeros((), dtype=torch.float32)
        for index, (got, want) in enumerate(zip(outputs, lesson.answers, strict=True)):
            if index == 0 and self.kind == "kl":
                soft = [self._log_probabilities(y, self._temperature) for y in (got, want)]
                gaps = soft[1].exp() * (soft[1] - soft[0])
                total = total + self._temperature**2 * gaps.sum(1).mean()
            elif want.is_floating_point() and got.shape == want.shape and want.numel():
                gaps = torch.where(want.isfinite(), got.float() - want, 0)
                total = total + gaps.square().mean() / self._energies[index]
        if not self.label_weight or not lesson.labels:
            return total
        guesses = self._log_probabilities(outputs[0], 1.0)
        misses = sum(
            share * functional.nll_loss(guesses, self._checked(labels))
            for share, labels in lesson.labels
        )
        return (1 - self.label_weight) * total + self.label_weight * misses

    def _log_probabilities(self, output: torch.Tensor, temperature: float) -> torch.Tensor:
        scores = output.float().reshape(-1, self._classes)
        if self._probabilities:
            scores = scores.clamp(min=SMALLEST_PROBABILITY).log()
        # A class that is masked with -inf would give 0 * inf.
        return (scores.clamp(min=-1e30) / temperature).log_softmax(1)

    def _checked(self, labels: torch.Tensor) -> torch.Tensor:
        if len(strays := labels[(labels < 0) | (labels >= self._classes)]):
            raise InputError(
                f"a sample has the label {int(strays[0])}, and the model has the classes 0 to "
                f"{self._classes - 1}. Correct the labels, or set distill's label_weight to 0."
            )
        return labels.flatten().long()
