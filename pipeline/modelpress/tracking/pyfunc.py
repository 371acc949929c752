"""What `mlflow.pyfunc.load_model` imports. Registered models name this module: do not move it."""

from collections.abc import Mapping
from typing import Any

from modelpress.builds.loading import load
from modelpress.ir.types import Array


class BuildModel:
    def __init__(self, folder: str) -> None:
        self._build = load(folder)

    def predict(self, model_input: Any, params: Any = None) -> Array | dict[str, Array]:
        """One array in or out stands alone; several go in a dictionary, by name."""
        info = self._build.info
        if isinstance(model_input, Mapping):
            outputs = self._build(*(model_input[spec.name] for spec in info.inputs))
        else:
            outputs = self._build(model_input)
        if len(outputs) == 1:
            return outputs[0]
        return {spec.name: array for spec, array in zip(info.outputs, outputs, strict=True)}


def _load_pyfunc(path: str) -> BuildModel:
    return BuildModel(path)
