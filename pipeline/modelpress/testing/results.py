"""Checks on what a stage gave, once it has been stored and moved: a graph, a build or findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from modelpress.builds.build import Build, ServedBuild
from modelpress.errors import InputError, StageError
from modelpress.files.hashes import folder_digests
from modelpress.host.declarations import Runtime
from modelpress.host.registry import registry
from modelpress.ir.graph import Graph, Value
from modelpress.ir.storage import load_graph
from modelpress.ir.types import Array, TensorType
from modelpress.ops.executor import execute
from modelpress.passes.simulation import simulated
from modelpress.runner.planning.plan import Step
from modelpress.runner.stages.steps import Notes
from modelpress.sources.abstract_model import AbstractModel
from modelpress.testing.differences import describes, difference, reported_as, require
from modelpress.testing.dry_run import DryRun

EXACT = 1e-3
"""What `validate` allows a float graph that is not lossy."""


def check_graph(dry_run: DryRun, step: Step, notes: Notes, tolerance: float) -> None:
    graph, model = load_graph(dry_run.done[step.id].folder / "graph"), dry_run.model
    wanted = [TensorType(spec.dtype, tuple(spec.shape)) for spec in model.inputs]
    require(
        [value.type for value in graph.inputs] == wanted and graph.dims == dict(model.dims),
        "the graph's inputs, or their captured sizes, are not the source's.",
    )
    if isinstance(given := dry_run.taken, Graph):
        require(_names(graph) == _names(given), "it renames the graph's inputs or outputs.")
        require(
            _has_scopes(graph) or not _has_scopes(given),
            "no node knows its layer any more. Add nodes with `Builder.at(node)`.",
        )
    allowed = tolerance if graph.lossy else min(tolerance, EXACT)
    for inputs, sizes, expected in _trials(model):
        fault = difference(_run(graph, inputs, sizes), expected, allowed)
        hint = "" if graph.lossy else " If that is meant, set `graph.lossy`."
        require(not fault, f"the graph does not match the source: {fault}.{hint}")
        if graph.scheme is not None:
            fault = difference(_run(simulated(graph), inputs, sizes), expected, tolerance)
            require(not fault, f"quantized, the graph does not match the source: {fault}.")


def _names(graph: Graph) -> list[str]:
    return [*(value.name for value in graph.inputs), *graph.output_names]


def _has_scopes(graph: Graph) -> bool:
    return not graph.nodes or any(node.scope for node in graph.walk())


def _trials(model: AbstractModel) -> Iterator[tuple[list[Array], dict[str, int], list[Array]]]:
    """Inputs other than the captured one, their dynamic sizes, and the source's answers."""
    inputs = model.random_inputs(1)
    yield inputs, dict(model.dims), model.run(inputs)
    for change in (lambda size: size + 1, lambda size: size * 2, lambda size: size):
        sizes = {dim: change(size) for dim, size in model.dims.items()}
        inputs = model.random_inputs(2, sizes)
        try:
            expected = model.run(inputs)
        except Exception:  # noqa: BLE001 - a model may refuse a size in any way
            continue
        yield inputs, sizes, expected
        return


def _run(graph: Graph, inputs: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
    def check_type(value: Value, array: Array) -> None:
        require(
            describes(value.type, array, sizes),
            f"the graph is not valid: {value!r} turns out to be {TensorType.of(array)}.",
        )

    with reported_as("the graph is not valid", StageError):
        return execute(graph, inputs, observe=check_type)


def check_build(dry_run: DryRun, step: Step, notes: Notes, tolerance: float) -> None:
    build = dry_run.build(step.id)
    with reported_as("nothing runs the build", InputError):
        registry().find(Runtime, build.info.target)
    files = folder_digests(build.folder)
    found = dry_run.run(dry_run.plan.steps[-1], "validated").findings.builds[step.id]
    require(not found.error, f"the build does not run in a process of its own: {found.error}")
    require(not found.misses, f"the build fails validation: {' '.join(found.misses)}")
    # Validation trusts a target's own account of what rounding costs.
    reached = found.metrics["max_error"]
    require(
        reached <= tolerance,
        f"the build does not match the source: max_error is {reached:.3g}, above {tolerance:g}.",
    )
    served = ServedBuild(build.folder, None)
    _check_calls(served, dry_run.model)
    _check_inspection(served, build, dry_run.model)
    require(
        folder_digests(build.folder) == files,
        "the runtime writes to the build's folder, which damages its entry in the cache.",
    )


def _check_calls(served: ServedBuild, model: AbstractModel) -> None:
    inputs = model.random_inputs(1)
    outputs = served.run(inputs)
    require(not difference(inputs, model.random_inputs(1), 0), "the runtime writes to its inputs.")
    kept = [np.array(output) for output in outputs]
    served.run(model.random_inputs(2))
    require(
        not difference(outputs, kept, 0),
        "the runtime's next call overwrites the arrays that it returned. Return new ones.",
    )
    fault = difference(served.run(inputs), kept, EXACT)
    require(not fault, f"the runtime is not repeatable: for the same input, {fault}.")


def _check_inspection(served: ServedBuild, build: Build, model: AbstractModel) -> None:
    graph, inputs = load_graph(build.simulation_folder), model.random_inputs(1)
    values = {v.name: v for v in [*graph.inputs, *(v for n in graph.walk() for v in n.outputs)]}
    values = dict(zip(graph.output_names, graph.outputs, strict=True)) | values
    for name, array in served.probe(inputs).items():
        require(
            name in values and describes(values[name].type, array, model.dims),
            f"the runtime's probe gives '{name}', {TensorType.of(array)}, and the graph has no "
            "value of that name and type.",
        )
    times = served.profile(inputs)
    require(
        all(isinstance(layer, str) and time >= 0 for layer, time in times.items()),
        f"the runtime's profile must give milliseconds by layer, not {times!r:.80}.",
    )


def check_findings(dry_run: DryRun, step: Step, notes: Notes, tolerance: float) -> None:
    builds, declared = notes.findings.builds, step.stage.metric_names(step.options)
    require(
        set(builds) <= set(step.inputs),
        f"it reports on {', '.join(builds)}, and the builds' ids are {', '.join(step.inputs)}.",
    )
    require(builds or notes.findings.source, "it reports nothing.")
    for id, found in builds.items():
        problem = found.error or " ".join(found.misses)
        require(not problem, f"it finds fault with '{id}', a sound build: {problem}")
    measured = {*notes.findings.source, *(name for b in builds.values() for name in b.metrics)}
    undeclared = ", ".join(sorted(measured - set(declared)))
    require(not undeclared, f"it measures {undeclared}. Declare that in the stage's `metrics`.")
