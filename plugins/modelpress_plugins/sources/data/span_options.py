"""The declarations of the data sources `conll` and `squad`."""

from pydantic import PositiveInt

from modelpress.api import DataSource, Options, RecipePath


class SquadOptions(Options):
    path: RecipePath
    """SQuAD's JSON, or JSON Lines with `question`, `context` and `answers`."""
    labelled: bool = True
    """Set it to false to ignore the answers."""
    encoding: str = "utf-8-sig"
    """For a file that is not UTF-8: `cp1252`, `utf-16` and so on."""


class ConllOptions(Options):
    path: RecipePath
    """A word on each line and a blank line after each sentence, or JSON Lines with lists of
    `tokens` and `tags`."""
    token_column: PositiveInt | str | None = None
    """The words' column, counted from 1, or their key in JSON. Default: as the file shows."""
    tag_column: PositiveInt | str | None = None
    """The same for the tags. Default: the column that has most of the model's tags."""
    tags: tuple[str, ...] = ()
    """Where the tags are numbers: their names, in the data's order. Default: the model's."""
    classes: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    """The model's name for each entity type that the data calls otherwise: `{PERSON: PER}`."""
    all_types: bool = False
    """Whether entities of a type that only the model has, or only the data, count as errors."""
    labelled: bool = True
    """Set it to false to ignore the tags."""
    encoding: str = "utf-8-sig"
    """For a file that is not UTF-8: `cp1252`, `utf-16` and so on."""


SPAN_SOURCES = (
    DataSource(
        name="conll",
        summary="Words and their tags, in CoNLL's columns or JSON Lines.",
        load="modelpress_plugins.sources.data.conll:load",
        options=ConllOptions,
    ),
    DataSource(
        name="squad",
        summary="Questions, contexts and answers, in SQuAD's JSON or JSON Lines.",
        load="modelpress_plugins.sources.data.squad:load",
        options=SquadOptions,
    ),
)
