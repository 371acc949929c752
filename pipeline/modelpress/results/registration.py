"""Registering the recipe's build, if it and its run have passed."""

from collections.abc import Callable

from modelpress.errors import StageError, describe
from modelpress.host.metric_catalog import validating_stages
from modelpress.results.manifest import Manifest


def register_build(manifest: Manifest, register: Callable[[str, str, str | None], object]) -> None:
    """Call `register(build, name, alias)` if the recipe has `register` and the run passed.

    Raises `StageError` if the build has not passed its own checks, or if `register` raises.
    """
    wanted = manifest.recipe.get("register")
    if not isinstance(wanted, dict) or manifest.status != "passed":
        return
    build, name = str(wanted.get("build")), wanted.get("name") or manifest.name
    failure = f"the build '{build}' was not registered as '{name}'"
    if build not in manifest.builds:
        raise StageError(f"{failure}: the run made no such build.")
    if (verdict := manifest.builds[build].verdict) != "passed":
        raise StageError(
            f"{failure}: its verdict is '{verdict}'. Only a build that has passed its "
            f"checks is registered: put {validating_stages()} after it."
        )
    try:
        register(build, name, wanted.get("alias"))
    except (Exception, SystemExit) as error:  # A plugin may raise anything.
        raise StageError(f"{failure}: {describe(error)}") from error
