"""Why a node cannot be imported."""

from modelpress.api import StageError


class Unsupported(Exception):
    """A rule's reason, and perhaps a way out. The interpreter adds the op and the node."""

    def __init__(self, reason: str, way_out: str | None = None) -> None:
        super().__init__(reason)
        self.way_out = way_out


class Refusal(StageError):
    """An error that names its op and node already."""


def draws_random_numbers() -> Unsupported:
    return Unsupported(
        "it draws random numbers, so no build could match the source",
        "Export the model in eval mode, with any noise as an input.",
    )
