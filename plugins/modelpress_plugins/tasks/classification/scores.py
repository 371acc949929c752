"""Reading an output as rows of class scores, and deciding which metrics apply to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modelpress.api import (
    Array,
    Batch,
    Graph,
    InputError,
    Rows,
    TaskHandler,
    are_probabilities,
    class_scores,
    real_positions,
    score_kind,
)

METRICS = ("top1", "top5", "agreement", "kl")

DECISIVE = 20
"""Scores whose best class is this many times likelier than the average one show harm in their KL,
even if nothing says that they are class scores."""

IGNORED_LABEL = -100
"""As in PyTorch's losses."""

IGNORED_PIXEL = 255
"""The usual label of a mask's pixels that have no class."""

_SEGMENTATION = "If it segments images, set model.task to image-segmentation"
_INSTEAD = "Gate on validate's spread_error, or add `metrics` of your own."
_NAMES_OF_FEATURES = re.compile("embed|hidden|pooler|feature", re.IGNORECASE)
_ROWS_PER_BATCH = 64
"""Enough to tell what kind of scores they are."""
_LOWEST_LOGIT = np.float32(-1e30)


@dataclass(frozen=True)
class Scope:
    """The metrics that apply, and what the user should know of that choice."""

    metrics: tuple[str, ...]
    note: str | None = None
    unless_it_classifies: bool = False
    """Whether they all apply after all if the source turns out to predict the labels."""


class ScoreOutput:
    """The output that the metrics read. `first` is the source's, on some batches."""

    def __init__(
        self,
        graph: Graph,
        position: int,
        class_axis: int | None,
        task: TaskHandler,
        first: Sequence[tuple[Batch, Array]],
    ) -> None:
        self._name = graph.output_names[position]
        self._value, self._axis, self._task = graph.outputs[position], class_axis, task
        scores = [class_scores(array, class_axis) for _, array in first]
        some = [rows[:_ROWS_PER_BATCH] for rows in scores if rows is not None and rows.size]
        alike = [rows for rows in some if rows.shape[1] == some[0].shape[1]]
        self._kind = score_kind(self._value, np.concatenate(alike)) if alike else None
        self.classes = alike[0].shape[1] if alike else 0
        self.scope = self._scope(first)
        if _is_map(first[0][1]):
            self.scope = replace(self.scope, note=self._note_on_map())
        self.is_decisive = bool(alike) and _best_probability(alike[0]) * self.classes > DECISIVE

    def rows(self, batch: Batch, output: Array, source: Array) -> Rows | None:
        """Without the positions that only pad a sequence."""
        mask = real_positions(self._task.inputs, batch.inputs, self._value.shape, source)
        real = None
        if mask is not None and not mask.all():
            real = class_scores(np.broadcast_to(mask.astype("f2"), source.shape), self._axis)
        is_sure = not self.scope.unless_it_classifies
        return score_rows(batch, output, source, self._axis, real, self._kind == "logits", is_sure)

    def _scope(self, first: Sequence[tuple[Batch, Array]]) -> Scope:
        output = first[0][1]
        labelled = [(batch.labels, array) for batch, array in first if batch.labels is not None]
        kind, name = self._kind, f"'{self._name}'"
        is_float = output.dtype.kind == "f"
        if kind == "one_channel" or (kind is None and is_float and _has_one_channel(output)):
            return self._none(f"{name} has one channel, so there are no classes to choose among")
        if kind is None:
            rows = class_scores(output[:1], -1) if output.ndim and output.size else None
            last = None if rows is None else score_kind(self._value, rows[:_ROWS_PER_BATCH])
            axis = "" if last is None or self._is_embedding(last) else ", give its `class_axis`"
            return Scope(
                (),
                f"{name} is not a score per class, so there is no accuracy to measure. Choose "
                f"another with `output`{axis}, or add `metrics` of your own.",
            )
        if kind == "independent":
            return Scope(
                tuple(metric for metric in METRICS if metric != "kl"),
                f"kl is not measured: the scores of {name} each lie between 0 and 1, as after a "
                f"sigmoid, and are not one distribution. {_INSTEAD}",
            )
        names = self._task.labels
        if kind == "probabilities" or len(names or ()) == self.classes:
            return Scope(METRICS)
        if kind == "unit_vectors":
            return self._none(f"{name} is an embedding of unit length, not a score per class")
        if any(_are_quantities(labels, array) for labels, array in labelled):
            return self._none(f"the labels are quantities, so {name} is a regression's result")
        is_stated = self._axis is not None or not self._task.task.fallback
        if self._is_embedding(kind) or (
            kind == "features" and not (is_stated or self._from_a_classifier())
        ):
            cause = f"{name} looks like an embedding or a regression's result, not class scores"
            note = f"{self._none(cause).note} If it does score classes, name them in model.labels."
            return Scope((), note, unless_it_classifies=True)
        if not labelled and names is None and not is_stated:
            return Scope(
                METRICS,
                f"{name} is taken for the scores of {self.classes} classes. If so, name them in "
                "model.labels; if it is an embedding or a regression's result, agreement and kl "
                "mean nothing: give evaluate `output: null`.",
            )
        return Scope(METRICS)

    def _note_on_map(self) -> str:
        before = f"{self.scope.note} " if self.scope.note else ""
        if self._axis is None or not (self.scope.metrics or self.scope.unless_it_classifies):
            return f"{before}{_SEGMENTATION}."
        return (
            f"{before}'{self._name}' is a map and each pixel counts as a sample, so top-1 is pixel "
            f"accuracy, which hides the loss of a small class. {_SEGMENTATION} and remove "
            "class_axis, for miou and mask_agreement."
        )

    def _is_embedding(self, kind: str) -> bool:
        return kind in ("embedding", "unit_vectors") or bool(_NAMES_OF_FEATURES.search(self._name))

    def _from_a_classifier(self) -> bool:
        """A fully convolutional classifier ends as a backbone does, in a ReLU and pooling."""
        node = self._value.producer
        while node is not None and "weight" not in node.args and node.inputs:
            node = node.inputs[0].producer
        return node is not None and "classif" in node.layer

    @staticmethod
    def _none(cause: str) -> Scope:
        return Scope((), f"top-1, agreement and kl are not measured: {cause}. {_INSTEAD}")


def score_rows(
    batch: Batch,
    output: Array,
    source: Array,
    class_axis: int | None = None,
    real: Array | None = None,
    are_logits: bool = False,
    check_labels: bool = False,
) -> Rows | None:
    """Without the rows that fill the batch, are labelled to be ignored, or have nothing `real`."""
    actual, scores = class_scores(output, class_axis), class_scores(source, class_axis)
    if actual is None or scores is None or not scores.size:
        return None
    size, (count, classes) = len(batch.inputs[0]), scores.shape
    samples = np.arange(count) * size // count
    kept, labels = samples < size - batch.filler, batch.labels
    if real is not None:
        kept &= real.any(1)
        # The classes may be the positions, as for the start of an answer.
        if are_logits and not real[kept].all():
            actual, scores = (np.where(real, each, _LOWEST_LOGIT) for each in (actual, scores))
    if labels is not None and labels.dtype.kind in "iub" and labels.size == count:
        kept &= labels.ravel() != IGNORED_LABEL
        if _is_map(source) and classes <= IGNORED_PIXEL:
            kept &= labels.ravel() != IGNORED_PIXEL
        labels = labels.ravel()[kept]
        if len(strays := labels[(labels < 0) | (labels >= classes)]):
            if check_labels:
                raise InputError(
                    f"a sample has the label {strays[0]}, and the model has the classes 0 to "
                    f"{classes - 1}. Correct the labels."
                )
            labels = None
    elif labels is not None:
        labels = labels[kept] if len(labels) == count else None
    return Rows(actual[kept], scores[kept], labels, samples[kept]) if kept.any() else None


def _best_probability(scores: Array) -> float:
    if not are_probabilities(scores):
        scores = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    return float(scores.max(1).mean())


def _is_map(output: Array) -> bool:
    """Whether each sample has a height and a width, and an axis for classes."""
    return output.ndim >= 4 and sum(size > 1 for size in output.shape[1:]) > 1


def _has_one_channel(output: Array) -> bool:
    return output.ndim < 2 or 1 in (output.shape[1], output.shape[-1])


def _are_quantities(labels: Array, output: Array) -> bool:
    """Rather than class indices, or a one-hot, multi-hot or soft row for each sample."""
    if labels.dtype.kind not in "biuf":
        return False
    if labels.size == output.size:
        rows = labels.reshape(len(labels), -1)
        return not (np.isin(rows, (0, 1)).all() or np.allclose(np.abs(rows).sum(1), 1, atol=1e-3))
    return labels.dtype.kind == "f" and bool((labels % 1).any())
