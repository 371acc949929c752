"""The `Metric` declaration."""

from dataclasses import dataclass

from modelpress.host.declarations import Declaration


@dataclass(frozen=True, kw_only=True)
class Metric(Declaration):
    """A figure that gates, search and reports can use."""
