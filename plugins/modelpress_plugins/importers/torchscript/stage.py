"""Get a TorchScript module, and step through it."""

import warnings
from typing import Any

import torch

from modelpress.api import (
    AbstractModel,
    Capture,
    Context,
    Graph,
    Model,
    StageError,
    describe,
    torch_internals,
)
from modelpress_plugins.importers.torchscript import TorchScriptOptions
from modelpress_plugins.importers.torchscript.interpreter import Interpreter
from modelpress_plugins.importers.torchscript.tracing import trace


def run(source: AbstractModel, options: TorchScriptOptions, context: Context) -> Graph:
    model = Model.require(source)
    # Torch calls TorchScript deprecated, and warns of each size that a trace reads.
    with warnings.catch_warnings(action="ignore"):
        if isinstance(model.module, torch.jit.ScriptModule):
            graph = _from_script(model, model.module)
        elif options.mode == "script":
            graph = _from_script(model, _script(model.module))
        else:
            graph = _from_trace(model, context)
        Capture.check_repeatable(model)
    return graph


def _script(module: torch.nn.Module) -> Any:
    try:
        script = torch.jit.script(module)
    except Exception as error:  # The compiler raises many kinds, and so may the user's code.
        raise StageError(
            f"TorchScript cannot compile the model: {describe(error)}\n"
            "Use `mode: trace` or the torch-export stage."
        ) from error
    if torch_internals.method_of(torch_internals.compiled_module(script), "forward") is None:
        raise StageError(
            f"TorchScript cannot choose among the overloads of {type(module).__name__}.forward. "
            "Call it from a module of your own, or use `mode: trace`."
        )
    return script


def _from_script(model: Model, module: Any) -> Graph:
    capture = Capture(model)
    graph = capture.finish(lambda: Interpreter(capture).run(module, capture.inputs))
    capture.check_dynamic_sizes(model, graph)
    return graph


def _from_trace(model: Model, context: Context) -> Graph:
    traced, names, sites = trace(model)
    capture = Capture(model)
    borders: list[tuple[str, int]] = []
    frozen: dict[str | None, dict[str, None]] = {"data": {}, "sizes": {}, None: {}}

    def program() -> Any:
        results = Interpreter(capture, root="model").run(traced, capture.inputs)
        for site, probe in zip(sites, results[len(names) :], strict=True):
            dependence = capture.dependence(probe)
            frozen[dependence][site] = None
            borders.extend(capture.borders(probe) if dependence == "sizes" else ())
        return results[: len(names)]

    graph = capture.finish(program, names)
    # A detector's code loops over lists of images and of boxes, which scripting cannot take.
    is_detector = any(node.op.endswith("::nms") for node in graph.walk())
    advice = (
        "If validate finds a difference, trace it on a photo with objects, from model.example."
        if is_detector
        else "Set `mode: script` on the torchscript stage, or use torch.where."
    )
    for site in frozen["data"]:
        context.warn(
            f"tracing froze a branch or number that depends on the data, in {site}. Builds "
            f"follow what the traced input did, whatever they are given. {advice}"
        )
    if not frozen["data"]:
        capture.check_dynamic_sizes(model, graph, borders, list(frozen["sizes"]))
    return graph
