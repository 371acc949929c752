"""From raw inputs to results: read, sort, batch, run and decode."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from modelpress.errors import InputError, StageError
from modelpress.serving.decoding import Decoding, Runner
from modelpress.serving.specs import Array, TensorSpec
from modelpress.serving.tokenizer import Tokenizer

IMAGES_PER_BATCH, TEXTS_PER_BATCH = 8, 32
TOKENS_PER_BATCH = 512
"""More gain nothing on a CPU: a layer's results then no longer fit in its cache."""
SORTED_TEXTS = 4096
"""So many are tokenized ahead, and held in memory."""
CALL_IN_TOKENS = 24
"""About what a call costs besides its tokens."""


class Handler(Protocol):
    """The part of a `TaskHandler` that predicts."""

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def tokenize(self) -> Any: ...

    @property
    def decoding(self) -> Decoding | None: ...

    @property
    def generates(self) -> bool: ...

    def is_one(self, inputs: Any) -> bool: ...

    def read(self, item: Any) -> Any: ...

    def generate(self, runner: Runner, raw: Any) -> Any: ...

    def stream(self, runner: Runner, raw: Any) -> Iterator[Any]: ...

    def prepare(self, raw: Sequence[Any]) -> list[Array]: ...

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]: ...


Run = Callable[..., list[Array]]


def predict(task: Handler, run: Run, items: Sequence[Any], batch_size: int | None) -> list[Any]:
    """A result for each item, in their order."""
    fixed = task.inputs[0].shape[0] if isinstance(task.inputs[0].shape[0], int) else None
    results: dict[int, Any] = {}
    for numbers, raw in _batches(task, items, fixed or batch_size):
        outputs = _outputs(run, task.prepare(raw), fixed)
        if any(np.isnan(output).any() for output in outputs):
            raise StageError(f"the build gives NaN in the batch of input {numbers[0] + 1}.")
        results.update(zip(numbers, task.decode(outputs, raw), strict=True))
    return [results[number] for number in range(len(items))]


def _batches(
    task: Handler, items: Sequence[Any], size: int | None
) -> Iterator[tuple[Sequence[int], list[Any]]]:
    """Texts go with others of their length, so that little is padding. Images are read late."""
    if not isinstance(task.tokenize, Tokenizer):
        for numbers in _chunks(range(len(items)), size or IMAGES_PER_BATCH):
            yield numbers, [task.read(items[number]) for number in numbers]
        return
    texts = list(map(task.read, items))
    if not task.tokenize.masks_padding:
        size = 1
    elif size is None and isinstance(task.inputs[0].shape[-1], int):
        size = TEXTS_PER_BATCH
    for part in _chunks(range(len(texts)), SORTED_TEXTS):
        with task.tokenize.measuring([texts[number] for number in part]) as counts:
            lengths = dict(zip(part, counts, strict=True))
            order = sorted(part, key=lengths.__getitem__)
            for numbers in _alike(order, lengths) if size is None else _chunks(order, size):
                yield numbers, [texts[number] for number in numbers]


def _alike(order: Sequence[int], lengths: Mapping[int, int]) -> Iterator[Sequence[int]]:
    """A batch ends before its padding would cost more than another call."""
    batch: list[int] = []
    tokens = 0
    for number in order:
        padded = len(batch) * lengths[number]
        is_full = len(batch) == TEXTS_PER_BATCH or padded + lengths[number] > TOKENS_PER_BATCH
        if batch and (is_full or padded - tokens > CALL_IN_TOKENS):
            yield batch
            batch, tokens = [], 0
        batch.append(number)
        tokens += lengths[number]
    if batch:
        yield batch


def _chunks(numbers: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    if size < 1:
        raise InputError(f"batch_size must be at least 1, not {size}.")
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


def _outputs(run: Run, inputs: Sequence[Array], fixed: int | None) -> list[Array]:
    """A long text may make several rows. A batch of fixed size is filled with its last row."""
    rows = len(inputs[0])
    parts = []
    for chunk in _chunks(range(rows), fixed or TEXTS_PER_BATCH):
        taken: slice | Array = slice(chunk[0], chunk[-1] + 1)  # A view, where indices would copy.
        if fixed and len(chunk) < fixed:
            taken = np.minimum(chunk[0] + np.arange(fixed), rows - 1)
        parts.append(run(*(array[taken] for array in inputs)))
    return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))
