"""Where trials run: in this process, or on Ray."""

import contextlib
import importlib.util
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from modelpress.api import InputError, Outcome, Subplans, describe
from modelpress_plugins.compression.search import SearchOptions

Stages = list[dict[str, Any]]

RETRIES = 2
"""For a trial whose worker dies. A new attempt resumes from the stages that are cached."""


class Pool(NamedTuple):
    size: int
    run: Callable[[Sequence[Stages]], list[Outcome | str]]
    """Runs sub-plans, and returns once all have ended: each one's outcome, or why it has none."""


@contextlib.contextmanager
def open_pool(subplans: Subplans, options: SearchOptions) -> Iterator[Pool]:
    if options.ray is None:
        yield Pool(1, lambda plans: [_attempt(subplans, stages) for stages in plans])
        return
    if importlib.util.find_spec("ray") is None:
        raise InputError("`ray` needs a package that is not installed. Run: pip install ray")
    import ray

    ours = not ray.is_initialized()
    if ours:
        local: dict[str, Any] = {"include_dashboard": False} if options.ray == "local" else {}
        try:
            ray.init(options.ray, logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot reach Ray at {options.ray}: {describe(error)}") from error
    try:
        cores = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        size = sum(int(count // options.cpus_per_trial) for count in cores)
        if not size:
            raise InputError(
                f"no Ray node has {options.cpus_per_trial} CPUs. Lower cpus_per_trial."
            )
        task = ray.remote(num_cpus=options.cpus_per_trial, max_retries=RETRIES)(_attempt)

        def result(reference: Any) -> Outcome | str:
            try:
                return ray.get(reference)
            except ray.exceptions.RayError as error:
                return f"its Ray worker failed: {describe(error)}"

        yield Pool(size, lambda plans: [*map(result, [task.remote(subplans, p) for p in plans])])
    finally:
        if ours:
            ray.shutdown()


def _attempt(subplans: Subplans, stages: Stages) -> Outcome | str:
    try:
        return subplans.run(stages)
    except InputError as error:  # Such as a target that this model cannot be pruned to.
        return str(error)
