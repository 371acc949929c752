"""The `TaskHandler` of token classification."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from modelpress.api import (
    AbstractModel,
    Array,
    Batch,
    InputError,
    Rows,
    Task,
    Tokenizer,
    Window,
    WindowTokenizer,
    split_tag,
)
from modelpress_plugins.tasks.spans import tag_metrics
from modelpress_plugins.tasks.spans.entities import entities_in, without_overlaps
from modelpress_plugins.tasks.spans.handler import SpanHandler, chosen_stride
from modelpress_plugins.tasks.spans.probabilities import log_softmax

IGNORED_LABEL = -100
"""As in PyTorch's losses."""

DOUBTFUL_F1 = 20


class _Sample(NamedTuple):
    """A row for each token."""

    output: Array
    source: Array
    labels: Array | None = None
    types: Collection[str] | None = None
    """The entity types that the labels cover. None for all."""


class Tagging(SpanHandler):
    reads, expected = (3,), "one output of the shape [batch, length, tags]"

    def __init__(self, task: Task, options: Any, model: AbstractModel) -> None:
        super().__init__(task, options, model)
        self.measure_with(tag_metrics.__name__, "agreement", "kl")

    def in_windows(self, tokenizer: Tokenizer) -> WindowTokenizer:
        length = tokenizer.longest
        room = length - len(tokenizer.encode(""))
        stride = chosen_stride(self.options.stride, length // 4, room, "stride")
        return WindowTokenizer(tokenizer, length, stride)

    def read(self, item: Any) -> str:
        if not isinstance(item, str):
            raise InputError(f"the model takes a text, not {item!r:.60}.")
        return item

    def decode(self, outputs: Sequence[Array], raw: Sequence[Any]) -> list[Any]:
        self.check_outputs(outputs)
        tags, strategy = self._tags(outputs[0]), self.options.aggregation_strategy
        results = []
        for sample, windows in zip(raw, self.by_text(outputs[0], raw), strict=True):
            text = sample if isinstance(sample, str) else sample[1]
            assert isinstance(self.tokenize, Tokenizer)
            found = [
                entity
                for window, scores in windows
                for entity in entities_in(
                    window, np.exp(log_softmax(scores)), text, tags, self.tokenize, strategy
                )
                if entity["entity_group"] not in self.options.ignore_labels
            ]
            results.append(without_overlaps(found) if len(windows) > 1 else found)
        return results

    def rows(self, batch: Batch, outputs: Sequence[Array], source: Sequence[Array]) -> Rows | None:
        """A row for each token of the text, as `tag_metrics.tagged` makes it.

        A word's first piece is labelled with the word's tag, and the other pieces with "".
        """
        self.check_alike(outputs, source)
        tags, texts = self._tags(source[0]), self.texts(batch)
        if texts is None:
            samples = list(self._of_tensors(batch, outputs[0], source[0], tags))
        else:
            samples = list(self._of_texts(batch, texts, outputs[0], source[0]))
        samples = samples[: len(samples) - batch.filler]
        counts = [len(sample.source) for sample in samples]
        if not any(counts):
            return None
        labels = [sample.labels for sample in samples if sample.labels is not None]
        return Rows(
            np.concatenate([tag_metrics.tagged(s.output, tags, s.types) for s in samples]),
            np.concatenate([tag_metrics.tagged(s.source, tags, s.types) for s in samples]),
            np.concatenate(labels) if labels else None,
            np.repeat(np.arange(len(samples)), counts),
        )

    def _of_texts(
        self, batch: Batch, texts: Sequence[Any], output: Array, source: Array
    ) -> Iterator[_Sample]:
        both = np.stack([output, source], axis=2)
        for number, windows in enumerate(self.by_text(both, texts)):
            scores, offsets = _each_token_once(windows)
            label = None if batch.labels is None else batch.labels[number]
            if isinstance(label, Mapping):
                tags = _on_first_pieces(label["tags"], label["words"], offsets)
                yield _Sample(scores[:, 0], scores[:, 1], tags, label["types"])
            else:
                yield _Sample(scores[:, 0], scores[:, 1])

    def _of_tensors(
        self, batch: Batch, output: Array, source: Array, tags: Sequence[str]
    ) -> Iterator[_Sample]:
        real, labels = self._real_tokens(batch.inputs, source.shape), None
        if batch.labels is not None and batch.labels.shape == real.shape:
            indices = np.where(real, batch.labels, IGNORED_LABEL)
            if (strays := indices[~np.isin(indices, [*range(len(tags)), IGNORED_LABEL])]).size:
                raise InputError(
                    f"a token has the label {strays[0]}, and the model has the tags 0 to "
                    f"{len(tags) - 1}. Correct it, or give {IGNORED_LABEL} to leave the token out."
                )
            labels = np.array([*tags, ""])[np.maximum(indices, -1).astype(int)]
        for row, kept in enumerate(real):
            own = None if labels is None else labels[row, kept]
            yield _Sample(output[row, kept], source[row, kept], own)

    def _real_tokens(self, inputs: Sequence[Array], shape: Sequence[int]) -> Array:
        real = self.unpadded(inputs, shape)
        for spec, array in zip(self.inputs, inputs, strict=True):
            if spec.name == "input_ids" and isinstance(self.tokenize, Tokenizer):
                real = real & ~np.isin(array, self.tokenize.special_ids)
        return real

    def _tags(self, output: Array) -> Sequence[str]:
        tags = self.labels or [f"LABEL_{index}" for index in range(output.shape[2])]
        if len(tags) != output.shape[2]:
            raise InputError(
                f"model.labels has {len(tags)} names, but the model scores {output.shape[2]} "
                "tags. Give one name for each, in order."
            )
        return tags

    def reads_indices(self, labels: Array) -> bool:
        return labels.ndim == 2 and labels.dtype.kind in "iu"

    def applicable(
        self, source: Mapping[str, float], labelled: bool, warn: Callable[[str], None]
    ) -> Collection[str]:
        if self.metrics and "f1" not in source:
            warn("f1 needs words with tags, and at least one entity: see `data: {uses: conll}`.")
        elif source.get("f1", 100) < DOUBTFUL_F1:
            warn(
                f"the source's f1 is only {source['f1']:.3g}%, so f1_drop shows little. Check "
                "that the data's tags mean what the model's do: see data.tags and data.classes."
            )
        if self.metrics and not any(split_tag(tag)[0] for tag in self.labels or ()):
            warn(
                "none of the model's tags starts with B- or I-, so each run of one tag counts as "
                "an entity. If they have other names, give those in model.labels."
            )
        return self.metrics.keys()

    def losses(
        self,
        source: Sequence[Array],
        labels: Array | None,
        options: Any,
        warn: Callable[[str], None],
    ) -> tuple[Callable[..., Mapping[int, Any]] | None, Callable[..., Any] | None]:
        from modelpress_plugins.tasks.spans.losses import TagLoss  # It imports torch.

        self.check_outputs(source)
        return TagLoss(self._real_tokens, options.temperature), None


def _each_token_once(windows: Sequence[tuple[Window, Array]]) -> tuple[Array, Array]:
    """The scores and offsets of a text's tokens. Two windows part halfway through their overlap."""
    places = [window for window, _ in windows]
    middles = [(a.start + len(a.positions) + b.start) // 2 for a, b in itertools.pairwise(places)]
    edges = [0, *middles, places[-1].start + len(places[-1].positions)]
    scores, offsets = [], []
    for (window, rows), (low, high) in zip(windows, itertools.pairwise(edges), strict=True):
        kept = window.positions[low - window.start : high - window.start]
        scores.append(rows[kept])
        offsets.append(np.array(window.encoding.offsets, int).reshape(-1, 2)[kept])
    return np.concatenate(scores), np.concatenate(offsets)


def _on_first_pieces(tags: Array, words: Array, tokens: Array) -> Array:
    """A label for each token. `words` and `tokens` hold where each starts and ends in the text."""
    first = np.searchsorted(tokens[:, 1], words[:, 0], side="right")
    has_piece = np.append(tokens[:, 0], np.inf)[first] < words[:, 1]
    labels = np.full(len(tokens), "", tags.dtype)
    labels[first[has_piece]] = tags[has_piece]
    return labels
