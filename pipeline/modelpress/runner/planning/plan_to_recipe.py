"""Writing a plan out as a recipe that runs from any folder."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from modelpress.host.declarations import Declaration
from modelpress.recipe.schema import VERSION
from modelpress.runner.planning.plan import DRAWN_SPLITS, Configured, Plan
from modelpress.runner.planning.splits import DataSplit
from modelpress.sources.code import Code
from modelpress.sources.task_choice import TaskEntry


def recipe_text(plan: Plan, splits: Mapping[str, DataSplit]) -> str:
    """The plan as YAML. Paths become absolute, and splits get the sizes that they had."""
    recipe: dict[str, Any] = {"version": VERSION, "name": plan.name, "model": _entry(plan.model)}
    if plan.data is not None:
        recipe["data"] = _entry(plan.data)
        for name in filter(splits.__contains__, DRAWN_SPLITS):
            draw, count = plan.draws.get(name), len(splits[name].split)
            separate = draw and draw.separate
            recipe["data"][name] = _entry(separate) | {"count": count} if separate else count
    recipe["stages"] = [
        {"uses": step.stage.name, **({"id": step.id} if step.id != step.stage.name else {})}
        | _as_typed(step.options)
        for step in plan.steps
    ]
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 1000
    yaml.indent(sequence=4, offset=2)
    yaml.dump(recipe, text)
    return text.getvalue()


def _entry(source: Configured[Any]) -> dict[str, Any]:
    return {"uses": source.declaration.name, **_as_typed(source.options)}


def _as_typed(value: Any) -> Any:
    if isinstance(value, TaskEntry):
        return {"uses": value.uses, **_as_typed(value.options)}
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        given = [(name, field) for name, field in fields if name in value.model_fields_set]
        return {field.alias or name: _as_typed(getattr(value, name)) for name, field in given}
    if isinstance(value, Declaration):
        return value.name
    if isinstance(value, Mapping):
        return {str(name): _as_typed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    return str(value) if isinstance(value, str | Path | Code) else value
