"""Feature extraction's `TaskHandler`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    Graph,
    InputError,
    Rows,
    StageError,
    Task,
    TaskHandler,
)
from modelpress_plugins.tasks.embedding import EmbeddingOptions
from modelpress_plugins.tasks.embedding.metrics import unit_vectors
from modelpress_plugins.tasks.embedding.prompts import chosen_prompt, prompted

MOST_ALIKE = 0.7
"""If different samples have a higher mean cosine, most of each vector is a part that they share.
Its cosine with the source's then stays high while the rest is lost."""


class Embedding(TaskHandler):
    def __init__(self, task: Task, options: EmbeddingOptions, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        self.output = options.output
        if prompt := chosen_prompt(options):
            if self.tokenize is None:
                raise InputError("a prompt needs a model with a tokenizer. Remove the prompt.")
            self.tokenize = prompted(self.tokenize, prompt)

    def read(self, item: Any) -> Any:
        if self.tokenize is not None and not isinstance(item, str):
            raise InputError(
                f"the model embeds one text at a time, not {item!r:.60}. Give several as a list."
            )
        return super().read(item)

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        output = self._output_in(outputs)[: len(raw)]
        inputs = self.prepare(raw) if output.ndim == 3 and isinstance(raw[0], str) else None
        return self._vectors(output, inputs).tolist()

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        wanted = self._output_in(source)
        if len(outputs) != len(source) or outputs[self.output].shape != wanted.shape:
            raise StageError("its embedding has another shape than the source's.")
        size = len(batch.inputs[0])
        if wanted.shape[:1] != (size,):
            raise self._refusal(wanted)
        count = size - batch.filler
        actual, wanted = (self._vectors(y, batch.inputs) for y in (outputs[self.output], wanted))
        # Only the table of pairs numbers them. Any other labels are for the user's own metrics.
        labels = None if batch.labels is None else batch.labels[:count]
        if labels is not None and labels.ndim > 1 and batch.raw is None:
            labels = None
        return Rows(actual[:count], wanted[:count], labels, np.arange(count))

    def _output_in(self, outputs: Sequence[Array]) -> Array:
        if self.output >= len(outputs):
            raise InputError(
                f"model.task.output is {self.output}, and the model has the outputs 0 to "
                f"{len(outputs) - 1}. Give the position of the embedding."
            )
        return outputs[self.output]

    def _vectors(self, output: Array, inputs: Sequence[Array] | None) -> Array:
        """A model that does not pool gives [batch, token, feature] or [batch, feature, y, x]."""
        if output.dtype.kind != "f" or output.ndim not in (2, 3, 4):
            raise self._refusal(output)
        if output.ndim != 3:
            return output if output.ndim == 2 else output.mean((2, 3))
        given = zip(self.inputs, inputs or (), strict=False)
        masks = [x for spec, x in given if "mask" in spec.name and x.shape == output.shape[:2]]
        if not masks:
            return output.mean(1)
        mask = masks[0].astype(output.dtype)[..., None]
        return (output * mask).sum(1) / np.maximum(mask.sum(1), 1)

    def _refusal(self, output: Array) -> InputError:
        return InputError(
            f"the model's output {self.output} is {output.dtype}{list(output.shape)}, which is not "
            "a vector for each sample. Choose another with model.task.output or model.outputs."
        )

    def for_evaluation(
        self,
        graph: Graph,
        examples: Sequence[tuple[Batch, Sequence[Array]]],
        output: int | None,
        class_axis: int | None,
    ) -> Self:
        chosen = super().for_evaluation(graph, examples, output, class_axis)
        chosen.output = output or self.output  # 0 is what `evaluate` gives by default.
        return chosen

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if labelled and self.metrics and "spearman" not in source and self.tokenize is not None:
            warn("spearman needs a table of pairs of texts, with scores that differ.")
        return self.metrics.keys()

    def fidelity_applies(
        self, graph: Graph, examples: Sequence[tuple[Batch, Sequence[Array]]]
    ) -> bool:
        batches = [self.rows(batch, outputs, outputs) for batch, outputs in examples]
        vectors = unit_vectors(np.concatenate([rows.source for rows in batches if rows]))
        if (count := len(vectors)) < 2:
            return False
        # The square of a sum of vectors is the sum of all their products.
        products = np.square(vectors.sum(0)).sum() - np.square(vectors).sum()
        return bool(products / (count * (count - 1)) <= MOST_ALIKE)

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        """None from labels: it would move the vectors away from those that the source has made."""
        from modelpress_plugins.tasks.embedding.losses import CosineLoss  # It imports torch.

        return CosineLoss(self.output) if self._output_in(source).ndim == 2 else None, None
