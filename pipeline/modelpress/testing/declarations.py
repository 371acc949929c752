"""Checks on a stage's declaration and options, which need no run."""

import functools
import sys

from pydantic import PydanticUserError

from modelpress.builds.worker import run_isolated
from modelpress.host.declarations import Stage
from modelpress.host.registry import implementation, registry
from modelpress.options import Options
from modelpress.recipe.schema import StageEntry
from modelpress.runner.planning.plan import RESERVED
from modelpress.testing.differences import require

HOST_KEYS = {*RESERVED, *(field.alias or name for name, field in StageEntry.model_fields.items())}


def check_declaration(stage: Stage) -> None:
    options = stage.options
    require(issubclass(options, Options), f"{options.__name__} must extend modelpress.api.Options.")
    require(
        options.model_config.get("extra") == "forbid",
        f"{options.__name__} lets unknown keys pass, so a misspelt option would go unnoticed.",
    )
    for name, field in options.model_fields.items():
        key = field.alias or name
        require(key not in HOST_KEYS, f"the option '{key}' is one of the host's keys. Rename it.")
        require(field.description, f"the option '{key}' has no docstring below it. Add one.")
    try:
        options.model_json_schema()
    except PydanticUserError as error:
        raise AssertionError(
            f"{options.__name__} has no JSON Schema, so a recipe cannot spell all its options."
        ) from error
    module = registry().owner(stage).module
    working = tuple(plugin.module for plugin in registry().plugins if not plugin.error)
    # All at once first, which in most environments answers for every stage with one process.
    require(
        not (_loads_torch(working) and _loads_torch((module,))),
        f"importing {module} loads torch, which slows every `deploy` command. Keep only "
        "declarations there, and import the rest in the modules that they name.",
    )


@functools.cache
def _loads_torch(modules: tuple[str, ...]) -> bool:
    return run_isolated("the plugin", f"{__name__}:import_here", modules)


def import_here(modules: tuple[str, ...]) -> bool:
    for module in modules:
        implementation(module)
    return "torch" in sys.modules
