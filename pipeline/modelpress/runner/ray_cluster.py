"""Running recipes on Ray, one to a machine, so that no benchmark has a neighbour."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from modelpress.errors import InputError, StageError, describe
from modelpress.host.registry import installed_version, registry
from modelpress.host.trackers import Tracker
from modelpress.reports.writing import append_step_summary
from modelpress.results.manifest import Manifest
from modelpress.runner.planning.plan import make_plan
from modelpress.runner.progress import Reporter
from modelpress.runner.run import run_plan

RETRIES = 1
"""For a worker that dies. The second attempt resumes from the cache."""


def run_on_ray(
    address: str, recipes: Sequence[Path], settings: Sequence[str], artifacts: Path, use_cache: bool
) -> Iterator[Manifest | InputError | StageError]:
    if installed_version("ray") is None:
        raise InputError("--ray needs a package that is not installed. Run: pip install ray")
    import ray

    folder = Path.cwd()
    prefixes = tuple(p for tracker in registry().declared(Tracker) for p in tracker.variables)
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}

    def run_in_worker(recipe: Path) -> Manifest | InputError | StageError:
        os.environ.update(variables)
        os.environ.pop("GITHUB_STEP_SUMMARY", None)  # That file is on the machine that asked.
        if not folder.is_dir():
            return InputError(f"a Ray worker cannot see {folder}. Share it with every machine.")
        os.chdir(folder)
        try:
            return run_plan(make_plan(recipe, settings), artifacts, use_cache)
        except (InputError, StageError) as error:
            return error

    dashboard: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, **dashboard)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(
            f"cannot reach Ray at {address} ({describe(error)}). Check the address, or use `local`."
        ) from error
    try:
        cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        task = ray.remote(num_cpus=max(cores), max_calls=1, max_retries=RETRIES)(run_in_worker)
        pending = [task.remote(recipe) for recipe in recipes]
        for recipe, reference in zip(recipes, pending, strict=True):
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                result = StageError(f"{recipe}: its Ray worker failed: {describe(error)}")
            if isinstance(result, Manifest):
                append_step_summary(result, Reporter().warn)
            yield result
    finally:
        ray.shutdown()
