"""The module that a user's function returns."""

from collections.abc import Mapping

import torch

from modelpress.api import InputError, Model, describe, torch_internals
from modelpress_plugins.sources.models import PythonOptions
from modelpress_plugins.sources.models.checkpoints import load_weights
from modelpress_plugins.sources.models.training_mode import check_script


def load(options: PythonOptions) -> Model:
    factory = options.factory.load()
    try:
        module = factory(**options.args)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{options.factory} failed: {describe(error)}\n"
            "It is called with model.args as keyword arguments, and must return the model."
        ) from error
    if not isinstance(module, torch.nn.Module):
        found = "a state_dict" if isinstance(module, Mapping) else type(module).__name__
        raise InputError(
            f"{options.factory} returned {found}. Make it return a torch.nn.Module; "
            "weights can go in model.weights."
        )
    module = _unwrapped(module).cpu()
    if options.weights is not None:
        load_weights(module, options.weights, options.weights_key)
    if isinstance(module, torch.jit.ScriptModule):
        check_script(module, str(options.factory))
    try:
        module.eval()
    except NotImplementedError as error:
        raise InputError(
            f"{options.factory} returned an exported program's module. Save the program with "
            "torch.export.save and use it as model: {uses: file, path: ...}."
        ) from error
    return Model(module)


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The model inside `DataParallel` and `torch.compile`, which cannot be captured through."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    inner = torch_internals.uncompiled(module)
    return module if inner is module else _unwrapped(inner)
