"""Small seeded models, which need no download."""

import dataclasses
from typing import Any

from modelpress.errors import InputError
from modelpress.host.registry import implementation, suggest
from modelpress.sources.model import Model
from modelpress.testing.stages import model_of

_TEXT = {"shape": ["batch", "length"], "dtype": "int64"}
_MODELS: dict[str, tuple[str, list[Any], dict[str, Any]]] = {
    "convnet": ("ConvNet", [[1, 3, 12, 16]], {}),
    "mlp": ("Mlp", [["batch", 12]], {}),
    "transformer": (
        "Transformer",
        [{"name": "tokens", **_TEXT}, {"name": "mask", **_TEXT}],
        {"dims": {"batch": 2, "length": 6}, "integer_limits": {"tokens": 50}},
    ),
}

SMALL_MODELS = tuple(_MODELS)
"""The names that `small_model` takes."""


def small_model(name: str = "convnet") -> Model:
    """A new copy of one of `SMALL_MODELS`, the same every time. Each scores ten classes.

    `convnet` is residual, with fixed sizes. `mlp` has a dynamic batch and two outputs.
    `transformer` takes tokens and a mask, of dynamic batch and length.
    """
    import torch

    from modelpress.testing.networks import vary_normalization

    if name not in _MODELS:
        raise InputError(f"there is no small model '{name}'. {suggest(name, _MODELS)}")
    cls, inputs, fields = _MODELS[name]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = implementation(f"modelpress.testing.networks:{cls}")()
        vary_normalization(module)
    return dataclasses.replace(model_of(module.eval(), inputs, fields.get("dims")), **fields)
