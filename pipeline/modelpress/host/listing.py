"""The installed plugins as plain data."""

from typing import Any

from modelpress.errors import InputError
from modelpress.host.declarations import Declaration
from modelpress.host.registry import KINDS, registry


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
