"""What MLflow is told about a run and about each of its builds."""

import re
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from mlflow.entities import Metric, Param, RunTag

from modelpress.api import InputError, Manifest, recipe_settings

MANIFEST = "manifest.json"
CPU = "modelpress.cpu"

# MLflow's limits.
_KEY_LENGTH = 250
_VALUE_LENGTH = 6000

# A recipe may list a thousand labels or classes; recipe.yaml has whatever is left out here.
_MOST_SETTINGS = 500

Entries: TypeAlias = tuple[list[Metric], list[Param], list[RunTag]]
"""The arguments of `log_batch`. Logged again with the same time `when`, a metric is not doubled."""


def run_entries(manifest: Manifest, when: int) -> Entries:
    settings = sorted(recipe_settings(manifest.recipe).items(), key=lambda item: item[0].count("."))
    environment = manifest.environment
    metrics = {"seconds": manifest.seconds}
    metrics |= {f"source.{name}": value for name, value in manifest.source.metrics.items()}
    for build_id, build in manifest.builds.items():
        metrics |= {f"{build_id}.{name}": value for name, value in build.metrics.items()}
    tags = {
        CPU: environment.cpu,
        "modelpress.cores": str(environment.cores),
        "modelpress.python": environment.python,
        "modelpress.platform": environment.platform,
        "modelpress.weights": manifest.source.weights,
        **{f"modelpress.data.{name}": split.digest for name, split in manifest.data.items()},
        **{f"modelpress.package.{name}": text for name, text in environment.packages.items()},
    }
    points = [Metric(_key(name), value, when, 0) for name, value in metrics.items()]
    for stage in manifest.stages:
        for name, curve in stage.curves.items():
            points += [Metric(_key(f"{stage.id}/{name}"), x, when, step) for step, x in curve]
    return points, _fitted(Param, dict(settings[:_MOST_SETTINGS])), _fitted(RunTag, tags)


def build_entries(manifest: Manifest, build_id: str, when: int) -> Entries:
    build = manifest.builds[build_id]
    params = {"target": build.target, "precision": build.precision}
    points = [Metric(_key(name), value, when, 0) for name, value in build.metrics.items()]
    return points, _fitted(Param, params), [RunTag("modelpress.verdict", build.verdict)]


def milliseconds(manifest: Manifest) -> tuple[int, int]:
    """When the run started and ended, as MLflow counts time."""
    try:
        started = datetime.fromisoformat(manifest.started)
        ended = started + timedelta(seconds=manifest.seconds)
        return int(started.timestamp() * 1000), int(ended.timestamp() * 1000)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"the {MANIFEST} of {manifest.run_id} is damaged: 'started' and 'seconds' give no time "
            f"({error})."
        ) from error


def fitted_value(text: str) -> str:
    return text.replace("\0", " ")[:_VALUE_LENGTH]


def _fitted(entity: type[Param | RunTag], texts: dict[str, str]) -> list[Any]:
    """Of two names that become the same key, the later stays."""
    by_key = {_key(name): text for name, text in texts.items()}
    return [entity(key, fitted_value(text)) for key, text in by_key.items()]


def _key(name: str) -> str:
    """MLflow takes only what would be a plain relative path."""
    parts = name[:_KEY_LENGTH].split("/")
    return "/".join(re.sub(r"[^\w.\- ]|^\.|^$", "_", part) for part in parts)[:_KEY_LENGTH]
