"""Finding the classes that a build lost most in."""

from collections import Counter
from collections.abc import Collection

from modelpress.api import ClassDrops, Metric, Rows, Tally, TaskHandler, class_name

MIN_SAMPLES = 5
"""With fewer, one changed answer would put a class at the top of the list."""
MOST_CLASSES = 8


class ClassComparison:
    """Goes by the task's first labelled metric that knows classes, or else by its fidelity.

    It is given the source's rows, to count the samples that each class's figure rests on.
    """

    def __init__(self, task: TaskHandler, source: Tally) -> None:
        self._task, self._source = task, source
        self._metric: Metric | None = None
        self._counts: Counter[str | int] = Counter()

    def add(self, rows: Rows | None) -> None:
        if rows is None:
            return
        self._metric = self._metric or self._choose(rows)
        if self._metric is not None:
            self._counts += self._source.samples_by_class(self._metric.name, rows)

    def drops(self, build: Tally, reported: Collection[str]) -> ClassDrops | None:
        """None if no class lost."""
        if (metric := self._metric) is None or metric.name not in reported:
            return None
        before, after = self._source.by_class(metric.name), build.by_class(metric.name)
        losses = {key: metric.worsening(before[key], after[key]) for key in before if key in after}
        # Rounding alone moves some figures, and a loss that prints as zero is none.
        visible = 10.0 ** -(3 if metric.decimals is None else metric.decimals)
        lost = sorted(
            (key for key, loss in losses.items() if loss >= visible),
            key=lambda key: (-losses[key], -self._counts[key]),
        )
        common = [key for key in lost if self._counts[key] >= MIN_SAMPLES]
        classes = [
            {
                "label": class_name(key, self._task.labels),
                "samples": self._counts[key],
                "source": before[key],
                "build": after[key],
            }
            for key in common[:MOST_CLASSES]
        ]
        found = {"classes": classes, "too_rare": len(lost) - len(common)}
        fields = {"metric": metric.name, "min_samples": MIN_SAMPLES, **found}
        return ClassDrops.model_validate(fields) if lost else None

    def _choose(self, rows: Rows) -> Metric | None:
        task = self._task
        labelled = [x for x in task.metrics.values() if x.needs_labels and rows.labels is not None]
        by_label = task.task.label == "class"
        knowing = (x for x in (*labelled, task.fidelity) if self._source.knows_classes(x, by_label))
        return next(knowing, None)
