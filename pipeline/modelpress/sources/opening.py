"""From a model source and its options to a `Model` that is known to run."""

import dataclasses
from typing import Any

from modelpress.errors import InputError, describe
from modelpress.host.declarations import ModelSource
from modelpress.host.registry import implementation, registry
from modelpress.options import Options
from modelpress.serving.specs import Preprocess
from modelpress.sources.model import Model
from modelpress.sources.model_options import ModelOptions


def open_model(source: str, options: Options) -> Model:
    """Load the model, let the recipe's keys override what the source filled in, and try it."""
    import torch

    if not isinstance(options, ModelOptions):
        raise InputError(f"the options of the model source '{source}' must extend ModelOptions.")

    # Plugins define their torch operators here, which a saved model may call.
    registry().call("op_traits", list)
    # Seeded, so that a factory without weights gives every process the same model.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model: Model = implementation(registry().find(ModelSource, source).load)(options)
    given: dict[str, Any] = {
        key: getattr(options, key)
        for key in ("inputs", "preprocess", "labels")
        if getattr(options, key) is not None
    }
    if isinstance(model.preprocess, Preprocess) and isinstance(options.preprocess, Preprocess):
        changes = options.preprocess.model_dump(exclude_unset=True)
        given["preprocess"] = model.preprocess.model_copy(update=changes)
    if options.inputs is not None and len(options.inputs) == len(model.inputs):
        given["inputs"] = [
            known.model_copy(update=spec.model_dump(exclude_unset=True))
            for known, spec in zip(model.inputs, options.inputs, strict=True)
        ]
    return complete(dataclasses.replace(model, **given), options.dims)


def complete(model: Model, dims: dict[str, int]) -> Model:
    """Name the inputs, size the dynamic dimensions, and check that the model takes such inputs."""
    if not model.inputs:
        raise InputError(
            "the model's inputs are unknown. Give their shapes in model.inputs, such as "
            "[[1, 3, 224, 224]]."
        )
    single = len(model.inputs) == 1
    inputs = [
        spec.model_copy(update={"name": spec.name or ("input" if single else f"input_{index}")})
        for index, spec in enumerate(model.inputs)
    ]
    if len({spec.name for spec in inputs}) < len(inputs):
        raise InputError("two of model.inputs have the same name. Rename one.")
    symbols = dict.fromkeys(dim for spec in inputs for dim in spec.shape if isinstance(dim, str))
    if unused := [name for name in dims if name not in symbols]:
        raise InputError(f"model.dims sizes '{unused[0]}', which no shape in model.inputs has.")
    # Sizes 0 and 1 are special to torch, and a convolution stack needs some room.
    leading = {spec.shape[0] for spec in inputs if spec.shape}
    sizes = {name: 2 if name in leading else 32 for name in symbols} | dict(model.dims) | dims
    model = dataclasses.replace(model, inputs=inputs, dims={name: sizes[name] for name in symbols})
    _try(model)
    return model


def _try(model: Model) -> None:
    example = model.random_inputs()
    try:
        outputs = model.run(example)
    except InputError:
        raise
    except Exception as error:  # The user's forward() may raise anything.
        shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in example)
        cause = describe(error).splitlines()[-1]
        raise InputError(
            f"the model does not run on inputs of the shape {shapes}: {cause}\n"
            "Set model.inputs to the shapes and dtypes that its forward() takes."
        ) from error
    if not outputs:
        raise InputError("the model returns no tensor.")
