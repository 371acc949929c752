"""Outputs whose rows have no fixed order or count, such as a detector's boxes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from modelpress.ir.types import Array


class OutputSets(ABC):
    """How a task compares such outputs. Each method takes all of a model's outputs for one batch.

    `validate`, `quantize` and the importers compare the other outputs element by element.
    """

    @abstractmethod
    def positions(self, outputs: Sequence[Array]) -> Collection[int]:
        """Which of the outputs have a row for each member of a set."""

    @abstractmethod
    def aligned(
        self, outputs: Sequence[Array], expected: Sequence[Array], tolerance: float
    ) -> tuple[list[Array], list[Array]]:
        """Both, with equal members in the same rows and zeros for the members that one lacks.

        Members are equal within `tolerance`, as a share of each output's largest value. Those that
        float rounding alone can add or remove, as by breaking a tie, are left out.
        """

    @abstractmethod
    def mismatch(self, outputs: Sequence[Array], expected: Sequence[Array]) -> tuple[float, float]:
        """The weight that the two do not share, and their whole weight.

        Both are summed over batches. Their ratio is the sets' `spread_error`: 0 if they are equal,
        and 1 if they have nothing in common.
        """

    def error(self, pairs: Sequence[tuple[Sequence[Array], Sequence[Array]]]) -> float:
        """That ratio, from some batches' outputs and expected outputs."""
        found = [self.mismatch(*pair) for pair in pairs]
        return sum(part for part, _ in found) / (sum(whole for _, whole in found) or 1.0)
