"""Embeddings of texts and images, and their metrics."""

from pydantic import NonNegativeInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.embedding"


class EmbeddingOptions(Options):
    prompt: str | None = None
    """Put before every text. It overrides `prompt_name`, and `''` means no prompt."""
    prompt_name: str | None = None
    """Which of `prompts` to put before every text. Default: the repository's default."""
    prompts: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """Prompts by name. Default: the repository's."""
    fixed_prompt: str | None = None
    """Filled in if the graph leaves the prompt out of its pooling, and so takes no other."""
    output: NonNegativeInt = 0
    """The position of the output that is the embedding. `transformers` fills it in."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="feature-extraction",
            summary="A vector for a text or an image.",
            handler=f"{_HERE}.handler:Embedding",
            label="number",
            metrics=("spearman", "cosine_min"),
            fidelity="cosine",
            options=EmbeddingOptions,
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    needs = "evaluate, and the task feature-extraction"
    return [
        Metric(
            name="spearman",
            summary="The rank correlation of pairs' cosine similarities with their scores.",
            better="higher",
            unit="%",
            needs_labels=True,
            measure=f"{_HERE}.metrics:Spearman",
            needs="evaluate, the task feature-extraction and pairs of texts with a score",
            title="Spearman",
            decimals=2,
            gives_way_to=("spearman_drop",),
        ),
        Metric(
            name="cosine",
            summary="The mean cosine similarity of an embedding with the source's.",
            better="higher",
            measure=f"{_HERE}.metrics:cosine",
            perfect=1,
            budget=0.996,
            limit=0.9,
            needs=needs,
            title="Cosine",
            decimals=4,
        ),
        Metric(
            name="cosine_min",
            summary="The lowest cosine similarity of an embedding with the source's.",
            better="higher",
            measure=f"{_HERE}.metrics:LowestCosine",
            perfect=1,
            needs=needs,
            title="Lowest cosine",
            short_title="Min cos",
            decimals=4,
            gives_way_to=("cosine",),
        ),
    ]
