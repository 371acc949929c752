"""Calling a stage's implementation, and holding it to its declaration."""

from collections.abc import Sequence
from typing import Any

from modelpress.builds.writing import Written
from modelpress.errors import InputError, StageError
from modelpress.host.declarations import Stage
from modelpress.host.registry import implementation
from modelpress.ir.graph import Graph
from modelpress.ops.verify import verify
from modelpress.options import Options
from modelpress.passes.dead_code import remove_dead_code
from modelpress.passes.integer_weights import (
    check_integer_weights,
    check_keeps_zero_points,
    check_takes_zero_points,
    drop_stored_integers,
    restore_storage_only,
)
from modelpress.runner.stages.context import Context, Findings
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.model import Model
from modelpress.sources.opening import replaced
from modelpress.sources.outputs import kept_positions

_RESULTS = {"graph": Graph, "build": Written, "metrics": Findings}


def call_stage(stage: Stage, taken: Any, options: Options, context: Context) -> Any:
    if isinstance(taken, AbstractModel) and taken.parts:
        raise InputError(
            f"the model has parts ({', '.join(taken.parts)}) that each need a build of their own, "
            "and a recipe makes one build per target. Use a source that returns one of the parts."
        )
    if isinstance(taken, Graph):
        check_takes_zero_points(stage, taken)
    given: Any = taken.copy() if isinstance(taken, Graph) else taken
    if stage.gives == "build" and not stage.storage_only:
        drop_stored_integers(given)
    kept = taken.outputs if isinstance(taken, Model) else None
    if kept:  # An importer compares its graph with all that the module returns.
        given = replaced(given, outputs=None)
    result = implementation(stage.run)(given, options, context)
    expected = _RESULTS[stage.gives]
    if not isinstance(result, expected):
        raise StageError(f"{stage.run} must return a {expected.__name__}, not {result!r:.80}")
    if isinstance(result, Graph):
        if kept:
            _keep_outputs(result, kept)
        verify(result)
        if isinstance(taken, Graph):
            check_keeps_zero_points(taken, result)
            if not stage.storage_only:
                restore_storage_only(taken, result)
    if isinstance(result, Written) and "precision" not in options.model_fields_set:
        _account_for_integers(result.origin or taken, result, context)
    return result


def _keep_outputs(graph: Graph, names: Sequence[str]) -> None:
    graph.outputs = [graph.outputs[i] for i in kept_positions(graph.output_names, names)]
    graph.output_names = list(names)
    remove_dead_code(graph)


def _account_for_integers(graph: Graph, written: Written, context: Context) -> None:
    """A target without int8 may build a quantized graph's float weights, but not silently."""
    if written.precision.startswith("int") or not any(v.quantized for v in graph.constants()):
        return
    check_integer_weights(graph, written.target)
    if not context.warnings:
        context.warn(
            f"this {written.target} build is {written.precision}, so it has the quantized graph's "
            "float weights. Name a float graph in `from`, or use a target that has int8."
        )
