"""What `mlflow.pyfunc.load_model` imports.

A registered model holds a copy. Those of earlier releases name this module: do not move it.
"""

from collections.abc import Mapping
from typing import Any

from mlflow.exceptions import MlflowException

from modelpress.builds.loading import load
from modelpress.errors import InputError
from modelpress.serving import tokenizer
from modelpress.tracking.model_inputs import as_raw, as_tensors


class RefusedInput(InputError, MlflowException):
    """MLflow's server tells the client the cause of its own kind of exception, and no other's."""


class BuildModel:
    def __init__(self, folder: str) -> None:
        self._build = load(folder)
        has_tokenizer = (self._build.folder / tokenizer.FILE).is_file()
        self._takes_images = not has_tokenizer and len(self._build.info.inputs[0].shape) == 4

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Raw inputs give the task's results. Tensors give an array, or several by name."""
        try:
            return self._predict(model_input, params or {})
        except InputError as error:
            raise RefusedInput.invalid_parameter_value(str(error)) from error

    def _predict(self, model_input: Any, params: Mapping[str, Any]) -> Any:
        info = self._build.info
        if (arrays := as_tensors(model_input, info.inputs)) is None:
            # MLflow fills in each parameter that the caller left out.
            built = info.task or {}
            options = {key: value for key, value in params.items() if value != built.get(key)}
            return self._build.predict(as_raw(model_input, self._takes_images), **options)
        outputs = self._build(*arrays)
        if len(outputs) == 1:
            return outputs[0]
        return {spec.name: array for spec, array in zip(info.outputs, outputs, strict=True)}


def _load_pyfunc(path: str) -> BuildModel:
    return BuildModel(path)
