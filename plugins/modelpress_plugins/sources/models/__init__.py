"""Where models come from: timm, transformers, a Python function or a saved file."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    JsonValue,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from modelpress.api import Code, ModelOptions, ModelSource, RecipePath, hookimpl


def _name_or_folder(value: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("expected a model's name, or the folder that it was saved to")
    written_as_path = isinstance(value, Path) or value.startswith((".", "/", "~"))
    with suppress(ValidationError, OSError):
        folder = TypeAdapter(RecipePath).validate_python(value, context=info.context)
        if (folder / "config.json").is_file():
            return folder
    if written_as_path:
        raise ValueError(f"{value} is not a saved model: a folder with config.json and weights")
    return str(value)


ModelName = Annotated[Path | str, PlainValidator(_name_or_folder, json_schema_input_type=str)]
PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class ConstructedOptions(ModelOptions):
    args: dict[str, JsonValue] = {}  # noqa: RUF012 - pydantic copies defaults
    """Keyword arguments for the function that makes the model."""
    weights: RecipePath | None = None
    """A safetensors file or a PyTorch checkpoint to load into the model."""
    weights_key: str | None = None
    """Which weights to take from a checkpoint that has several sets, such as `model_ema`."""


class TimmOptions(ConstructedOptions):
    name: ModelName
    """A timm name such as `resnet50.a1_in1k`, a Hugging Face repository, or a saved folder."""
    pretrained: bool = True
    """Whether to load the published weights, when `weights` is not given."""
    num_classes: NonNegativeInt | None = None
    """The size of the classifier that `weights` was trained with; 0 removes the classifier."""


class TransformersOptions(ModelOptions):
    name: ModelName
    """A Hugging Face repository, or a folder written by `save_pretrained`."""
    revision: str = "main"
    """The repository's branch, tag or commit."""
    architecture: str | None = None
    """The transformers class to load, such as `AutoModel`. Default: the one it was saved from."""
    pooling: PoolingMode | None = None
    """How an encoder's tokens become its embedding. Default: as the repository says."""
    normalize: bool | None = None
    """Whether the embedding is scaled to length 1. Default: as the repository says."""


class PythonOptions(ConstructedOptions):
    factory: Code
    """`file.py:function` or `module:function`, which returns a `torch.nn.Module`."""


class FileOptions(ModelOptions):
    path: RecipePath
    """An ONNX file, or one written by `torch.jit.save` or `torch.export.save`."""
    tokenizer: RecipePath | None = None
    """For a text model: a `tokenizer.json`, or a folder with it and `tokenizer_config.json`."""
    max_length: PositiveInt | None = None
    """The most tokens of a text. Default: the inputs' fixed length, the tokenizer's, or 512."""


@hookimpl
def modelpress_model_sources() -> list[ModelSource]:
    return [
        ModelSource(
            name="timm",
            summary="An image model from timm, with its preprocessing and labels.",
            load="modelpress_plugins.sources.models.timm:load",
            options=TimmOptions,
            packages=("torch", "timm"),
        ),
        ModelSource(
            name="transformers",
            summary="An image or text model from transformers, with its processor or tokenizer.",
            load="modelpress_plugins.sources.models.transformers:load",
            options=TransformersOptions,
            packages=("torch", "transformers"),
        ),
        ModelSource(
            name="python",
            summary="The module that a function of yours returns.",
            load="modelpress_plugins.sources.models.python:load",
            options=PythonOptions,
            packages=("torch",),
        ),
        ModelSource(
            name="file",
            summary="An ONNX, TorchScript or .pt2 file.",
            load="modelpress_plugins.sources.models.file:load",
            options=FileOptions,
            opens_files=True,
            packages=("torch", "onnxruntime"),
        ),
    ]
