"""What `distill` minimizes for class scores: softened KL divergence, and cross-entropy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional

from modelpress.api import Array, InputError, are_probabilities, class_scores

SMALLEST_PROBABILITY = 1e-12


def losses(
    output: Array,
    labels: Array | None,
    names: Sequence[str] | None,
    options: Any,
    warn: Callable[[str], None],
) -> tuple[Callable[..., Mapping[int, Tensor]] | None, Callable[..., Tensor] | None]:
    if (scores := class_scores(output)) is None:
        if options.loss == "kl":
            raise InputError(
                "distill's loss is kl, and the model's first output is not a score per class. "
                "Use mse."
            )
        return None, None
    labelled = labels is not None and labels.size == len(scores) and labels.dtype.kind in "iub"
    is_classifier = labelled or len(names or ()) == scores.shape[1]
    if options.loss == "auto" and not is_classifier:
        warn(
            "neither the model nor the data has class labels, so the loss is mse. If the "
            "first output is class scores, set loss to kl: mse can lower their top-1."
        )
    loss = _ScoreLoss(scores.shape[1], are_probabilities(scores), options.temperature)
    return (
        loss.divergence if is_classifier or options.loss == "kl" else None,
        loss.cross_entropy if labelled else None,
    )


@dataclass(frozen=True)
class _ScoreLoss:
    classes: int
    of_probabilities: bool
    temperature: float

    def divergence(self, outputs: Sequence[Tensor], source: Sequence[Tensor]) -> dict[int, Tensor]:
        got, want = (self._log_probabilities(y[0], self.temperature) for y in (outputs, source))
        return {0: self.temperature**2 * (want.exp() * (want - got)).sum(1).mean()}

    def cross_entropy(self, outputs: Sequence[Tensor], labels: Tensor) -> Tensor:
        if len(strays := labels[(labels < 0) | (labels >= self.classes)]):
            raise InputError(
                f"a sample has the label {int(strays[0])}, and the model has the classes 0 to "
                f"{self.classes - 1}. Correct the labels, or set distill's label_weight to 0."
            )
        guesses = self._log_probabilities(outputs[0], 1.0)
        return functional.nll_loss(guesses, labels.flatten().long())

    def _log_probabilities(self, output: Tensor, temperature: float) -> Tensor:
        scores = output.float().reshape(-1, self.classes)
        if self.of_probabilities:
            scores = scores.clamp(min=SMALLEST_PROBABILITY).log()
        # A class that is masked with -inf would give 0 * inf.
        return (scores.clamp(min=-1e30) / temperature).log_softmax(1)
