"""Speech recognition, by Whisper or by a model trained with CTC."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from modelpress.api import Metric, Options, Task, hookimpl

_HERE = "modelpress_plugins.tasks.speech"


class WhisperSettings(Options):
    n_fft: PositiveInt = 400
    """How many samples make one frame of the spectrogram."""
    start: NonNegativeInt
    """The token that starts a prompt."""
    end: NonNegativeInt
    """The token that ends a text. Those below it are text."""
    no_timestamps: NonNegativeInt
    """The token that asks for none. Those above it are timestamps."""
    languages: dict[str, NonNegativeInt] = {}  # noqa: RUF012 - pydantic copies defaults
    """Each language's token, by its code and by its names. Empty for an English-only model."""
    tasks: dict[str, NonNegativeInt] = {}  # noqa: RUF012
    """The tokens of `transcribe` and `translate`."""
    suppress: tuple[NonNegativeInt, ...] = ()
    """Tokens that are never written."""
    suppress_first: tuple[NonNegativeInt, ...] = ()
    """Tokens that are never written first."""
    latest_first_timestamp: NonNegativeInt | None = None
    """How many timestamps after 0 the first of a window may be."""
    context: PositiveInt = 448
    """The most tokens of a window, with the prompt."""


class SpeechOptions(Options):
    language: str | None = None
    """For Whisper: the spoken language, as `fr` or `french`. Default: detected in each clip."""
    task: Literal["transcribe", "translate"] = "transcribe"
    """For Whisper: whether to write the spoken language, or English."""
    chunk_length_s: Annotated[float, Field(ge=1, le=600)] = 30
    """For CTC: a longer clip is heard in chunks of so many seconds, which overlap by a third."""
    sampling_rate: Annotated[int, Field(ge=1_000, le=768_000)] = 16_000
    """The rate that the model takes, in Hz."""
    hop_length: PositiveInt | None = None
    """The samples from one frame to the next. Default: 160 in Whisper's spectrogram, and for CTC as
    the number of frames shows."""
    normalize: bool = False
    """For CTC: whether a clip is scaled to a mean of 0 and a variance of 1."""
    blank: NonNegativeInt = 0
    """For CTC: the index of the blank among `model.labels`."""
    whisper: WhisperSettings | None = None
    """Whisper's features and tokens, which `transformers` fills in. Without them, it is CTC."""


@hookimpl
def modelpress_tasks() -> list[Task]:
    return [
        Task(
            name="automatic-speech-recognition",
            summary="The text that is spoken in a clip.",
            handler=f"{_HERE}.choice:handler_for",
            label="text",
            metrics=("wer", "wer_to_source", "agreement"),
            fidelity="kl",
            options=SpeechOptions,
            packages=("soundfile", "soxr"),
        )
    ]


@hookimpl
def modelpress_metrics() -> list[Metric]:
    rate: dict[str, Any] = {"better": "lower", "unit": "%", "decimals": 2}
    return [
        Metric(
            name="wer",
            summary="The words changed, left out or added, per word of the normalized texts.",
            needs_labels=True,
            measure=f"{_HERE}.metrics:WordErrorRate",
            needs="evaluate, and clips with their texts",
            title="WER",
            gives_way_to=("wer_drop",),
            **rate,
        ),
        Metric(
            name="wer_to_source",
            summary="The word error rate with the source's texts as truth.",
            measure=f"{_HERE}.metrics:WordErrorRateToSource",
            perfect=0,
            needs="evaluate, and audio clips",
            title="WER to source",
            short_title="To source",
            gives_way_to=("wer",),
            **rate,
        ),
        Metric(
            name="real_time_factor",
            summary="The seconds that it takes to transcribe a second of audio.",
            better="lower",
            kind="time",
            needs="benchmark, and audio clips",
            title="Real-time factor",
            short_title="RTF",
            timed_by_task=True,
        ),
    ]
