"""What a build folder, a recipe's model or a model file holds."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelpress.builds.layer_summary import summarize
from modelpress.errors import InputError
from modelpress.host.declarations import ModelSource, Stage
from modelpress.host.registry import implementation, registry
from modelpress.ir.types import TensorType
from modelpress.recipe.reading import Document
from modelpress.runner.planning.plan import Plan, make_plan, plan_of
from modelpress.runner.planning.splits import open_planned_model
from modelpress.runner.stages.calling import call_stage
from modelpress.runner.stages.context import Context
from modelpress.serving.build_info import FILE, BuildInfo, LayerSummary
from modelpress.sources.model import Model


@dataclass(frozen=True)
class Inspection:
    kind: str
    inputs: list[str]
    outputs: list[str]
    layers: list[LayerSummary]
    traced: bool = True
    """False for a model whose input shapes are unknown, and with them its outputs and MACs."""


def inspect_path(path: Path, shapes: Sequence[str], settings: Sequence[str]) -> Inspection:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a build folder, a recipe or a model file.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _inspect_model(make_plan(path, settings))
    if path.is_dir() or (path.with_name(FILE).exists() and path.suffix not in (".pt", ".pt2")):
        return _inspect_build(BuildInfo.read(path if path.is_dir() else path.parent))
    source, importer = _readers_of(path)
    model: dict[str, Any] = {"uses": source, "path": str(path.absolute())}
    if shapes:
        model["inputs"] = list(map(_shape, shapes))
    plan = plan_of(Document(path, {"name": "inspect", "model": model, "stages": [importer]}))
    if not shapes:
        loaded = implementation(plan.model.declaration.load)(plan.model.options)
        if isinstance(loaded, Model) and not loaded.inputs:
            return _inspect_script(loaded.module)
    return _inspect_model(plan)


def _readers_of(path: Path) -> tuple[str, str]:
    """The names of the model source and the importer for a model file."""
    sources = [source.name for source in registry().declared(ModelSource) if source.opens_files]
    importers = [s.name for s in registry().declared(Stage) if path.suffix.lower() in s.suffixes]
    importers += registry().recommended("graph")
    if not sources or not importers:
        raise InputError(f"no installed plugin reads {path}. See `deploy plugins list`.")
    return sources[0], importers[0]


def _shape(text: str) -> list[int | str]:
    dims = [dim.strip() for dim in text.strip("[]()").split(",")]
    return [int(dim) if dim.isdecimal() else dim for dim in dims]


def _inspect_build(info: BuildInfo) -> Inspection:
    inputs, outputs = (
        [f"{spec.name} {TensorType(spec.dtype, spec.shape)}" for spec in specs]
        for specs in (info.inputs, info.outputs)
    )
    return Inspection(f"a build for {info.target}, {info.precision}", inputs, outputs, info.layers)


def _inspect_model(plan: Plan) -> Inspection:
    model, importer = open_planned_model(plan), plan.steps[0]
    with tempfile.TemporaryDirectory() as scratch:
        graph = call_stage(importer.stage, model, importer.options, Context(Path(scratch), model))
    outputs = zip(graph.output_names, graph.outputs, strict=True)
    return Inspection(
        f"a model, imported by {importer.stage.name}",
        [f"{value.name} {value.type}" for value in graph.inputs],
        [f"{name} {value.type}" for name, value in outputs],
        summarize(graph),
    )


def _inspect_script(module: Any) -> Inspection:
    """Without input shapes it cannot be run or imported, so this reads TorchScript itself."""
    schema = module.forward.schema
    layers = [
        LayerSummary(name=name or "(model)", parameters=count)
        for name, child in module.named_modules()
        if (count := sum(weight.numel() for weight in child.parameters(recurse=False)))
    ]
    return Inspection(
        "a TorchScript model, which does not record its input shapes",
        [f"{argument.name} {argument.type}" for argument in schema.arguments[1:]],
        [str(result.type) for result in schema.returns],
        layers,
        traced=False,
    )
