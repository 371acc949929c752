"""The samples that a user's function returns: a data set, a sequence or any iterable."""

import itertools
import pickle
import random
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from modelpress.api import AbstractModel, Batch, InputError, Samples, describe, task_of
from modelpress_plugins.sources.data import PythonOptions
from modelpress_plugins.sources.data.inputs import check_batch_axis, stack
from modelpress_plugins.sources.data.mask_labels import batch_of
from modelpress_plugins.sources.data.records import Record, Recorder
from modelpress_plugins.sources.data.text import text_encoder

MAX_STREAMED_SAMPLES = 200_000
MAX_STREAMED_BYTES = 8 * 2**30


class UserSamples(Samples):
    def __init__(
        self, count: int, read: Callable[[int], Record], model: AbstractModel, origin: str
    ):
        self._count, self._read, self._origin = count, read, origin
        self._has_masks = task_of(model).task.label == "mask"
        first = read(0)
        self.labelled = first.label is not None
        self._encode = text_encoder(model) if first.inputs[0].dtype.kind == "U" else None

    def __len__(self) -> int:
        return self._count

    def batch(self, indices: Sequence[int]) -> Batch:
        records = [self._read(int(index)) for index in indices]
        for index, record in zip(indices, records, strict=True):
            if (record.label is not None) != self.labelled:
                raise InputError(
                    f"of samples 0 and {index} from {self._origin}, only one has a label. "
                    "Label all of them or none."
                )
        if self._encode is None:
            inputs = stack([record.inputs for record in records], self._origin)
        else:
            inputs = self._encode([str(record.inputs[0]) for record in records]).inputs
        labels = [[record.label[0, ...]] for record in records if record.label is not None]
        if labels and self._has_masks:
            batch = Batch(inputs, batch_of([mask for (mask,) in labels]))
        else:
            batch = Batch(inputs, stack(labels, self._origin)[0] if labels else None)
        raw = [record.raw for record in records]
        return batch if None in raw else batch.with_raw(raw)


def load(options: PythonOptions, model: AbstractModel) -> Samples:
    check_batch_axis(model)
    origin, factory, recorder = str(options.factory), options.factory.load(), Recorder(model)
    with _user_code(origin, seed=0):
        source = factory(**options.args)
        indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
        indexed = indexed and not isinstance(source, torch.utils.data.IterableDataset)
        length = len(source) if indexed else 0
    if isinstance(source, Mapping | str) or not (indexed or isinstance(source, Iterable)):
        raise InputError(
            f"{origin} returned a {type(source).__name__}. Make it return a Dataset, a list or "
            "an iterable of samples, each the inputs or (inputs, label)."
        )

    def item(index: int) -> list[Record]:
        where = f"sample {index} from {origin}"
        with _user_code(where, seed=index):
            return recorder.records(source[index], where)

    def single(index: int) -> Record:
        if len(records := item(index)) != 1:
            raise InputError(
                f"item {index} from {origin} is a batch, and item 0 is not. Choose one."
            )
        return records[0]

    def stream() -> Iterator[Record]:
        entries = map(source.__getitem__, range(length)) if indexed else source
        for index, entry in enumerate(entries):
            yield from recorder.records(entry, f"sample {index} from {origin}")

    read: Callable[[int], Record] = single
    if length and len(item(0)) == 1:
        count = min(length, options.limit or length)
    else:
        with _user_code(origin, seed=0):
            spool = _Spool(itertools.islice(stream(), options.limit), origin, options.limit is None)
        count, read = len(spool.places), spool.read
    if not count:
        raise InputError(f"{origin} gave no samples. Make it return at least one.")
    samples = UserSamples(count, read, model, origin)
    if read is single and samples.labelled and task_of(model).task.label == "mapping":
        for index in range(1, count):  # Annotations are easily wrong, and are read last.
            with _user_code(where := f"sample {index} from {origin}", seed=index):
                recorder.check_label(source[index], where)
    samples.notes = recorder.notes
    return samples


class _Spool:
    """An iterable can be read only once and in order, so its samples wait in a temporary file."""

    def __init__(self, records: Iterable[Record], origin: str, may_be_endless: bool) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the samples
        weakref.finalize(self, self._file.close)
        self.places: list[int] = []
        for record in records:
            start = self._file.tell()
            full = len(self.places) >= MAX_STREAMED_SAMPLES or start > MAX_STREAMED_BYTES
            if may_be_endless and full:
                raise InputError(
                    f"{origin} has not ended after {len(self.places):,} samples. Set data.limit."
                )
            self.places.append(start)
            pickle.dump(record, self._file)

    def read(self, index: int) -> Record:
        self._file.seek(self.places[index])
        return pickle.load(self._file)  # Only what was written above: the file has no name.


@contextmanager
def _user_code(what: str, seed: int) -> Iterator[None]:
    """Seeded, so that shuffling and augmentation give the same samples in every run."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} failed: {describe(error)}") from error
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
