"""Text ranking's `TaskHandler`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import Array, Batch, Graph, InputError, Rows, StageError, TaskHandler
from modelpress_plugins.tasks.ranking.metrics import SCORED, RankAgreement

FEWEST_COMPARISONS = 40
"""With fewer pairs of passages, a damaged model may well keep the order of all."""

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "tanh": np.tanh,
    "none": lambda logits: logits,
}


class Ranking(TaskHandler):
    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        return self._scores(outputs[self.output])[: len(raw)].tolist()

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        if len(outputs) != len(source) or outputs[self.output].shape != source[self.output].shape:
            raise StageError("its output has another shape than the source's.")
        count = len(batch.inputs[0]) - batch.filler
        raw = batch.raw[:count] if batch.raw else [None] * count
        queries = [sample[0] if isinstance(sample, tuple) else None for sample in raw]
        actual, wanted = (
            np.array(list(zip(queries, self.decode(each, raw), strict=True)), SCORED)
            for each in (outputs, source)
        )
        labels = batch.labels
        is_judged = labels is not None and labels.size == len(labels) and None not in queries
        relevance = np.ravel(labels)[:count] if labels is not None and is_judged else None
        return Rows(actual, wanted, relevance, np.arange(count))

    def _scores(self, output: Array) -> Array:
        if not output.ndim or output.size != len(output):
            raise InputError(
                f"the model's output has the shape {list(output.shape)}, and text-ranking needs "
                "one score for each pair. Use a model with one label, or another model.task."
            )
        return _ACTIVATIONS[self.options.activation](output.ravel().astype(np.float64))

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if labelled and self.metrics and "ndcg10" not in source:
            warn("ndcg10 needs a table in which a query has two or more passages.")
        return self.metrics.keys()

    def fidelity_applies(
        self, graph: Graph, examples: Sequence[tuple[Batch, Sequence[Array]]]
    ) -> bool:
        agreement = RankAgreement()
        for batch, outputs in examples:
            if rows := self.rows(batch, outputs, outputs):
                agreement.add(rows)
        return agreement.comparisons() >= FEWEST_COMPARISONS

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.ranking.losses import PairwiseLoss  # It imports torch.

        count, loss = len(self._scores(source[0])), PairwiseLoss(options.temperature)
        is_judged = labels is not None and labels.size == count
        return loss.to_source, loss.to_labels if is_judged else None
