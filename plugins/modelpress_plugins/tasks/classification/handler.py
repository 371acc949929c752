"""Classification's `TaskHandler`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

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
    score_kind,
)
from modelpress_plugins.tasks.classification.scores import ScoreOutput, score_rows


class Classification(TaskHandler):
    _scores: ScoreOutput | None = None
    """What `evaluate` found the output to be. Other stages take the first output as it comes."""

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        scores = class_scores(outputs[0])
        if scores is None or len(scores) != len(outputs[0]):
            raise InputError(
                f"the model's first output has the shape {list(outputs[0].shape)}, which is not a "
                "score per class for each sample. Give it another model.task."
            )
        names = self.labels or [f"LABEL_{index}" for index in range(scores.shape[1])]
        if len(names) != scores.shape[1]:
            raise InputError(
                f"model.labels has {len(names)} names, but the model scores {scores.shape[1]} "
                "classes. Give one name for each, in order."
            )
        results = []
        for row in map(self._probabilities, scores[: len(raw)].astype(np.float64)):
            best = np.argsort(-row, kind="stable")[: self.options.top_k]
            results.append([{"label": names[i], "score": float(row[i])} for i in best])
        return results

    def _probabilities(self, row: Array) -> Array:
        function = self.options.function_to_apply
        if function == "none" or (function == "auto" and are_probabilities(row[None])):
            return row
        if function == "sigmoid":
            return np.exp(-np.logaddexp(0, -row))
        return np.exp(row - np.logaddexp.reduce(row))

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """Rows of class scores. Any other output comes as it is, for the metrics asked by name."""
        plain = super().rows(batch, outputs, source)
        if not self.metrics:
            return plain
        wanted = source[self.output]
        actual = outputs[self.output].astype(wanted.dtype)
        return (self._scores.rows if self._scores else score_rows)(batch, actual, wanted)

    def for_evaluation(
        self,
        graph: Graph,
        examples: Sequence[tuple[Batch, Sequence[Array]]],
        output: int | None,
        class_axis: int | None,
    ) -> Self:
        chosen = super().for_evaluation(graph, examples, output, class_axis)
        if output is not None:
            first = [(batch, outputs[output]) for batch, outputs in examples]
            chosen._scores = ScoreOutput(graph, output, class_axis, self, first)
            scope = chosen._scores.scope
            chosen.metrics = self.metrics if scope.metrics or scope.unless_it_classifies else {}
        return chosen

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if self._scores is None:
            return self.metrics.keys()
        scope, classes, top1 = self._scores.scope, self._scores.classes, source.get("top1")
        if scope.unless_it_classifies and top1 is not None and top1 > 50 + 50 / classes:
            return self.metrics.keys()  # More than half way from chance to perfect.
        if scope.note:
            warn(scope.note)
        if scope.metrics and top1 is not None and top1 <= 100 / classes + 2:
            warn(
                f"the source's top-1 is {top1:.3g}%, no better than chance, so top1_drop shows "
                "nothing. Check the labels and the preprocessing. For an embedding, give "
                "`output: null`."
            )
        if scope.metrics and top1 is None and source.keys() <= self.metrics.keys():
            cause = "are not one class index per row of scores" if labelled else "are missing"
            warn(f"top-1 needs labelled samples, and the labels {cause}.")
        return scope.metrics

    def unmet_need(self, metric: str, graph: Graph, outputs: Sequence[Array]) -> str | None:
        scores = class_scores(outputs[0])
        kind = None if scores is None else score_kind(graph.outputs[0], scores)
        if kind in (None, "one_channel", "unit_vectors"):
            return "a first output with a score per class"
        if metric == "kl" and kind == "independent":
            return (
                "one distribution over classes, and the first output's scores each lie between 0 "
                "and 1, as after a sigmoid"
            )
        return None

    def fidelity_applies(
        self, graph: Graph, examples: Sequence[tuple[Batch, Sequence[Array]]]
    ) -> bool:
        first = [(batch, outputs[0]) for batch, outputs in examples]
        output = ScoreOutput(graph, 0, None, self, first)
        return "kl" in output.scope.metrics and (output.scope.note is None or output.is_decisive)

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.classification.losses import ScoreLoss  # It imports torch.

        if (scores := class_scores(source[0])) is None:
            if options.loss == "kl":
                raise InputError(
                    "distill's loss is kl, and the model's first output is not a score per class. "
                    "Use mse."
                )
            return None, None
        labelled = labels is not None and labels.size == len(scores) and labels.dtype.kind in "iub"
        is_classifier = labelled or len(self.labels or ()) == scores.shape[1]
        if options.loss == "auto" and not is_classifier:
            warn(
                "neither the model nor the data has class labels, so the loss is mse. If the "
                "first output is class scores, set loss to kl: mse can lower their top-1."
            )
        loss = ScoreLoss(scores.shape[1], are_probabilities(scores), options.temperature)
        divergence = loss.divergence if is_classifier or options.loss == "kl" else None
        return divergence, loss.cross_entropy if labelled else None
