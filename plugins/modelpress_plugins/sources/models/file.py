"""A whole model in one file: ONNX, TorchScript or an exported program."""

import warnings
from pathlib import Path

import torch

from modelpress.api import AbstractModel, InputError, Model, describe
from modelpress_plugins.sources.models import FileOptions
from modelpress_plugins.sources.models.archives import kind_of
from modelpress_plugins.sources.models.exported import load_exported
from modelpress_plugins.sources.models.tokenizer_file import read_tokenizer
from modelpress_plugins.sources.models.training_mode import check_script


def load(options: FileOptions) -> AbstractModel:
    model = _open(options)
    if options.tokenizer is None:
        if options.max_length is not None:
            raise InputError("model.max_length limits a tokenizer. Give model.tokenizer too.")
        return model
    inputs = options.inputs or model.inputs
    if len(inputs) == len(model.inputs):
        changes = (spec.model_dump(exclude_unset=True) for spec in inputs)
        inputs = [
            own.model_copy(update=new) for own, new in zip(model.inputs, changes, strict=True)
        ]
    if inputs:
        model.tokenize = read_tokenizer(options.tokenizer, inputs, options.max_length)
    return model


def _open(options: FileOptions) -> AbstractModel:
    kind = kind_of(options.path)
    if kind == "onnx":
        # Only those who have such a file wait for ONNX's libraries to load.
        from modelpress_plugins.sources.models.onnx_file import OnnxFile, check_inputs

        model = OnnxFile(options.path)
        check_inputs(model, options.inputs or model.inputs)
        return model
    if kind == "exported":
        return load_exported(options)
    if kind == "torchscript":
        return _load_script(options.path)
    raise InputError(
        f"{options.path} holds a state_dict, a checkpoint or a pickled module, and not the "
        "model's graph. Give the code that makes the model, as in model: {uses: python, factory: "
        "model.py:build, weights: ...} with a state_dict as the weights, or save the model as "
        "TorchScript (torch.jit.save) or .pt2 (torch.export.save)."
    )


def _load_script(path: Path) -> Model:
    import torchvision  # noqa: F401 - registers the ops that scripted detectors call

    try:
        # torch warns that TorchScript is deprecated, which is no news to who has such a file.
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.load(path, map_location="cpu")
    except Exception as error:  # A damaged archive raises whatever its bytes lead to.
        cause = " ".join(describe(error).split())[:300]
        raise InputError(
            f"cannot load the TorchScript file {path}: {cause}\n"
            "It is damaged, or needs custom ops or a newer PyTorch. Save it again."
        ) from error
    if not hasattr(module, "forward"):
        raise InputError(f"{path} has no forward(). Save a module that has one.")
    check_script(module, str(path))
    return Model(module.eval())
