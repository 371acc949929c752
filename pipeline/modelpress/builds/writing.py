"""What a target hands back, and how the host completes its folder."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelpress.builds.input_analysis import input_checks_of
from modelpress.builds.layer_summary import summarize
from modelpress.errors import InputError
from modelpress.host.declarations import Runtime
from modelpress.host.registry import installed_version, registry
from modelpress.ir.graph import Graph, Value
from modelpress.ir.storage import save_graph
from modelpress.serving import tokenizer
from modelpress.serving.build_info import BuildInfo, OldestRuntime, Precision
from modelpress.serving.checksums import checksums_of
from modelpress.serving.input_checks import InputChecks
from modelpress.serving.specs import TensorSpec
from modelpress.serving.tokenizer import Tokenizer
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.code import Code
from modelpress.sources.task_choice import described_task


@dataclass(frozen=True)
class Written:
    """A target's account of the files that it wrote."""

    target: str
    """The name of the `Runtime` that runs them."""
    precision: Precision = "fp32"
    """`fp32`, `fp16`, `bf16`, `int8` or `int4`."""
    graph: Graph | None = None
    """Canonical ops that simulate the build, rounding included. Default: the graph it was given.

    Values that it shares with that graph keep their names.
    """
    details: dict[str, Any] = field(default_factory=dict)
    """Stored in `build.json`, for the runtime."""
    origin: Graph | None = None
    """The graph that the files were written from, if the stage derived one from its input."""
    oldest_runtime: OldestRuntime | None = None
    """Stored in `build.json`. The report shows it, and a packaged build requires it."""


def described_preprocess(model: AbstractModel) -> dict[str, Any] | str | None:
    if isinstance(model.preprocess, Code):
        return f"{Path(model.preprocess.location).name}:{model.preprocess.function}"
    return None if model.preprocess is None else model.preprocess.model_dump(mode="json")


def metadata_of(model: AbstractModel) -> dict[str, str]:
    """What `build.json` says of the model, each part as JSON, for files that can carry it too."""
    described = _described(model)
    return {name: json.dumps(part) for name, part in described.items() if part is not None}


def _described(model: AbstractModel) -> dict[str, Any]:
    return {
        "preprocess": described_preprocess(model),
        "labels": None if model.labels is None else list(model.labels),
        "task": described_task(model.task),
    }


def complete_build(
    result: Path, written: Written, given: Graph, model: AbstractModel, source: str | None = None
) -> None:
    """Add `build/build.json` to a target's result, and the graphs that it derived from `given`.

    `source` is the hash of the model's weights.
    """
    folder, graph = result / "build", written.origin or given
    for name, derived in (("graph", written.origin), ("simulation", written.graph)):
        if derived is not None:
            save_graph(derived, result / name, in_parts=True)
    if isinstance(model.tokenize, Tokenizer):
        (folder / tokenizer.FILE).write_text(model.tokenize.definition, encoding="utf-8")
    BuildInfo(
        target=written.target,
        precision=written.precision,
        release=installed_version("modelpress"),
        oldest_runtime=written.oldest_runtime,
        source=source,
        verdict="unchecked",
        checksums=checksums_of(folder),
        inputs=[value.spec for value in graph.inputs],
        outputs=list(map(_spec, graph.output_names, graph.outputs)),
        dims=graph.dims,
        **_described(model),
        assumes=[] if graph.portable else ["vnni"],
        input_checks=_input_checks(graph, written.target),
        details=written.details,
        layers=summarize(graph),
    ).write(folder)


def _input_checks(graph: Graph, target: str) -> InputChecks:
    try:
        runtime = registry().find(Runtime, target)
    except InputError:  # The runtime may be installed only where the build is to run.
        return input_checks_of(graph, keeps_nan=True)
    return input_checks_of(graph, runtime.keeps_nan, runtime.keeps_float64)


def _spec(name: str, value: Value) -> TensorSpec:
    return value.spec.model_copy(update={"name": name})
