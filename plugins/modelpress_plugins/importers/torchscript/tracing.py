"""Tracing a Python module, with a probe on each tensor that Python turns into a plain value."""

import linecache
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from modelpress.api import (
    Capture,
    InputError,
    Model,
    StageError,
    describe,
    flatten_outputs,
    torch_internals,
)
from modelpress_plugins.importers.torchscript.autograd_functions import functions_inlined

_READS_CONTENT = {
    *(torch.Tensor.__bool__, torch.Tensor.__int__, torch.Tensor.__float__, torch.Tensor.__index__),
    *(torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__),
    *(torch.Tensor.equal, torch.Tensor.allclose, torch.Tensor.is_nonzero),
    *(torch.equal, torch.allclose, torch.is_nonzero, torch.Tensor.__contains__),
}
_READS_LENGTH = {torch.Tensor.__len__, torch.Tensor.__iter__}
_CONSTRUCTORS = {torch.tensor, torch.as_tensor}
_CHECKS = {"_assert", "get_expected_hidden_size", "get_expected_cell_size", "check_hidden_size"}
"""Functions of torch that read a value only to raise if it is wrong."""
_UNLESS_TRACED = re.compile(r"^(el)?if (?!.*\bor\b).* and not [\w.]*is_tracing\(\):")
"""A branch that no trace takes, whatever the value is. Its author made the other side general."""
_TORCH = str(Path(torch.__file__).parent) + "/"


def trace(model: Model) -> tuple[Any, list[str], list[str]]:
    """The trace of a `_Probed` model, its outputs' names, and the line of code of each probe."""
    wrapper = _Probed(model.module)
    example = tuple(map(torch.tensor, model.random_inputs()))
    try:
        with (
            torch.no_grad(),
            torch_internals.checks_on_tensors(),
            torch_internals.exported_methods_ignored(),
            Capture.capturable(model.module),
        ):
            traced = torch.jit.trace(wrapper, example, check_trace=False, strict=False)
    except InputError:
        raise
    except Exception as error:  # The user's forward() may raise anything.
        raise StageError(
            f"the model cannot be traced: {describe(error)}\n"
            "Use `mode: script` or the torch-export stage."
        ) from error
    return traced, wrapper.names, wrapper.sites


class _Probed(nn.Module):
    """Holds the model as `model`, and returns its outputs, flat, and then the probes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.names: list[str] = []
        self.sites: list[str] = []

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with functions_inlined():
            with _Watch(self.model) as watch:
                result = self.model(*inputs)
            outputs = flatten_outputs(result)
            self.names[:] = [name for name, _ in outputs]
            self.sites[:] = [site for site, _ in watch.probes]
            # A trace can return only what an op made.
            return tuple(tensor.clone() for _, tensor in outputs + watch.probes)


class _Watch(TorchFunctionMode):
    """Sees each torch call of the model's code, and mends those that the tracer would lose.

    Being active, it also keeps torch's transformer layers off their fused inference kernels.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.paths = {id(module): path for path, module in model.named_modules()}
        self.probes: list[tuple[str, torch.Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func in _CONSTRUCTORS and args:
            return _rebuild(func(*args, **kwargs), args[0], copy=func is torch.tensor)
        if func is torch.Tensor.new_tensor and args[1:]:
            return _rebuild(func(*args, **kwargs), args[1], copy=True)
        if func in _READS_CONTENT:
            self._probe(*(item for item in args if isinstance(item, torch.Tensor)))
        elif func in _READS_LENGTH and args[0].dim():
            self._probe(args[0].size(0))
        return func(*args, **kwargs)

    def _probe(self, *tensors: Any) -> None:
        if site := self._site(sys._getframe(2)):
            self.probes += [(site, item.clone()) for item in tensors if torch.is_tensor(item)]

    def _site(self, frame: FrameType | None) -> str | None:
        """The line of the model's code that is running, unless it only asserts."""
        while frame and frame.f_code.co_filename.startswith(_TORCH):
            if frame.f_code.co_name in _CHECKS:
                return None
            frame = frame.f_back
        if frame is None:
            return None
        file, line = frame.f_code.co_filename, frame.f_lineno
        code = linecache.getline(file, line).strip()
        if code.startswith("assert ") or _UNLESS_TRACED.search(code):
            return None
        while frame and id(frame.f_locals.get("self")) not in self.paths:
            frame = frame.f_back
        module = frame.f_locals["self"] if frame else None
        path = self.paths.get(id(module))
        owner = f"layer '{path}'" if path else "the model's own forward"
        return f"{owner} ({type(module).__name__}, {file}:{line}: `{code}`)"


def _rebuild(made: torch.Tensor, data: Any, copy: bool) -> torch.Tensor:
    """The tracer records `torch.tensor` as one constant: frozen, and shared by all calls."""
    if isinstance(data, torch.Tensor):
        return data.detach().to(made.dtype, copy=True) if copy else made
    if not any(map(torch.is_tensor, torch_internals.tree_leaves(data))):
        return made.clone()

    def stacked(item: Any) -> torch.Tensor:
        if isinstance(item, list | tuple):
            return torch.stack([stacked(part) for part in item])
        if isinstance(item, torch.Tensor):
            return item.reshape(()).to(made.dtype)
        return torch.tensor(item, dtype=made.dtype)

    return stacked(data)
