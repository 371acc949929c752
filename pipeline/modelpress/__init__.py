"""Compress a PyTorch model, build it for several runtimes, and prove each build right."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any, NoReturn

from modelpress import systems
from modelpress.errors import InputError

if TYPE_CHECKING:
    from modelpress.builds.loading import load
    from modelpress.runner.run import run

__all__ = ["InputError", "load", "run"]

# Third-party telemetry is off unless the user has set these.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

_HOMES = {"load": "modelpress.builds.loading", "run": "modelpress.runner.run"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'modelpress' has no attribute '{name}'")
    if name == "run" and not systems.is_supported():
        return _refuse_to_run
    return getattr(importlib.import_module(_HOMES[name]), name)


def _refuse_to_run(*args: Any, **kwargs: Any) -> NoReturn:
    raise InputError(systems.UNSUPPORTED)
