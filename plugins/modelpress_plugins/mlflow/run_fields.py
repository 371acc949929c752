"""What MLflow is told about a run and about each of its builds."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from modelpress.api import InputError, Manifest, recipe_settings

MANIFEST = "manifest.json"

NAME = "modelpress.name"
RUN_ID = "modelpress.run_id"
STATUS = "modelpress.status"
CPU = "modelpress.cpu"
BUILD = "modelpress.build"
ERROR = "modelpress.error"
PARENT = "mlflow.parentRunId"

# MLflow's limits.
_KEY_LENGTH = 250
_VALUE_LENGTH = 6000

# A recipe may list a thousand labels or classes; recipe.yaml has whatever is left out here.
_MOST_SETTINGS = 500


@dataclass(frozen=True)
class Entries:
    params: dict[str, str]
    metrics: list[tuple[str, int, float]]
    """Name, step and value."""
    tags: dict[str, str]


def run_entries(manifest: Manifest) -> Entries:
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
    fitted = _fitted(dict(settings[:_MOST_SETTINGS]), metrics, tags)
    for stage in manifest.stages:
        for name, curve in stage.curves.items():
            fitted.metrics.extend((_key(f"{stage.id}/{name}"), *point) for point in curve)
    return fitted


def build_entries(manifest: Manifest, build_id: str) -> Entries:
    build = manifest.builds[build_id]
    params = {"target": build.target, "precision": build.precision}
    return _fitted(params, build.metrics, {"modelpress.verdict": build.verdict})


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


def _fitted(params: dict[str, str], metrics: dict[str, float], tags: dict[str, str]) -> Entries:
    return Entries(
        {_key(key): fitted_value(value) for key, value in params.items()},
        [(_key(key), 0, value) for key, value in metrics.items()],
        {_key(key): fitted_value(value) for key, value in tags.items()},
    )


def _key(name: str) -> str:
    """MLflow takes only what would be a plain relative path."""
    parts = name[:_KEY_LENGTH].split("/")
    return "/".join(re.sub(r"[^\w.\- ]|^\.|^$", "_", part) for part in parts)[:_KEY_LENGTH]
