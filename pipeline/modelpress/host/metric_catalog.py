"""Looking up what is known of a metric."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from modelpress.host.declarations import Stage
from modelpress.host.metrics import Metric, MetricKind, drop_of
from modelpress.host.registry import registry

SIZE = Metric(
    name="size_mb",
    summary="The build's files, in millions of bytes.",
    better="lower",
    unit="MB",
    kind="size",
    title="Size",
)
MACS = Metric(
    name="macs",
    summary="Multiply-accumulates per sample.",
    better="lower",
    kind="size",
    title="MACs",
    in_table=False,
)


class MetricCatalog(dict[str, Metric]):
    """Metrics by name, in the order of the reports. Any other name gets a plain description."""

    def __missing__(self, name: str) -> Metric:
        """A name such as `latency_ms/batch16` is that metric under other settings."""
        base, _, settings = name.partition("/")
        if base not in self:
            return Metric(name=name, better=None)
        return replace(self[base], title=f"{self.title(base)}, {settings}", in_table=False)

    def title(self, name: str) -> str:
        return self[name].title or name

    def in_order(self, names: Iterable[str]) -> list[str]:
        names = set(names)
        return [name for name in self if name in names] + sorted(names - self.keys())

    def foremost(self, *kinds: MetricKind) -> list[str]:
        """The metrics of these kinds that the closing table shows."""
        return [name for name, metric in self.items() if metric.kind in kinds and metric.in_table]

    def show_validation(self, names: Iterable[str]) -> bool:
        """Whether a build with these figures has been validated."""
        return any(name in self and self[name].kind == "validation" for name in names)


def installed_metrics() -> MetricCatalog:
    """Every declared metric by name, and the drop of each one that needs labels."""
    # Ours first, so that no plugin displaces the figure that a chart or a gate goes by.
    plugins = sorted(registry().plugins, key=lambda plugin: plugin.distribution != "modelpress")
    declared = [SIZE, MACS, *(d for p in plugins for d in p.declarations if isinstance(d, Metric))]
    labelled = [metric for metric in declared if metric.needs_labels]
    catalog = MetricCatalog()
    for metric in sorted(
        [*labelled, *map(drop_of, labelled), *declared],
        key=lambda metric: get_args(MetricKind).index(metric.kind),
    ):
        catalog.setdefault(metric.name, metric)
    return catalog


def validating_stages() -> str:
    """For advice: how a recipe names the installed stages that validate builds."""
    stages, validates = registry().declared(Stage), installed_metrics().show_validation
    names = [s.name for s in stages if not callable(s.metrics) and validates(s.metrics)]
    return " or ".join(f"`uses: {name}`" for name in names) or "a stage that validates"
