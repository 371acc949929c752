"""Reading the tags of token classification, such as `B-PER`."""

OUTSIDE = "O"

_PREFIXES = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}
"""BILOU has other letters for the last word of an entity, and for one that stands alone."""


def split_tag(tag: str) -> tuple[str, str]:
    """A tag's prefix, one of B, I, E and S or else empty, and its type. `O` has neither."""
    if tag[1:2] in ("-", "_") and tag[2:] and (prefix := _PREFIXES.get(tag[0].upper())):
        return prefix, tag[2:]
    return "", "" if tag.upper() == OUTSIDE else tag
