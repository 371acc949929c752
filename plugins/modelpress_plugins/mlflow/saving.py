"""A build as an MLflow model that holds its serving code."""

import re
import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types import TensorSpec as MlflowTensor
from mlflow.types.schema import AnyType

from modelpress.api import BuildInfo, TensorSpec, write_package

LOADER = "modelpress.tracking.pyfunc"

_MLFLOW = re.compile(r"mlflow(-skinny|-tracing)?(?![\w-])")
_PARAMETER_TYPES = {"string": "string", "integer": "long", "number": "double", "boolean": "boolean"}
"""MLflow's, by JSON Schema's."""


def save_model(build_folder: Path, destination: Path) -> None:
    info = BuildInfo.read(build_folder)
    with tempfile.TemporaryDirectory() as scratch:
        package = write_package(build_folder, draft := Path(scratch, "code"), [LOADER])
        # Models that are loaded in one process share `sys.modules`.
        code = draft.rename(draft.with_name(f"modelpress_{package.digest[:12]}"))
        mlflow.pyfunc.save_model(
            str(destination),
            loader_module=f"{code.name}._code.{LOADER}",
            data_path=str(build_folder),
            code_paths=[str(code)],
            signature=_signature(info, package.options),
            # MLflow adds itself, in the version that saves the model.
            pip_requirements=[x for x in package.requirements if not _MLFLOW.match(x)],
            metadata={"target": info.target, "precision": info.precision},
        )


def _signature(info: BuildInfo, options: dict[str, Any] | None) -> ModelSignature:
    """MLflow enforces a schema of inputs, and none admits both raw inputs and tensors."""
    if options is None:
        return ModelSignature(_schema(info.inputs), _schema(info.outputs))
    built = info.task or {}
    specs = (_parameter(name, x, built.get(name)) for name, x in options["properties"].items())
    parameters = [spec for spec in specs if spec is not None]
    outputs = Schema([ColSpec(AnyType())])
    if not parameters:
        return ModelSignature(None, outputs)
    return ModelSignature(None, outputs, ParamSchema(parameters))


def _parameter(name: str, schema: dict[str, Any], default: Any) -> ParamSpec | None:
    """None for an option whose type MLflow's parameters cannot have, or that no client may set."""
    forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
    is_list = forms[0].get("type") == "array" and default is not None
    kind = (forms[0].get("items", {}) if is_list else forms[0]).get("type")
    if schema.get("readOnly") or len(forms) > 1 or kind not in _PARAMETER_TYPES:
        return None
    return ParamSpec(name, _PARAMETER_TYPES[kind], default, (-1,) if is_list else None)


def _schema(specs: list[TensorSpec]) -> Schema:
    tensors: list[ColSpec | MlflowTensor] = []
    for index, spec in enumerate(specs):
        shape = [size if isinstance(size, int) else -1 for size in spec.shape]
        tensors.append(MlflowTensor(np.dtype(spec.dtype), shape, spec.name or f"tensor_{index}"))
    return Schema(tensors)
