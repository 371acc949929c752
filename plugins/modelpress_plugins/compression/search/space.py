"""Stages whose options are ranges: `{choose: [a, b]}`, or `{between: [low, high]}`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

Picker = Callable[[str, "Range"], Any]
"""Given a range and its dotted name, gives the position of a choice, or a number."""


@dataclass(frozen=True)
class Range:
    choices: tuple[Any, ...] = ()
    low: float = 0
    high: float = 0
    step: float | None = None
    log: bool = False

    @classmethod
    def read(cls, name: str, value: Any) -> "Range | None":
        if not isinstance(value, Mapping) or not value.keys() & {"choose", "between"}:
            return None
        if value.keys() == {"choose"} and isinstance(value["choose"], list) and value["choose"]:
            return cls(tuple(value["choose"]))
        ends, step = value.get("between"), value.get("step")
        if value.keys() <= {"between", "step", "log"} and isinstance(ends, list) and len(ends) == 2:
            numbers, log = [*ends, 1 if step is None else step], value.get("log") is True
            is_numeric = all(type(n) in (int, float) for n in numbers)
            is_rising = is_numeric and ends[0] < ends[1] and numbers[2] > 0
            if is_rising and (not log or (ends[0] > 0 and step is None)):
                return cls((), ends[0], ends[1], step, log)
        raise ValueError(
            f"'{name}' is not a range. Write {{choose: [a, b]}}, or {{between: [low, high]}} with "
            "a positive `step` or, above zero, `log: true`"
        )

    @property
    def is_integer(self) -> bool:
        return all(isinstance(n, int) for n in (self.low, self.high, self.step or 1))

    def points(self) -> list[Any] | None:
        """All that a picker can answer, unless that is endless."""
        if self.choices:
            return list(range(len(self.choices)))
        if self.step is None and not self.is_integer:
            return None
        count = int((self.high - self.low) / (self.step or 1) + 1e-9) + 1
        return [self.low + n * (self.step or 1) for n in range(count)] if count <= 1000 else None


def fill(template: Any, pick: Picker, name: str = "") -> Any:
    """The template with a value in place of each range. A choice may hold further ranges."""
    if (span := Range.read(name, template)) is not None:
        picked = pick(name, span)
        return fill(span.choices[picked], pick, f"{name}[{picked}]") if span.choices else picked
    if isinstance(template, Mapping):
        return {key: fill(item, pick, f"{name}.{key}") for key, item in template.items()}
    if isinstance(template, list | tuple):
        return [fill(item, pick, f"{name}.{n}".lstrip(".")) for n, item in enumerate(template)]
    return template


def stages_from(template: Any, pick: Picker) -> list[dict[str, Any]]:
    """A stage may be a name alone or, as a choice to leave it out, null."""
    stages = [
        {"uses": s} if isinstance(s, str) else s for s in fill(template, pick) if s is not None
    ]
    if not all(isinstance(stage, dict) for stage in stages):
        raise ValueError("each stage is a mapping with `uses`, a name, or a choice of those")
    return stages


def combinations(template: Any, points: Callable[[Range], list[Any]]) -> Iterator[dict[str, Any]]:
    """Each way to answer the template's ranges from their `points`."""

    def extend(answers: dict[str, Any]) -> Iterator[dict[str, Any]]:
        unanswered: dict[str, list[Any]] = {}

        def pick(name: str, span: Range) -> Any:
            return (
                answers[name] if name in answers else unanswered.setdefault(name, points(span))[0]
            )

        fill(template, pick)
        if not unanswered:
            yield answers
        for name, offered in itertools.islice(unanswered.items(), 1):
            for point in offered:
                yield from extend(answers | {name: point})

    return extend({})
