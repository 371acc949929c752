"""Running one installed stage outside any plan."""

import tempfile
from pathlib import Path
from typing import Any

from modelpress.builds.build import Build, build_in
from modelpress.builds.writing import complete_build
from modelpress.errors import InputError
from modelpress.host.declarations import Stage
from modelpress.host.registry import registry
from modelpress.ir.graph import Graph
from modelpress.ir.storage import save_graph
from modelpress.runner.stages.calling import call_stage
from modelpress.runner.stages.context import Context
from modelpress.sources.model import Model


def run_stage(name: str, taken: Any, context: Context | None = None, /, **options: Any) -> Any:
    """Run an installed stage on a model, a graph or a list of builds, and return what it gives."""
    stage = registry().find(Stage, name)
    with tempfile.TemporaryDirectory() as scratch:
        context = context or Context(Path(scratch))
        return call_stage(stage, taken, stage.options.model_validate(options), context)


def write_build(target: str, graph: Graph, folder: Path, /, **options: Any) -> Build:
    """Run a target stage. `modelpress.load(result.folder)` opens what it wrote."""
    if registry().find(Stage, target).gives != "build":
        examples = " or ".join(registry().recommended("build"))
        raise InputError(f"the stage '{target}' is not a target. Name one, such as {examples}.")
    context = Context(folder / "build")
    context.folder.mkdir(parents=True)
    complete_build(folder, run_stage(target, graph, context, **options), graph, Model(None))
    if not (folder / "graph").exists():
        save_graph(graph, folder / "graph")
    return build_in(folder, folder.name, folder / "graph")
