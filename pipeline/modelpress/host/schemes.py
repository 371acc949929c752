"""The `Scheme` declaration."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration


@dataclass(frozen=True, kw_only=True)
class Scheme(Declaration):
    """A way to quantize."""
