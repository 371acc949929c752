"""A whole model in one file: TorchScript or an exported program."""

import warnings
from pathlib import Path

import torch

from modelpress.api import InputError, Model, describe
from modelpress_plugins.sources.models import FileOptions
from modelpress_plugins.sources.models.archives import kind_of
from modelpress_plugins.sources.models.exported import load_exported
from modelpress_plugins.sources.models.training_mode import check_script


def load(options: FileOptions) -> Model:
    kind = kind_of(options.path)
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
