"""From a model source and its options to a model that is known to run."""

import copy
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from modelpress.errors import InputError, describe
from modelpress.host.declarations import ModelSource
from modelpress.host.registry import implementation, registry
from modelpress.ir.types import Array, TensorType
from modelpress.ops.dims import may_equal
from modelpress.options import Options
from modelpress.serving.specs import Preprocess
from modelpress.sources.abstract_model import AbstractModel
from modelpress.sources.example import read_example
from modelpress.sources.model import Model
from modelpress.sources.model_options import ModelOptions
from modelpress.sources.task_choice import TaskEntry, chosen_task
from modelpress.sources.task_handler import task_of

M = TypeVar("M", bound=AbstractModel)


FirstBatch = Callable[[AbstractModel], Sequence[Array] | None]
"""Gives real inputs for a model that refuses made-up ones, if there are any."""

_INTEGER_TRIALS = 4
"""Made-up integers, such as lengths, may suit a model by luck."""


def open_model(source: str, options: Options, data: FirstBatch | None = None) -> AbstractModel:
    """Load the model, let the recipe's keys override what the source filled in, and try it."""
    import torch

    if not isinstance(options, ModelOptions):
        raise InputError(f"the options of the model source '{source}' must extend ModelOptions.")

    # Plugins define their torch operators here, which a saved model may call.
    registry().call("op_traits")
    # Seeded, so that a factory without weights gives every process the same model.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = implementation(registry().find(ModelSource, source).load)(options)
    _check_class(model, f"what the model source '{source}' returns")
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
    if options.example is not None and _is_inherited(options, "example"):
        example, inputs, sizes = read_example(options.example, given.get("inputs", model.inputs))
        given |= {"example": example, "inputs": inputs, "dims": _captured(model, sizes)}
    if options.outputs is not None and _is_inherited(options, "outputs"):
        if not isinstance(model, Model):
            raise InputError(f"model.outputs needs a PyTorch module, not {model.kind}. Remove it.")
        given["outputs"] = options.outputs
    given["task"] = chosen_task(model.task, options.task)
    return complete(replaced(model, **given), options.dims, data)


def _captured(model: AbstractModel, sizes: Mapping[str, int]) -> dict[str, int]:
    """Captured at 1, a dimension would be taken for a constant."""
    return {**model.dims, **{name: max(size, 2) for name, size in sizes.items()}}


def _is_inherited(options: ModelOptions, key: str) -> bool:
    """A plugin's model source may have an option of its own by the same name."""
    return operator.eq(*(cls.model_fields[key].annotation for cls in (type(options), ModelOptions)))


def complete(model: M, dims: Mapping[str, int], data: FirstBatch | None = None) -> M:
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
    if unsized := [spec.name for spec in inputs if None in spec.shape]:
        raise InputError(
            f"the input '{unsized[0]}' has a dimension with no size or name. Give it one in "
            "model.inputs."
        )
    symbols = dict.fromkeys(dim for spec in inputs for dim in spec.shape if isinstance(dim, str))
    parts = {name: _complete_part(name, part, dims) for name, part in model.parts.items()}
    known = {*symbols, *(name for part in parts.values() for name in part.dims)}
    if unused := [name for name in dims if name not in known]:
        raise InputError(f"model.dims sizes '{unused[0]}', which no shape in model.inputs has.")
    # Sizes 0 and 1 are special to torch, and a convolution stack needs some room.
    leading = {spec.shape[0] for spec in inputs if spec.shape}
    sizes = {name: 2 if name in leading else 32 for name in symbols} | {**model.dims, **dims}
    model = replaced(model, inputs=inputs, dims={n: sizes[n] for n in symbols}, parts=parts)
    model, outputs = _tried(model, dims, data)
    _check_state(model, outputs)
    if model.task is None:
        return model
    task = task_of(model)
    stated = task.options
    notes = [*model.notes, *task.check_outputs(outputs)]
    if task.options is not stated:
        model = replaced(model, task=TaskEntry(uses=task.task.name, options=task.options))
    return replaced(model, preprocess=task.preprocess, notes=notes)


def _complete_part(name: str, part: AbstractModel, dims: Mapping[str, int]) -> AbstractModel:
    _check_class(part, f"the part '{name}'")
    own = {dim: size for dim, size in dims.items() if any(dim in s.shape for s in part.inputs)}
    try:
        return complete(part, own)
    except InputError as error:
        raise InputError(f"in the part '{name}', {error}") from error


def replaced(model: M, **attributes: Any) -> M:
    changed = copy.copy(model)
    vars(changed).update(attributes)  # It may be a frozen dataclass.
    return changed


def _check_class(model: Any, what: str) -> None:
    if not isinstance(model, AbstractModel):
        raise InputError(
            f"{what} is a {type(model).__name__}. Wrap a PyTorch module in Model, and anything "
            "else in a subclass of AbstractModel."
        )


def _tried(model: M, dims: Mapping[str, int], data: FirstBatch | None) -> tuple[M, list[Array]]:
    """The model and its outputs. If it refuses made-up inputs, samples become its example."""
    if data is None or model.example is not None:
        return model, _trial_outputs(model)
    guesses_integers = model.tokenize is None and any(
        "int" in spec.dtype and spec.name not in (model.integer_limits or {})
        for spec in model.inputs
    )
    try:
        for seed in range(1, _INTEGER_TRIALS if guesses_integers else 1):
            _trial_outputs(model, seed)
        return model, _trial_outputs(model)
    except InputError:
        # Data sources run the model to check labels, which must wait until it can run.
        example = data(replaced(model, run=lambda inputs: []))
        if example is None:
            raise
    sizes = {
        dim: size
        for spec, array in zip(model.inputs, example, strict=True)
        for dim, size in zip(spec.shape, array.shape, strict=True)
        if isinstance(dim, str) and dim not in dims
    }
    model = replaced(model, example=list(example), dims=_captured(model, sizes))
    return model, _trial_outputs(model)


def _trial_outputs(model: AbstractModel, seed: int = 0) -> list[Array]:
    example = model.random_inputs(seed)
    try:
        outputs = model.run(example)
    except InputError:
        raise
    except Exception as error:  # The user's forward() may raise anything.
        shapes = ", ".join(f"{array.dtype}{list(array.shape)}" for array in example)
        raise InputError(
            f"the model does not run on inputs of the shape {shapes}: {describe(error)}\n"
            "Set model.inputs to the shapes and dtypes that its forward() takes, or give "
            "`data` or model.example if it needs certain values."
        ) from error
    if not isinstance(outputs, list) or not all(isinstance(x, np.ndarray) for x in outputs):
        raise InputError(f"{type(model).__name__}.run() must return a list of NumPy arrays.")
    if not outputs:
        raise InputError("the model returns no tensor.")
    return outputs


def _check_state(model: AbstractModel, outputs: list[Array]) -> None:
    specs = {spec.name: spec for spec in model.inputs}
    for name, position in model.state.items():
        if name not in specs or position not in range(len(outputs)):
            raise InputError(
                f"the model's state feeds '{name}' from output {position!r}. Give one of the "
                f"inputs {', '.join(specs)}, and an output's position, below {len(outputs)}."
            )
        wanted, output = TensorType(specs[name].dtype, specs[name].shape), outputs[position]
        if wanted.dtype != output.dtype.name or not may_equal(wanted.shape, output.shape):
            raise InputError(
                f"the model's state feeds '{name}', {wanted}, from output {position}, which is "
                f"{TensorType.of(output)}. Name another output, or make a size that grows dynamic."
            )
