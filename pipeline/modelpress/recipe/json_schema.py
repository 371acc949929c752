"""A JSON Schema of recipes, with the options of every installed plugin, for editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from modelpress.host.declarations import DataSource, ModelSource, Stage
from modelpress.host.metric_catalog import installed_metrics
from modelpress.host.registry import registry
from modelpress.host.schemes import Scheme
from modelpress.host.tasks import Task
from modelpress.recipe.schema import DataEntry, Entry, Recipe, StageEntry
from modelpress.sources.task_choice import TaskEntry

_ENTRIES = {ModelSource: Entry, DataSource: DataEntry, Stage: StageEntry, Task: TaskEntry}


def recipe_schema() -> dict[str, Any]:
    kinds: list[type[Any]] = list(_ENTRIES)
    declared = [d for kind in kinds for d in registry().declared(kind)]
    models: list[Any] = [Recipe, *_ENTRIES.values(), *(d.options for d in declared)]
    references, schema = models_json_schema([(model, "validation") for model in models])

    def definition(model: type) -> dict[str, Any]:
        return schema["$defs"][references[model, "validation"]["$ref"].rpartition("/")[2]]

    # Examples and not an enum: a recipe may have metrics of its own, and editors offer both.
    offered = {"metric": list(installed_metrics()), "scheme": registry().names(Scheme)}
    for part in schema["$defs"].values():
        for key in offered.keys() & part.get("properties", {}):
            part["properties"][key]["examples"] = offered[key]
    for kind, entry in _ENTRIES.items():
        own = definition(entry)
        choices: list[Any] = [d for d in declared if type(d) is kind]
        names = {"anyOf": [{"const": d.name, "description": d.summary} for d in choices]}
        own["properties"]["uses"] = names
        host_keys = dict.fromkeys(own["properties"], True)
        own["allOf"] = [
            {
                "if": {"properties": {"uses": {"const": d.name}}, "required": ["uses"]},
                "then": definition(d.options)
                | {"properties": definition(d.options)["properties"] | host_keys},
            }
            for d in choices
        ]
        mapping = dict(own)
        own.clear()
        own["anyOf"] = [names, mapping]  # A name alone stands for an entry without options.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definition(Recipe),
        "patternProperties": {"^x-": {}},
        "$defs": schema["$defs"],
    }
