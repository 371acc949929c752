"""The hooks that a plugin may implement.

Each takes pluggy's `tryfirst`, `trylast` and `wrapper=True`. A wrapper's `yield` gives a list with
one answer for each plugin, and it returns such a list. Plugins are called in the order of their
names, except that for lowering rules the last name comes first, and the first rule for an op wins.
"""

# The bodies of specifications never run.
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from modelpress.host.commands import Command
    from modelpress.host.declarations import DataSource, ModelSource, Runtime, Stage
    from modelpress.host.metrics import Metric
    from modelpress.host.schemes import Scheme
    from modelpress.host.tasks import Task
    from modelpress.host.trackers import Tracker
    from modelpress.ops.trait import Trait

hookspec = pluggy.HookspecMarker("modelpress")
hookimpl = pluggy.HookimplMarker("modelpress")
"""Marks a function as a plugin's implementation of the hook of the same name."""


@hookspec
def modelpress_stages() -> Iterable[Stage]:
    """Stages for `uses`. Like all declarations, it must import nothing heavy."""


@hookspec
def modelpress_model_sources() -> Iterable[ModelSource]:
    """Sources for `model.uses`."""


@hookspec
def modelpress_data_sources() -> Iterable[DataSource]:
    """Sources for `data.uses`."""


@hookspec
def modelpress_runtimes() -> Iterable[Runtime]:
    """Runtimes, named as the target whose builds they run."""


@hookspec
def modelpress_tasks() -> Iterable[Task]:
    """Tasks for `model.task`."""


@hookspec
def modelpress_metrics() -> Iterable[Metric]:
    """Metrics, for gates, `search` and the reports."""


@hookspec
def modelpress_schemes() -> Iterable[Scheme]:
    """Quantization schemes for `quantize`."""


@hookspec
def modelpress_trackers() -> Iterable[Tracker]:
    """Trackers, which log runs, give their baselines and register their builds."""


@hookspec
def modelpress_commands() -> Iterable[Command]:
    """More commands for `deploy`."""


@hookspec
def modelpress_op_traits() -> Iterable[Trait]:
    """More ops. Called only once a graph is built or run, so it may import torch."""


@hookspec
def modelpress_lowering_rules(target: str) -> Mapping[str, Callable[..., Any]] | None:
    """More rules for `target`, by op. They take precedence over the target's own."""


@hookspec
def modelpress_stage_finished(record: dict[str, Any]) -> None:
    """Observe a stage's entry in the manifest."""


@hookspec
def modelpress_run_finished(manifest: dict[str, Any]) -> None:
    """Observe the finished manifest."""
