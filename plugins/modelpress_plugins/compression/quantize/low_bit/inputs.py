"""The covariance of a linear layer's inputs, with each token weighted by how much it matters."""

import math
from collections.abc import Mapping

import torch

from modelpress.api import InputError, Node, Value
from modelpress_plugins.compression.quantize.covariances import WIDEST_COVARIANCE, Covariance
from modelpress_plugins.compression.quantize.rounding import Feedback, feedback_of

SHRINKAGE = 0.5
"""Each variance grows by this share, times the inputs per token seen: correlations that few tokens
show are mostly chance."""

OCTAVES = 32


def octaves_of(count: int) -> torch.Tensor:
    """Positions are weighted by octave: 0, 1, 2 and 3, 4 to 7, and so on."""
    return torch.frexp(torch.arange(count, dtype=torch.float32)).exponent.long()


def input_of(node: Node, live: Mapping[Value, torch.Tensor]) -> torch.Tensor:
    """As [sample, position, channel]."""
    value = node["input"]
    found = live[value].detach() if value.data is None else torch.tensor(value.data)
    if not found.sum().isfinite():
        raise InputError(
            f"a calibration sample gives the layer '{node.layer}' NaN or infinity. "
            "Check the samples and their preprocessing."
        )
    return as_sequences(found)


def as_sequences(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.atleast_2d(tensor)
    return tensor.reshape(math.prod(tensor.shape[:-2]), *tensor.shape[-2:])


class WeightedInputs:
    """Inputs too many for one covariance have several, each for some adjacent `columns`."""

    def __init__(self, width: int, multiple: int = 1) -> None:
        parts = math.ceil(width / WIDEST_COVARIANCE)
        step = math.ceil(width / parts / multiple) * multiple
        self.columns = [slice(start, min(width, start + step)) for start in range(0, width, step)]
        self._covariances = [Covariance(part.stop - part.start) for part in self.columns]
        self._tokens = 0

    def add(self, sequences: torch.Tensor, by_octave: torch.Tensor) -> None:
        weights = by_octave[octaves_of(sequences.shape[1])]
        rows = (sequences * weights.sqrt()[:, None]).flatten(0, 1)
        self._tokens += len(rows)
        for part, covariance in zip(self.columns, self._covariances, strict=True):
            covariance.add_rows(rows[:, part])

    def feedbacks(self, lookups: float = 0.0) -> list[Feedback]:
        """One for each of `columns`. `lookups` is as in `Sensitivity`. They can be taken once."""
        found = []
        for covariance in self._covariances:
            matrix = covariance.take()
            variances = matrix.diagonal(dim1=1, dim2=2)
            before, floor = variances.clone(), lookups * variances.mean()
            variances *= 1 + SHRINKAGE * matrix.shape[1] / max(1, self._tokens)
            variances += floor
            feedback = feedback_of(matrix) or feedback_of(torch.diag_embed(before + floor))
            assert feedback is not None
            found.append(feedback)
        return found
