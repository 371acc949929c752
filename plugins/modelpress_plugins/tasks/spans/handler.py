"""What tagging and answering share: texts in windows, and outputs with a score for each token."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Code,
    Graph,
    InputError,
    Model,
    StageError,
    Task,
    TaskHandler,
    Tokenizer,
    Window,
    WindowTokenizer,
    real_positions,
    task_of,
)


class SpanHandler(TaskHandler, ABC):
    reads: tuple[int, ...]
    """How many axes each of the first outputs must have."""
    expected: str
    """The same, in words."""

    def __init__(self, task: Task, options: Any, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        self._plain = model.tokenize
        if isinstance(self.tokenize, Tokenizer) and not isinstance(self.preprocess, Code):
            self.tokenize = self.in_windows(self.tokenize)

    @abstractmethod
    def in_windows(self, tokenizer: Tokenizer) -> WindowTokenizer:
        """The tokenizer, with the windows that the options ask for."""

    def measure_with(self, module: str, *names: str) -> None:
        """Have the functions of these names measure the metrics that other tasks declare."""
        own = {n: dataclasses.replace(self.metrics[n], measure=f"{module}:{n}") for n in names}
        self.metrics = {**self.metrics, **own}
        self.fidelity = self.metrics[self.task.fidelity]

    def check_outputs(self, outputs: Sequence[Array]) -> list[str]:
        read = outputs[: len(self.reads)]
        if tuple(output.ndim for output in read) != self.reads:
            raise InputError(
                f"the task '{self.task.name}' reads {self.expected}, and the model gives "
                f"{', '.join(str(list(output.shape)) for output in outputs)}. Choose them with "
                "model.outputs, or give another model.task."
            )
        return []

    def check_alike(self, outputs: Sequence[Array], source: Sequence[Array]) -> None:
        self.check_outputs(source)
        count = len(self.reads)
        if [y.shape for y in outputs[:count]] != [y.shape for y in source[:count]]:
            raise StageError("its output has another shape than the source's.")

    def texts(self, batch: Batch) -> Sequence[Any] | None:
        """The batch's samples, if their tokens are known."""
        return batch.raw if isinstance(self.tokenize, WindowTokenizer) else None

    def by_text(self, output: Array, texts: Sequence[Any]) -> Iterator[list[tuple[Window, Array]]]:
        """Each text's windows with their scores."""
        if not isinstance(self.tokenize, WindowTokenizer):
            raise InputError(
                f"the task '{self.task.name}' needs the model's tokenizer.json, to find where "
                "its tokens stand in a text. Save a fast tokenizer in the model's folder."
            )
        return self.tokenize.split(output.astype(np.float64), texts)

    def unpadded(self, inputs: Sequence[Array], shape: Sequence[int]) -> Array:
        """A mask for ready tensors, whose outputs start with the axes [batch, length]."""
        batch, length = shape[:2]
        dims = ("batch", self.inputs[0].shape[1] or "length", 1)
        mask = real_positions(self.inputs, inputs, dims, np.empty((batch, length, 1)))
        return np.ones((batch, length), bool) if mask is None else mask[..., 0]

    def for_evaluation(
        self,
        graph: Graph,
        examples: Sequence[tuple[Batch, Sequence[Array]]],
        output: int | None,
        class_axis: int | None,
    ) -> Any:
        """Where `evaluate` is told how to read class scores, it does so as without a task."""
        labels = examples[0][0].labels
        if output is None or (labels is not None and labels.dtype == object):
            return super().for_evaluation(graph, examples, output, class_axis)
        if output == 0 and class_axis is None and (labels is None or self.reads_indices(labels)):
            return super().for_evaluation(graph, examples, output, class_axis)
        model = Model(None, self.inputs, self.dims, self.preprocess, self.labels, None, self._plain)
        return task_of(model).for_evaluation(graph, examples, output, class_axis)

    def reads_indices(self, labels: Array) -> bool:
        """Whether the task's metrics can use these labels, which came with ready tensors."""
        return False


def chosen_stride(given: int | None, usual: int, room: int, option: str) -> int:
    """`room` is how many tokens a window has beside its special ones."""
    if given is None:
        return max(0, min(usual, 128, room - 2))
    if given >= room:
        raise InputError(
            f"{option} is {given}, and a window has room for {room} tokens. Make it smaller."
        )
    return given
