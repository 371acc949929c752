"""The `Command` declaration."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration


@dataclass(frozen=True, kw_only=True)
class Command(Declaration):
    """A command of `deploy`. Its `summary` is its line in `deploy --help`."""

    run: str
    """A function for Typer, whose parameters are the command's arguments and options. It is
    imported only when the command is used. `InputError` exits with 2, and `StageError` with 3."""


def echo(text: str, *, error: bool = False) -> None:
    """Print a line as `deploy` does, without control codes. An error goes to standard error."""
    from modelpress.terminal import err, out, say  # Workers import this module, and need no rich.

    say(err if error else out, text, "red" if error else None)
