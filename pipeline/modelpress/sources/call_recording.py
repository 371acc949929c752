"""What a model does, seen by recording the torch calls of one run."""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from modelpress.files.hashes import file_digest
from modelpress.ir.types import Array
from modelpress.sources.digests import digest, named_tensors, tensor_digest
from modelpress.sources.outputs import flatten_outputs
from modelpress.sources.samples import arrays_digest
from modelpress.torch_internals import DispatchMode, tree_leaves

log = logging.getLogger(__name__)

_READS_TYPE = re.compile(r"\.(dim|ndim|dtype|device|is_floating_point|is_nested|requires_grad)\b")
_READS_SIZE = re.compile(r"\.(shape|size|numel|__len__)\b")
_ASKS_IF_CAPTURED = re.compile(rb"is_(scripting|tracing|exporting|compiling|in_onnx_export)")


def behaviour_of(
    module: torch.nn.Module, inputs: Sequence[Array], dynamic: bool
) -> tuple[str, bool]:
    """`Model.behaviour`. `dynamic` says whether other inputs may have other sizes."""
    files = _source_files(module)
    calls = _Calls(module)
    kernels = _Kernels(calls)
    tensors = list(map(torch.tensor, inputs))
    try:
        with torch.no_grad(), calls, kernels:
            result = module(*tensors)
    except Exception:  # The model is known to run, but torch.cond and its like refuse a watcher.
        log.debug("cannot record the model's calls", exc_info=True)
        with torch.no_grad():
            result = module(*map(torch.tensor, inputs))
        record, may_branch = [tensor_digest(x) for _, x in flatten_outputs(result)], True
    else:
        outputs = [
            (name, calls.name_of(x), tensor_digest(x)) for name, x in flatten_outputs(result)
        ]
        record = [digest(calls.record, outputs)]
        may_branch = (
            calls.reads_data
            or kernels.hidden
            or (calls.reads_size and (dynamic or kernels.sizes_follow_data))
            or any(_ASKS_IF_CAPTURED.search(file.read_bytes()) for file in files)
        )
    settings = _settings(module) if may_branch else []
    return digest(sorted(map(file_digest, files)), record, settings), may_branch


def _settings(module: torch.nn.Module) -> list[Any]:
    """The layers' plain attributes, in which libraries keep what a branch may depend on."""
    return [
        (type(layer).__qualname__, name, repr(value))
        for layer in module.modules()
        for name, value in vars(layer).items()
        if _is_setting(value)
    ]


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return isinstance(value, str | int | float | None)


def _source_files(module: torch.nn.Module) -> list[Path]:
    """Where the layers' classes are written, but for torch's own, which its version covers."""
    names = {cls.__module__ for layer in module.modules() for cls in type(layer).__mro__}
    modules = [sys.modules.get(name) for name in names if not name.startswith("torch.")]
    files = [getattr(found, "__file__", None) for found in modules]
    return [Path(file) for file in files if file and Path(file).is_file()]


class _Calls(TorchFunctionMode):
    """Records each torch call with its arguments, and what Python learns about tensors."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.record: list[Any] = []
        self.reads_data = self.reads_size = self.within_call = False
        self._names = WeakIdKeyDictionary()
        for name, tensor in named_tensors(module):
            self._names[tensor] = name

    def name_of(self, tensor: torch.Tensor) -> str:
        """A weight's name, the call that made the tensor, or else the hash of its content."""
        return self._names.get(tensor) or tensor_digest(tensor)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = resolve_name(func) or getattr(func, "__qualname__", "")
        self.within_call = True
        try:
            self.record.append([name, self._plain(args), self._plain(kwargs)])
            result = func(*args, **(kwargs or {}))
        finally:
            self.within_call = False
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        for position, tensor in enumerate(made):
            self._names[tensor] = f"%{len(self.record)}.{position}"
        # The number of pieces that `split` and its like return tells a size too.
        if _READS_SIZE.search(name) or (made and type(result) in (tuple, list)):
            self.reads_size = True
        elif not made and result is not None and not _READS_TYPE.search(name):
            self.reads_data = True
        return result

    def _plain(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": self.name_of(value)}
        if isinstance(value, np.ndarray):
            return {"array": arrays_digest([value])}
        if isinstance(value, slice):
            return {"slice": self._plain([value.start, value.stop, value.step])}
        if isinstance(value, dict):
            return {str(key): self._plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return repr(value)


class _Kernels(DispatchMode):
    """Notices work that `_Calls` cannot see into: TorchScript, extensions and custom ops."""

    def __init__(self, calls: _Calls) -> None:
        super().__init__()
        self._calls = calls
        self.hidden = self.sizes_follow_data = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.hidden |= not self._calls.within_call or func.namespace not in ("aten", "prim")
        self.sizes_follow_data |= torch.Tag.dynamic_output_shape in func.tags
        return func(*args, **(kwargs or {}))
