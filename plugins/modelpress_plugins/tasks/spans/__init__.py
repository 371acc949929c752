"""The tasks whose results are spans of a text: tagging its tokens, and answering from it."""

from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.spans"


class TaggingOptions(Options):
    aggregation_strategy: Literal["simple", "first", "average", "max"] = "simple"
    """`simple` groups tokens by their own tags. The others give each word one tag: that of its
    first piece, of its pieces' mean scores, or of its surest piece."""
    ignore_labels: tuple[str, ...] = ("O",)
    """The groups that a result leaves out."""
    stride: NonNegativeInt | None = None
    """How many tokens the windows of a long text share. Default: a quarter, and at most 128."""


class AnsweringOptions(Options):
    max_answer_len: PositiveInt = 15
    """The longest answer, in tokens."""
    handle_impossible_answer: bool = False
    """Whether the answer may be empty, for a model trained on SQuAD 2."""
    align_to_words: bool = True
    """Whether an answer is widened to whole words. Turn it off for text without spaces."""
    max_seq_len: PositiveInt | None = None
    """The tokens in a window, with the question. Default: 384, or the model's length if that is
    shorter or fixed."""
    doc_stride: NonNegativeInt | None = None
    """How many tokens the windows of a long context share. Default: half, and at most 128."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    # Labels that come with ready tensors are indices. Those of `conll` and `squad` are mappings.
    return [
        Task(
            name="token-classification",
            summary="The entities in a text, from a score per tag for each token.",
            handler=f"{_HERE}.tagging:Tagging",
            label="class",
            metrics=("f1", "agreement", "kl"),
            fidelity="entity_kl",
            options=TaggingOptions,
        ),
        Task(
            name="question-answering",
            summary="The part of a context that answers a question.",
            handler=f"{_HERE}.answering:Answering",
            label="class",
            metrics=("f1", "exact_match", "agreement"),
            fidelity="kl",
            options=AnsweringOptions,
            takes_pairs=True,
        ),
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    score: dict[str, Any] = {"better": "higher", "unit": "%", "needs_labels": True, "decimals": 2}
    return [
        Metric(
            name="f1",
            summary="F1 of whole entities, as in CoNLL, or of an answer's words, as in SQuAD.",
            measure=f"{_HERE}.tag_metrics:EntityF1",
            needs="evaluate, and tagged words or answered questions",
            title="F1",
            gives_way_to=("f1_drop",),
            **score,
        ),
        Metric(
            name="exact_match",
            summary="How often the answer is a right one, but for case, punctuation and articles.",
            measure=f"{_HERE}.answer_metrics:exact_match",
            needs="evaluate, and answered questions",
            title="Exact match",
            in_table=False,
            **score,
        ),
        Metric(
            name="entity_kl",
            summary="The KL divergence from the source's tags, summed, per token of its entities.",
            better="lower",
            measure=f"{_HERE}.tag_metrics:EntityKL",
            perfect=0,
            budget=0.02,
            limit=0.5,
            needs="evaluate, and the task token-classification",
            title="Entity KL",
            gives_way_to=("spread_error", "max_error"),
        ),
    ]
