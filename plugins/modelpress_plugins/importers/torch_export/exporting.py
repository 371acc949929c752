"""Running `torch.export` on a Python module."""

import contextlib
import io
import itertools
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from modelpress.api import (
    Capture,
    InputError,
    Model,
    StageError,
    describe,
    flatten_outputs,
    torch_internals,
)

_TORCH = str(Path(torch.__file__).parent) + "/"


class _Flat(nn.Module):
    """Export knows only registered containers, so it is given the outputs flat."""

    def __init__(self, model: nn.Module, report: Callable[[list[str]], None]) -> None:
        super().__init__()
        self.model, self.report = model, report

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        numbers = int | float | torch.SymInt | torch.SymFloat | torch.SymBool
        outputs = flatten_outputs(self.model(*inputs), lambda item: isinstance(item, numbers))
        self.report([name for name, _ in outputs])
        return tuple(tensor for _, tensor in outputs)


def export(model: Model) -> tuple[ExportedProgram, list[str], str]:
    """The program, its outputs' names, and the attribute under which it holds the model."""
    if isinstance(model.module, torch.jit.ScriptModule):
        raise InputError("torch.export cannot read a TorchScript model. Use the torchscript stage.")
    names: list[str] = []
    # Export takes a size of 1 to be fixed.
    sizes = {name: max(size, 2) for name, size in model.dims.items()}
    example = tuple(map(torch.tensor, model.random_inputs(dims=sizes)))
    dynamic = tuple(
        {axis: Dim.DYNAMIC for axis, dim in enumerate(spec.shape) if isinstance(dim, str)}
        for spec in model.inputs
    )
    loops = torch_internals.recurrent_layers_as_loops if model.dims else contextlib.nullcontext
    # A failing export logs and prints the whole graph so far.
    logs, prints = torch_internals.quiet(), contextlib.redirect_stderr(io.StringIO())
    try:
        with torch.no_grad(), logs, prints, loops(), Capture.capturable(model.module):
            program = torch.export.export(
                _Flat(model.module, names.extend),
                example,
                dynamic_shapes=(dynamic,) if model.dims else None,
            )
    except InputError:
        raise
    except Exception as error:  # Export raises many kinds, and so may the user's code.
        raise StageError(
            f"torch.export cannot capture the model: {_summary(error)}\n"
            "Write a branch on the data with torch.cond, give a dimension that the model fixes "
            "its size in model.inputs, or use the torchscript stage with `mode: script`."
        ) from error
    return program, names, "model"


def _summary(error: BaseException) -> str:
    """The first lines of torch's long message, and the last line of the model's code."""
    lines = describe(error).splitlines()
    code = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)[1:]
        if not frame.filename.startswith((_TORCH, __file__))
    ]
    place = f"\n  in {code[-1].filename}:{code[-1].lineno}: `{code[-1].line}`" if code else ""
    return "\n".join(itertools.takewhile(str.strip, lines[:3])) + place
