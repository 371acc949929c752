"""One trial's stages and figures, and which trials are worth having."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from modelpress.api import Build
from modelpress_plugins.compression.search import SearchOptions


@dataclass(eq=False)
class Trial:
    number: int
    stages: list[dict[str, Any]]
    build: Build | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    cached_stages: int = 0

    @property
    def id(self) -> str:
        """Its build's, in a sub-plan."""
        return f"trial-{self.number}"

    def entries(self, graph: str | None = None, id: str | None = None) -> list[dict[str, Any]]:
        """The stages with ids that no other trial has, the first of them reading `graph`."""
        id = id or self.id
        ids = [f"{id}-{n}-{stage['uses']}" for n, stage in enumerate(self.stages[:-1], 1)] + [id]
        entries = [stage | {"id": name} for stage, name in zip(self.stages, ids, strict=True)]
        return [entries[0] | ({"from": graph} if graph else {}), *entries[1:]]

    def meets(self, options: SearchOptions) -> bool:
        return not self.problem and all(excess <= 0 for excess in self.costs(options)[1:])

    def costs(self, options: SearchOptions) -> list[float]:
        """The goal, then each limited metric, all signed so that less is better."""
        goal = self.metrics[options.goal] * (-1 if options.maximize else 1)
        return [goal, *(limit.excess(self.metrics[limit.metric]) for limit in options.subject_to)]

    def to_json(self) -> dict[str, Any]:
        facts = ("number", "stages", "metrics", "problem", "cached_stages")
        return {name: getattr(self, name) for name in facts}


def pareto_front(trials: Sequence[Trial], options: SearchOptions) -> list[Trial]:
    """The trials that no other beats in one figure without losing in another, best goal first."""
    costs = {trial: trial.costs(options) for trial in trials if not trial.problem}

    def beats(one: list[float], other: list[float]) -> bool:
        return one != other and all(a <= b for a, b in zip(one, other, strict=True))

    front = [t for t, mine in costs.items() if not any(beats(c, mine) for c in costs.values())]
    return sorted(front, key=costs.__getitem__)
