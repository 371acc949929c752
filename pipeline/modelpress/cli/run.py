"""`deploy run` and `deploy check`."""

from pathlib import Path
from typing import Annotated

import typer

from modelpress.cli.process import prepare, reserve_stdout
from modelpress.cli.run_summary import show_results
from modelpress.errors import InputError
from modelpress.terminal import err, out, say

EXIT_CODES = {"passed": 0, "missed": 1, "failed": 3}
INTERRUPTED = 130

Recipes = Annotated[list[Path], typer.Argument(metavar="RECIPE...", readable=False)]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a dotted key, with stages by id: data.path=photos, "
        "stages.benchmark.threads=2.",
    ),
]
Artifacts = Annotated[
    Path, typer.Option(metavar="DIR", help="Where the runs, the cache and the tracker's store are.")
]


def run(
    recipes: Recipes,
    settings: Settings = None,
    artifacts: Artifacts = Path("artifacts"),
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither use nor store stages' results.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only the manifest, a line per recipe.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show declined rewrites, and tracebacks.")
    ] = False,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the recipes on this Ray cluster, or `local`."),
    ] = None,
) -> None:
    """Build, check and measure what each recipe describes."""
    from modelpress.runner.batch import run_recipes

    prepare(verbose)
    manifests = reserve_stdout() if as_json else None
    codes, lines = [], []
    try:
        for result in run_recipes(recipes, settings or [], artifacts, not no_cache, ray):
            if isinstance(result, Exception):
                say(err, f"error: {result}", "red")
                codes.append(2 if isinstance(result, InputError) else 3)
            else:
                show_results(result)
                codes.append(EXIT_CODES[result.status])
                lines.append(result.model_dump_json())
    except KeyboardInterrupt:
        say(err, "interrupted. The next run resumes from the finished stages.", "yellow")
        raise typer.Exit(INTERRUPTED) from None
    if 2 in codes:
        raise typer.Exit(2)
    if manifests is not None:
        print(*lines, sep="\n", end="\n" if lines else "", file=manifests)
    raise typer.Exit(max(codes))


def check(recipes: Recipes, settings: Settings = None) -> None:
    """Check recipes whole and show their plans, without loading a model."""
    from modelpress.runner.planning.plan import make_plan

    for recipe in recipes:
        plan = make_plan(recipe, settings)
        say(out, f"{recipe} is valid.", "green")
        for step in plan.steps:
            taken = ", ".join(step.inputs) or f"the {plan.model.declaration.name} model"
            say(out, f"  {step.id:<18} {step.stage.name:<13} from {taken}")
