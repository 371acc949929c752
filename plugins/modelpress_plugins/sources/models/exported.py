"""A `.pt2` file, which knows its own inputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.export.passes import move_to_device_pass

from modelpress.api import InputError, Model, TensorSpec, describe, torch_internals
from modelpress_plugins.sources.models import FileOptions
from modelpress_plugins.sources.models.shapes import sizes_of_dynamic_dims
from modelpress_plugins.sources.models.training_mode import check_program

_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def load_exported(options: FileOptions) -> Model:
    program = _read(options.path)
    check_program(program, str(options.path))
    names: dict[str, str] = {}
    dims: dict[str, int] = {}
    inputs = []
    for name, example in _placeholders(program, options.path):
        shape: list[int | str] = []
        for axis, size in enumerate(example.shape):
            if isinstance(size, int) or size.node.expr.is_number:
                shape.append(int(size))
                continue
            fresh = "batch" if axis == 0 and not inputs else f"{name}_dim{axis}"
            shape.append(dim := names.setdefault(str(size), fresh))
            dims[dim] = _exported_size(size, program)
        inputs.append(_spec(name, shape, example.dtype, options.path))
    usual = [[dims.get(str(dim), dim) for dim in spec.shape] for spec in inputs]
    dims |= sizes_of_dynamic_dims(options, usual)  # type: ignore[arg-type]
    return Model(_positional(program), inputs, dims, program=program)


def _read(path: Path) -> ExportedProgram:
    try:
        with path.open("rb") as file, _without_unpickling(), torch_internals.quiet():
            program = torch.export.load(file)
        weights = [*program.state_dict.values(), *program.constants.values()]
        if any(torch.is_tensor(weight) and not weight.is_cpu for weight in weights):
            program = move_to_device_pass(program, "cpu")
    except Exception as error:  # A damaged archive raises whatever its bytes lead to.
        cause = " ".join(describe(error).split())[:300]
        raise InputError(
            f"cannot load the exported program {path}: {cause}\nIt is damaged, holds pickled "
            f"objects, or is from a PyTorch other than {torch.__version__}. Export it again."
        ) from error
    return program


@contextmanager
def _without_unpickling() -> Iterator[None]:
    """torch.export.load has no `weights_only`; it retries without."""
    before = os.environ.get(_WEIGHTS_ONLY)
    os.environ[_WEIGHTS_ONLY] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_WEIGHTS_ONLY]
        else:
            os.environ[_WEIGHTS_ONLY] = before


def _placeholders(program: ExportedProgram, path: Path) -> Iterator[tuple[str, torch.Tensor]]:
    nodes = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            if not torch.is_tensor(example := node.meta.get("val")):
                raise InputError(
                    f"the input '{node.name}' of {path} is not a tensor. Export a wrapper whose "
                    "forward() takes only tensors."
                )
            yield node.name, example


def _exported_size(size: torch.SymInt, program: ExportedProgram) -> int:
    if size.node.hint is not None:
        return int(size.node.hint)
    bounds = program.range_constraints
    return int(size.node.expr.subs({symbol: max(r.lower, 2) for symbol, r in bounds.items()}))


def _spec(name: str, shape: list[int | str], dtype: torch.dtype, path: Path) -> TensorSpec:
    fields = {"name": name, "shape": shape, "dtype": str(dtype).removeprefix("torch.")}
    try:
        return TensorSpec.model_validate(fields)
    except ValidationError as error:
        raise InputError(
            f"the input '{name}' of {path} is {dtype}. Export the model in float32."
        ) from error


def _positional(program: ExportedProgram) -> torch.nn.Module:
    structure = program.call_spec.in_spec
    args, kwargs = torch_internals.tree_unflatten([0] * structure.num_leaves, structure)
    if not kwargs and all(argument == 0 for argument in args):
        return program.module()
    return _Unflatten(program.module(), structure)


class _Unflatten(torch.nn.Module):
    """Passes flat inputs to a program that was exported with keywords or nested arguments."""

    def __init__(self, program: torch.nn.Module, structure: Any) -> None:
        super().__init__()
        self.program, self.structure = program, structure
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> Any:
        args, kwargs = torch_internals.tree_unflatten(inputs, self.structure)
        return self.program(*args, **kwargs)
