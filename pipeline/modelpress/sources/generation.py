"""The source as a model that generates, and samples that hold what it writes."""

from collections.abc import Sequence

from modelpress.ir.types import Array
from modelpress.serving.decoding import Step, joined, recomputing
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.samples import Batch, Samples
from modelpress.sources.task_handler import TaskHandler, task_of


class SourceRunner:
    """The source as a `Runner`, so that a task drives it as it does a build."""

    def __init__(self, model: AbstractModel) -> None:
        self._model, self._decoding = model, task_of(model).decoding

    def __call__(self, *inputs: Array) -> list[Array]:
        """The source's outputs."""
        return self._model.run(inputs)

    def decoder(self, inputs: Sequence[Array]) -> Step:
        """With the source's own cache, if it has one."""
        model, decoding = self._model, self._decoding
        assert decoding is not None
        given = decoding.given(model.inputs, inputs)
        return model.decoder(given) or recomputing(self, model.inputs, decoding, given)


def with_answers(samples: Samples, model: AbstractModel) -> Samples:
    """An encoder-decoder's samples with their decoder's tokens. Other models' stay as they are."""
    task = task_of(model)
    if task.decoding is None or not task.decoding.given(model.inputs, model.inputs):
        return samples
    return _Answered(samples, task, SourceRunner(model))


class _Answered(Samples):
    def __init__(self, samples: Samples, task: TaskHandler, source: SourceRunner) -> None:
        self._samples, self._task, self._source = samples, task, source
        self.labelled, self.notes = samples.labelled, samples.notes
        self.stand_in, self.groups = samples.stand_in, samples.groups
        self._answers: dict[int, Sequence[int]] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def batch(self, indices: Sequence[int]) -> Batch:
        batch = self._samples.batch(indices)
        if batch.raw is None:  # Ready tensors bring their own tokens.
            return batch
        rows = [self._answered(i, batch if len(indices) == 1 else None) for i in indices]
        return batch._replace(inputs=joined(rows))

    def _answered(self, index: int, alone: Batch | None) -> list[Array]:
        task, alone = self._task, alone or self._samples.batch([index])
        assert task.decoding is not None
        if index not in self._answers:
            self._answers[index] = task.forced_tokens(self._source, alone)[: task.decoding.context]
        given = task.decoding.given(task.inputs, alone.inputs)
        return task.decoding.inputs_for(task.inputs, given, self._answers[index])

    def digest(self, index: int) -> str:
        return self._samples.digest(index)

    def identity(self, index: int) -> str:
        return self._samples.identity(index)
