"""Whether the weights that a checkpoint lacks matter: many only serve in training."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from modelpress.api import Array, InputError, Model, ModelOptions, flatten_outputs

_USUAL_SIZE = 32


def reach_an_output(names: Sequence[str], model: Model, options: ModelOptions) -> bool:
    """Whether an output changes when these weights are spoiled, or may, as the model does not run.

    Weights that change none of the module's outputs stay NaN. Should another input take a branch
    that reads them, the result then cannot pass for a right one.
    """
    state = model.module.state_dict(keep_vars=True)
    if any(name not in state for name in names):
        return True
    weights = [state[name].detach() for name in names]
    originals = [weight.clone() for weight in weights]
    try:
        before = _outputs(model, options)
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(torch.nan if weight.is_floating_point() else original == 0)
        after = _outputs(model, options)
    except (InputError, RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        return True
    changed = {name for name in before if not np.array_equal(before[name], after.get(name, ()))}
    if changed:
        for weight, original in zip(weights, originals, strict=True):
            weight.copy_(original)
    kept = options.outputs or model.outputs
    return bool(changed) and not (kept and set(kept) <= before.keys() - changed)


def _outputs(model: Model, options: ModelOptions) -> dict[str, Array]:
    named = {
        dim: _USUAL_SIZE for spec in model.inputs for dim in spec.shape if isinstance(dim, str)
    }
    sized = copy.copy(model)
    sized.dims = {**named, **model.dims, **options.dims}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        result = model.module(*map(torch.tensor, sized.random_inputs()))
    return {name: tensor.numpy().copy() for name, tensor in flatten_outputs(result)}
