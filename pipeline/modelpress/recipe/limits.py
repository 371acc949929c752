"""How large a recipe may be, so that any is accepted or refused at once."""

from dataclasses import dataclass

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_KEYS = 25_000
MAX_CHARACTERS = 2_000_000
MAX_NUMBER_LENGTH = 1000
MAX_ENTRIES = 500
"""Of `stages`, of `gates`, and of `--set`."""

TOO_DEEP = f"the recipe is nested more than {MAX_DEPTH} deep, or an alias holds itself. Flatten it."


class OverLimit(Exception):
    """Says which limit. Whoever catches it knows where."""


@dataclass
class Size:
    """A running count of what a recipe holds."""

    values: int = 0
    keys: int = 0
    characters: int = 0

    def add(self, text: str, depth: int, key: str | None = None) -> None:
        """Count one value, with its key if it is in a mapping."""
        self.values += 1
        self.characters += len(text)
        if key is not None:
            self.keys += 1
            self.characters += len(key)
        if depth > MAX_DEPTH:
            raise OverLimit(TOO_DEEP)
        if self.values > MAX_VALUES:
            raise _too_many(MAX_VALUES, "values")
        if self.keys > MAX_KEYS:
            raise _too_many(MAX_KEYS, "keys")
        if self.characters > MAX_CHARACTERS:
            raise _too_many(MAX_CHARACTERS, "characters")


def _too_many(limit: int, things: str) -> OverLimit:
    return OverLimit(
        f"with its aliases written out, the recipe has over {limit:,} {things}. "
        "Move long lists and texts into files."
    )
