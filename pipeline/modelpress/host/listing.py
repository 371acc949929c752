"""The installed plugins as plain data."""

import json
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from modelpress.errors import InputError
from modelpress.host.declarations import Declaration, Runtime, Stage
from modelpress.host.metric_catalog import installed_metrics
from modelpress.host.registry import KINDS, registry
from modelpress.options import Options

CONFIGURABLE = [kind for kind in KINDS if kind is not Runtime]

_WORDS = {"array": "list", "object": "mapping", "string": "text"}


def describe_plugins() -> list[dict[str, Any]]:
    return [
        {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "error": plugin.error,
            "provides": list(map(_describe, plugin.declarations)),
        }
        for plugin in registry().plugins
    ]


def _describe(declaration: Declaration) -> dict[str, Any]:
    problem = None
    try:
        registry().find(type(declaration), declaration.name)
    except InputError as error:
        problem = str(error)
    return {
        "kind": KINDS[type(declaration)][0],
        "name": declaration.name,
        "summary": declaration.summary,
        "problem": problem,
    }


def declarations_named(name: str) -> list[Declaration]:
    """All declarations of that name: `python` is both a model and a data source."""
    kinds = [kind for kind in CONFIGURABLE if name in registry().names(kind)]
    if not kinds and name in (metrics := installed_metrics()):  # The host's own, or a drop.
        return [metrics[name]]
    return [registry().find(kind, name) for kind in kinds or [Stage]]


def describe_options(options: type[Options]) -> list[list[str]]:
    """Each option's name, type, default and meaning."""
    schema = options.model_json_schema()
    rows = []
    for name, field in options.model_fields.items():
        key = field.alias or name
        default = "required" if field.is_required() else _default(field)
        meaning = " ".join((field.description or "").split())
        rows.append([key, _type(schema["properties"][key], schema), default, meaning])
    return rows


def _default(field: FieldInfo) -> str:
    value = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
    return "" if value in (None, [], {}) else value if isinstance(value, str) else json.dumps(value)


def _type(part: dict[str, Any], schema: dict[str, Any]) -> str:
    if "$ref" in part:
        return _type(schema["$defs"][part["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in part:
        members = [_type(item, schema) for item in part["anyOf"] if item.get("type") != "null"]
        return " or ".join(dict.fromkeys(members))
    if "enum" in part:
        return " or ".join(map(str, part["enum"]))
    return part.get("format") or _WORDS.get(part.get("type", ""), part.get("type", "any"))
