"""Which task a model has, and with which options."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from modelpress.errors import InputError
from modelpress.host.metrics import Metric
from modelpress.host.registry import registry, suggest
from modelpress.host.tasks import Task
from modelpress.options import Options


class TaskEntry(Options):
    """Names a task. The other keys are its options."""

    model_config = ConfigDict(extra="allow")

    uses: str
    options: SkipJsonSchema[Options] = Options()


def read_task(value: Any, info: ValidationInfo | None = None) -> TaskEntry | None:
    """Check a task's name, or a mapping of `uses` and options, or raise `ValueError`."""
    if value is None or isinstance(value, TaskEntry):
        return value
    given = dict(value) if isinstance(value, Mapping) else {"uses": value}
    if not isinstance(uses := given.pop("uses", None), str):
        raise ValueError("expected a task's name, or a mapping with `uses` and the task's options")
    try:
        task = registry().find(Task, uses)
        metrics_of(task)
    except InputError as error:
        raise ValueError(str(error)) from error
    known = [field.alias or name for name, field in task.options.model_fields.items()]
    if unknown := [str(key) for key in given if key not in known]:
        hint = suggest(unknown[0], known)
        raise ValueError(f"the task '{uses}' has no option '{unknown[0]}'. {hint}")
    options = task.options.model_validate(given, context=info.context if info else None)
    return TaskEntry(uses=task.name, options=options)


def chosen_task(filled_in: Any, given: Any = None) -> TaskEntry | None:
    """The recipe's task over the model source's. Where both name one task, their options merge."""
    # A plugin's model source may have an option of its own called `task`.
    given = given if isinstance(given, TaskEntry) else None
    try:
        known = read_task(filled_in)
    except ValueError as error:
        if given is None:
            raise InputError(f"the model's task cannot be used: {error}") from error
        return given
    if known and given and known.uses == given.uses:
        changes = {name: getattr(given.options, name) for name in given.options.model_fields_set}
        return TaskEntry(uses=known.uses, options=known.options.model_copy(update=changes))
    return given or known


def described_task(task: Any) -> dict[str, Any] | None:
    """As plain data, with the defaults written out, since a later release may have others."""
    entry = chosen_task(task)
    if entry is None:
        return None
    return {"uses": entry.uses, **entry.options.model_dump(mode="json", by_alias=True)}


def fallback_task() -> TaskEntry:
    """For a model that has no task."""
    names = [task.name for task in registry().declared(Task) if task.fallback]
    if len(names) != 1:
        raise InputError(
            f"the model has no task, and {len(names)} installed tasks offer to stand in. Give "
            "model.task, and see `deploy plugins list` for plugins that failed to load."
        )
    entry = chosen_task(names[0])
    assert entry is not None
    return entry


def metrics_of(task: Task) -> dict[str, Metric]:
    """The task's metrics by name, or an `InputError` if its declaration is faulty."""
    faulty = f"the task '{task.name}' of the plugin {registry().owner(task)} cannot be used"
    try:
        metrics = {name: registry().find(Metric, name) for name in (*task.metrics, task.fidelity)}
    except InputError as error:
        raise InputError(f"{faulty}: {error}") from error
    if bare := [name for name, metric in metrics.items() if not metric.measure]:
        raise InputError(f"{faulty}: its metric '{bare[0]}' must declare `measure`.")
    if metrics[task.fidelity].needs_labels or metrics[task.fidelity].perfect is None:
        raise InputError(
            f"{faulty}: its fidelity '{task.fidelity}' must need no labels, and declare `perfect`."
        )
    return metrics
