"""Samples, read a batch at a time so that memory does not grow with their number."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from modelpress.errors import InputError
from modelpress.ir.types import Array

if TYPE_CHECKING:
    from PIL import Image

PREVIEW_SIDE = 640


class Photo(NamedTuple):
    """What a batch keeps of an image, so that memory does not grow with its pixels."""

    name: str
    """Its path, or another way to find it."""
    size: tuple[int, int]
    """Its width and height, upright, as in Pillow."""
    preview: Image.Image
    """A copy of at most 640 pixels a side."""

    @classmethod
    def of(cls, image: Image.Image, name: str) -> Photo:
        """From an RGB image."""
        return cls(name, image.size, image.reduce(-(-max(image.size) // PREVIEW_SIDE)))


class _BatchFields(NamedTuple):
    inputs: list[Array]
    """One array per model input, with the samples along the first axis."""
    labels: Array | None = None
    """A row for each sample, as `Task.label` says: class indices, numbers or strings, or an array
    of `dtype=object` with a mapping for each, such as one of `boxes` and `labels`."""
    filler: int = 0
    """How many rows at the end only repeat a sample, to fill a batch of fixed size."""


class Batch(_BatchFields):
    """Some samples, ready for the model: the named tuple `(inputs, labels, filler)`."""

    raw: Sequence[Any] | None = None
    """Each sample as it was before `TaskHandler.prepare`: a `Photo`, a text or a pair of texts.
    None if the data source has only tensors. It is not one of the tuple's items."""

    def with_raw(self, raw: Sequence[Any] | None) -> Batch:
        """A copy with this `raw`."""
        batch = Batch(*self)
        batch.raw = raw
        return batch

    def _replace(self, /, **changes: Any) -> Self:
        batch = super()._replace(**changes)
        batch.raw = self.raw
        return batch


class Samples(ABC):
    """What a data source returns: samples in a stable order."""

    labelled: bool = False
    """Whether every batch has labels."""
    notes: Sequence[str] = ()
    """What the user should know about these samples. Each note is shown as a warning."""
    stand_in: bool = False
    """Whether they only stand in for data that the user lacks, and show nothing that the model
    knows. `quantize` then does not hold it to the task's `fidelity`."""
    groups: Sequence[int] | None = None
    """A number for each sample, if some are judged together, as a query's passages are. Samples
    with the same number stay in one split."""

    @abstractmethod
    def __len__(self) -> int:
        """How many samples there are."""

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
    """A hash of the arrays' types and contents."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        # The bytes of an array of objects are only their addresses.
        for content in map(_content, array.flat) if array.dtype == object else [array.tobytes()]:
            digest.update(content)
    return digest.hexdigest()


def _content(item: Any) -> bytes:
    if isinstance(item, Mapping):
        return repr(sorted((str(key), _content(value)) for key, value in item.items())).encode()
    if isinstance(item, list | tuple):
        return repr(list(map(_content, item))).encode()
    if item is None:
        return b"None"
    array = np.asarray(item)
    if array.dtype == object and not array.ndim:
        raise InputError(
            f"a label holds a {type(item).__name__}, which cannot be hashed. Give numbers, "
            "strings and arrays, or lists and mappings of them."
        )
    return arrays_digest([array]).encode()


@dataclass(frozen=True)
class Split:
    """The samples set aside for one purpose."""

    samples: Samples
    """All that the data source has."""
    indices: Sequence[int]
    """Which of them belong to the split."""
    fixed_batch: int | None
    """The batch size that the model demands, unless its batch is dynamic."""

    def __len__(self) -> int:
        """How many samples it has."""
        return len(self.indices)

    @property
    def labelled(self) -> bool:
        """Whether its batches have labels."""
        return self.samples.labelled

    def grouped(self) -> list[list[int]]:
        """Its indices by group, in their order. Without groups, each is alone."""
        groups, members = self.samples.groups, dict[int, list[int]]()
        for place, index in enumerate(self.indices):
            members.setdefault(place if groups is None else groups[index], []).append(index)
        return list(members.values())

    def batch_count(self, size: int = 8) -> int:
        """How many batches `batches(size)` gives."""
        return -(-len(self) // (self.fixed_batch or size))

    def batches(self, size: int = 8) -> Iterator[Batch]:
        """Batches of the model's fixed size or, if that is dynamic, of up to `size`."""
        size = self.fixed_batch or size
        for start in range(0, len(self), size):
            indices = list(self.indices[start : start + size])
            filler = size - len(indices) if self.fixed_batch else 0
            yield self.samples.batch(indices + indices[-1:] * filler)._replace(filler=filler)
