"""The `Task` declaration."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration
from modelpress.options import Options


@dataclass(frozen=True, kw_only=True)
class Task(Declaration):
    """What a model's inputs and outputs mean."""

    options: type[Options] = Options
