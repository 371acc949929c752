"""Get an exported program, and step through it."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from modelpress.api import (
    AbstractModel,
    Capture,
    Context,
    Graph,
    InputError,
    Model,
    Options,
    StageError,
    torch_internals,
)
from modelpress_plugins.importers.torch_export.exporting import export
from modelpress_plugins.importers.torch_export.interpreter import Interpreter

aten = torch.ops.aten


def run(source: AbstractModel, options: Options, context: Context) -> Graph:
    model = Model.require(source)
    with warnings.catch_warnings(action="ignore"):
        program, names, root = (model.program, None, "") if model.program else export(model)
        stored = {**program.state_dict, **program.constants}
        weights = {
            name.removeprefix(root).lstrip("."): tensor
            for name, tensor in stored.items()
            if name in program.state_dict or name in program.graph_signature.buffers
        }
        capture = Capture(model, weights.items())
        borders = list(_borders(model, program))
        inputs = _inputs(capture, program, stored)

        def step_through() -> Any:
            results = Interpreter(capture, root).run(program.graph_module, inputs)
            return _outputs(capture, program, inputs, results)

        graph = capture.finish(step_through, names)
        capture.check_repeatable(model)
        capture.check_dynamic_sizes(model, graph, borders)
    return graph


def _inputs(capture: Capture, program: ExportedProgram, stored: dict[str, Any]) -> list[Any]:
    """The program takes its weights as inputs too."""
    inputs, given = [], iter(capture.inputs)
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind != InputKind.USER_INPUT:
            tensor = stored.get(spec.target or "")
            if not isinstance(tensor, torch.Tensor):
                raise StageError(f"the program takes '{spec.arg.name}', which is no tensor.")
            inputs.append(capture.constant(tensor))
        elif torch.is_tensor(node.meta.get("val")):
            inputs.append(next(given))
        else:
            inputs.append(getattr(spec.arg, "value", None))
    return inputs


def _borders(model: Model, program: ExportedProgram) -> Iterator[tuple[str, int]]:
    """Export narrows a dimension's range to where Python takes the path that it took.

    A dynamic dimension that it narrowed to one size is refused.
    """
    user_inputs = program.graph_signature.user_inputs
    examples: list[Any] = [n.meta.get("val") for n in program.graph.nodes if n.name in user_inputs]
    examples = [example for example in examples if torch.is_tensor(example)]
    for spec, example in zip(model.inputs, examples, strict=True):
        for dim, size in zip(spec.shape, example.shape, strict=True):
            if isinstance(dim, str) and isinstance(size, int):
                raise InputError(
                    f"the dimension '{dim}' of the input '{spec.name}' was exported with the "
                    f"fixed size {size}. Export it as dynamic, or fix it in model.inputs."
                )
            if isinstance(dim, str) and (span := program.range_constraints.get(size.node.expr)):
                yield dim, int(span.lower) - 1
                if span.upper.is_Integer:
                    yield dim, int(span.upper) + 1


def _outputs(capture: Capture, program: ExportedProgram, inputs: list[Any], results: Any) -> Any:
    """A functional program returns the new content of each buffer that it changes."""
    signature = program.graph_signature
    by_target = {spec.target: x for spec, x in zip(signature.input_specs, inputs, strict=True)}
    pairs = list(zip(signature.output_specs, results, strict=True))
    outputs = [
        capture.call(aten.clone.default, [result]) if capture.is_tensor(result) else result
        for spec, result in pairs
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    for spec, result in pairs:
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            capture.call(aten.copy_.default, [by_target[spec.target], result])
    return torch_internals.tree_unflatten(outputs, program.call_spec.out_spec)
