"""Samples that are all listed in advance, with their labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from modelpress.api import Array, Batch, Samples


@dataclass
class ListedSamples(Samples):
    raw: Sequence[Any]
    """For each sample, what `prepare` needs: its text, its path or its row's number."""
    prepare: Callable[[list[Any]], Batch]
    """From some of `raw` to their batch, without labels."""
    labels: Array | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.labelled = self.labels is not None

    def __len__(self) -> int:
        return len(self.raw)

    def batch(self, indices: Sequence[int]) -> Batch:
        labels = None if self.labels is None else self.labels[list(indices)]
        return self.prepare([self.raw[index] for index in indices])._replace(labels=labels)
