"""The declaration of the data source `audio`."""

from pydantic import PositiveInt

from modelpress.api import DataSource, Options, RecipePath


class AudioOptions(Options):
    path: RecipePath | None = None
    """A folder of clips, with their texts in a `metadata.csv` if there are any; or such a table.
    Default: synthetic sounds."""
    text_column: str | None = None
    """Default: the column called text, transcription, transcript or sentence."""
    labelled: bool = True
    """Set it to false to ignore the texts."""
    encoding: str = "utf-8-sig"
    """For a table that is not UTF-8: `cp1252`, `utf-16` and so on."""
    quoted: bool | None = None
    """Whether quotation marks enclose cells, or are just text. Default: as the file shows."""
    skip_corrupt: bool = False
    """Leave out unreadable clips, and report them, instead of stopping."""
    sounds: PositiveInt = 24
    """How many sounds to make when there is no `path`."""


AUDIO_SOURCE = DataSource(
    name="audio",
    summary="A folder of audio clips, with their texts in metadata.csv.",
    load="modelpress_plugins.sources.data.audio:load",
    options=AudioOptions,
    packages=("soundfile", "soxr"),
)
