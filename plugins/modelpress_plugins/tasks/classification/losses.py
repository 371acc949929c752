"""What `distill` minimizes for class scores: softened KL divergence, and cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from modelpress.api import InputError

SMALLEST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class ScoreLoss:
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
