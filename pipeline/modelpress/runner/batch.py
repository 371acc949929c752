"""Several recipes: all are checked first, then each runs whatever became of the others."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from modelpress.errors import InputError, StageError
from modelpress.results.manifest import Manifest
from modelpress.runner.planning.plan import Plan, make_plan
from modelpress.runner.run import run_plan


def run_recipes(
    recipes: Sequence[Path],
    settings: Sequence[str],
    artifacts: Path,
    use_cache: bool,
    ray_address: str | None,
) -> Iterator[Manifest | InputError | StageError]:
    """Each recipe's manifest, or the error that left it without one, in the order given."""
    plans = _plans(recipes, settings)
    if ray_address is not None:
        from modelpress.runner.ray_cluster import run_on_ray

        yield from run_on_ray(ray_address, recipes, settings, artifacts, use_cache)
        return
    for plan in plans:
        try:
            yield run_plan(plan, artifacts, use_cache)
        except (InputError, StageError) as error:
            yield error


def _plans(recipes: Sequence[Path], settings: Sequence[str]) -> list[Plan]:
    plans, problems = [], []
    for recipe in recipes:
        try:
            plans.append(make_plan(recipe, settings))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return plans
