"""How large a recipe may be, so that any is accepted or refused at once."""

from dataclasses import dataclass

from modelpress.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_KEYS = 25_000
MAX_CHARACTERS = 2_000_000
MAX_NUMBER_LENGTH = 1000
MAX_ENTRIES = 500
"""Of `stages`, of `gates`, and of `--set`."""

_MOST = {"values": MAX_VALUES, "keys": MAX_KEYS, "characters": MAX_CHARACTERS}


@dataclass
class Size:
    """A running count of what a recipe holds."""

    values: int = 0
    keys: int = 0
    characters: int = 0

    def add(self, where: str, text: str, depth: int, key: str | None = None) -> None:
        """Count one value, with its key if it is in a mapping. `where` starts any error."""
        self.values += 1
        self.keys += key is not None
        self.characters += len(text) + len(key or "")
        if depth > MAX_DEPTH:
            raise InputError(
                f"{where}: the recipe is nested more than {MAX_DEPTH} deep, or an alias holds "
                "itself. Flatten it."
            )
        for things, limit in _MOST.items():
            if getattr(self, things) > limit:
                raise InputError(
                    f"{where}: with its aliases written out, the recipe has over {limit:,} "
                    f"{things}. Move long lists and texts into files."
                )
