"""Generating text, with a decoder alone or with an encoder too, and its metrics."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from modelpress.api import Metric, Options, Task, hookimpl, one_or_many

_HERE = "modelpress_plugins.tasks.generation"

Stop = Annotated[str, Field(min_length=1)]


class GenerationOptions(Options):
    max_new_tokens: PositiveInt = 256
    """The most tokens to write. The context may end a text sooner."""
    temperature: float = Field(default=0, ge=0, allow_inf_nan=False)
    """0 always takes the likeliest token. Above it, tokens are drawn, and higher is more varied."""
    top_p: float = Field(default=1, gt=0, le=1)
    """Draw only among the likeliest tokens that together have this probability."""
    seed: NonNegativeInt | None = None
    """Makes the draws repeatable."""
    stop: Annotated[tuple[Stop, ...], one_or_many(Stop)] = ()
    """Texts at which the result ends. They are not part of it."""
    stop_tokens: tuple[NonNegativeInt, ...] = ()
    """The ids of tokens that end it. `transformers` fills in this and the next four."""
    context: Annotated[int, Field(ge=4)] = 1024
    """The most tokens in a prompt and its result together."""
    start_tokens: tuple[NonNegativeInt, ...] = ()
    """The ids with which an encoder-decoder starts to write."""
    chat_template: str | None = None
    """The Jinja template that makes a prompt of a list of messages."""
    special_tokens: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """Those that the template may name, such as `bos_token`."""
    sample_tokens: Annotated[int, Field(ge=2)] = 512
    """How many tokens a sample of the data has at most. Running text is cut into such samples."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="text-generation",
            summary="The text that continues a prompt, or answers it.",
            handler=f"{_HERE}.handler:Generation",
            label="text",
            metrics=("perplexity", "agreement"),
            fidelity="kl",
            options=GenerationOptions,
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    needs = "benchmark, and the task text-generation"
    return [
        Metric(
            name="perplexity",
            summary="The exponential of the mean loss with which each next token is predicted.",
            better="lower",
            needs_labels=True,
            measure=f"{_HERE}.metrics:Perplexity",
            needs="evaluate, the task text-generation, and for an encoder-decoder its target texts",
            title="Perplexity",
            short_title="PPL",
            decimals=2,
        ),
        Metric(
            name="first_token_ms",
            summary="The time from a prompt of 64 tokens to the first new one.",
            better="lower",
            unit="ms",
            kind="time",
            timed_by_task=True,
            needs=needs,
            title="First token",
            gives_way_to=("tokens_per_s",),
        ),
        Metric(
            name="tokens_per_s",
            summary="How many tokens a second follow that first one.",
            better="higher",
            kind="time",
            timed_by_task=True,
            needs=needs,
            title="Tokens / s",
            short_title="Tok/s",
        ),
    ]
