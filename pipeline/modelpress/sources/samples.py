"""Samples, read a batch at a time so that memory does not grow with their number."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from modelpress.ir.types import Array


class Batch(NamedTuple):
    inputs: list[Array]
    """One array per model input, with the samples along the first axis."""
    labels: Array | None = None
    filler: int = 0
    """How many rows at the end only repeat a sample, to fill a batch of fixed size."""


class Samples(ABC):
    """What a data source returns: samples in a stable order."""

    labelled: bool = False
    notes: Sequence[str] = ()
    """What the user should know about these samples. Each note is shown as a warning."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: Sequence[int]) -> Batch:
        """Read and preprocess these samples, or raise an `InputError` that names the bad one."""

    def digest(self, index: int) -> str:
        """A hash of all that decides one sample. Override it where that is quicker than reading."""
        inputs, labels, _ = self.batch([index])
        return arrays_digest(inputs if labels is None else [*inputs, labels])

    def identity(self, index: int) -> str:
        """A hash of a sample without its label, which tells if two sources both hold it."""
        return arrays_digest(self.batch([index]).inputs)


def arrays_digest(arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Split:
    """The samples set aside for one purpose."""

    samples: Samples
    indices: Sequence[int]
    fixed_batch: int | None
    """The batch size that the model demands, unless its batch is dynamic."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def labelled(self) -> bool:
        return self.samples.labelled

    def batch_count(self, size: int = 8) -> int:
        return -(-len(self) // (self.fixed_batch or size))

    def batches(self, size: int = 8) -> Iterator[Batch]:
        """Batches of the model's fixed size or, if that is dynamic, of up to `size`."""
        size = self.fixed_batch or size
        for start in range(0, len(self), size):
            indices = list(self.indices[start : start + size])
            filler = size - len(indices) if self.fixed_batch else 0
            yield self.samples.batch(indices + indices[-1:] * filler)._replace(filler=filler)
