"""The `TaskHandler` of extractive question answering."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    InputError,
    Rows,
    Task,
    Tokenizer,
    WindowTokenizer,
)
from modelpress_plugins.tasks.spans import answer_metrics
from modelpress_plugins.tasks.spans.answer_metrics import Answer
from modelpress_plugins.tasks.spans.answers import best_answer, best_spans, candidate_scores
from modelpress_plugins.tasks.spans.handler import SpanHandler, chosen_stride
from modelpress_plugins.tasks.spans.probabilities import log_softmax

USUAL_LENGTH = 384
"""What most such models were trained on."""

KL_BUDGET, KL_LIMIT = 0.02, 0.5


class Answering(SpanHandler):
    reads, expected = (2, 2), "start and end logits, each of the shape [batch, length]"

    def __init__(self, task: Task, options: Any, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        kl = dataclasses.replace(self.fidelity, budget=KL_BUDGET, limit=KL_LIMIT)
        self.metrics = {**self.metrics, kl.name: kl}
        self.measure_with(answer_metrics.__name__, "f1", "agreement", "kl")

    def in_windows(self, tokenizer: Tokenizer) -> WindowTokenizer:
        longest, is_fixed = tokenizer.longest, isinstance(self.inputs[0].shape[-1], int)
        length = self.options.max_seq_len or (longest if is_fixed else min(longest, USUAL_LENGTH))
        if length > longest:
            raise InputError(
                f"max_seq_len is {length}, and the model takes {longest} tokens. Make it smaller."
            )
        room = length - len(tokenizer.encode(("", "")))
        stride = chosen_stride(self.options.doc_stride, length // 2, room, "doc_stride")
        # Models that pad on the left, such as XLNet, are trained with the context first.
        return WindowTokenizer(tokenizer, length, stride, long_text_first=tokenizer.pads_left)

    def read(self, item: Any) -> tuple[str, str]:
        pair = (item.get("question"), item.get("context")) if isinstance(item, Mapping) else item
        match pair:
            case (str(question), str(context)) if question.strip() and context.strip():
                return question, context
        raise InputError(
            "the model takes (question, context), or a mapping with those keys, and neither text "
            f"may be empty. It was given {item!r:.80}."
        )

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        self.check_outputs(outputs)
        return [result for result, _ in self._of_texts(outputs, raw)]

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """An `Answer` for each question."""
        self.check_alike(outputs, source)
        answers = [list(self._answers(batch, side)) for side in (outputs, source)]
        actual, wanted = (np.array(side[: len(side) - batch.filler]) for side in answers)
        labels = batch.labels
        is_answered = labels is not None and isinstance(labels[0], Mapping)
        kept = labels[: len(wanted)] if labels is not None and is_answered else None
        return Rows(actual, wanted, kept, np.arange(len(wanted)))

    def _answers(self, batch: Batch, outputs: Sequence[Array]) -> Iterator[Answer]:
        """Ready tensors have no text, so there the answer is the positions of the best span."""
        if (texts := self.texts(batch)) is not None:
            for result, scores in self._of_texts(outputs, texts):
                yield Answer(result["answer"], scores)
            return
        logits = np.stack(outputs[:2], axis=1).astype(np.float64)
        real = self.unpadded(batch.inputs, outputs[0].shape)
        for row, kept in zip(logits, real, strict=True):
            logs = log_softmax(row[:, kept])
            best = [span[:2] for span in best_spans(logs, self.options.max_answer_len, 1)]
            yield Answer(str(best), [logs])

    def _of_texts(
        self, outputs: Sequence[Array], texts: Sequence[Any]
    ) -> Iterator[tuple[dict[str, Any], list[Array]]]:
        logits = np.stack(outputs[:2], axis=2)
        for text, windows in zip(texts, self.by_text(logits, texts), strict=True):
            scored = [(window, candidate_scores(window, rows)) for window, rows in windows]
            context = text if isinstance(text, str) else text[1]
            yield best_answer(scored, context, self.options), [scores for _, scores in scored]

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if self.metrics and "f1" not in source:
            warn("f1 and exact_match need questions with answers: see `data: {uses: squad}`.")
        return self.metrics.keys()

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.spans.losses import PositionLoss  # It imports torch.

        self.check_outputs(source)
        return PositionLoss(self.unpadded, options.temperature), None
