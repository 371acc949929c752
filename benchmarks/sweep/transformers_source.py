"""An architecture of transformers, saved and then opened as a recipe's `model` would be."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.sweep.architectures import picture
from benchmarks.sweep.weights import enliven
from modelpress.api import Array, Model
from modelpress.sources.opening import open_model
from modelpress_plugins.sources.models import TransformersOptions

VOCABULARY = 100
WORDS = (5, 90)
"""The range of ordinary tokens. Special ones lie on both sides of it."""
CAPTURED = {"batch": 2, "length": 16, "target": 6}
TRIED = (
    {"batch": 2, "length": 12, "target": 5},
    {"batch": 2, "length": 12, "target": 5},
    {"batch": 1, "length": 5, "target": 1},
    {"batch": 3, "length": 40, "target": 9},
)


@dataclass(frozen=True)
class TransformersModel:
    cls: str
    config: Mapping[str, Any]
    inputs: Mapping[str, Sequence[int | str]]
    """The shape of each argument of forward()."""
    outputs: Sequence[str] | None = None
    prefixes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """By input, the values that each row must start with, such as an image's placeholder tokens."""

    def create(self) -> Model:
        import transformers

        transformers.logging.disable_progress_bar()
        cls = getattr(transformers, self.cls)
        with tempfile.TemporaryDirectory() as scratch:
            cls(cls.config_class(**self.config)).save_pretrained(scratch)
            model = open_model("transformers", self._options(Path(scratch)))
        enliven(model.module, *map(torch.tensor, self._draw(100, TRIED[-1])))
        return model

    def trials(self) -> list[list[Array]]:
        return [self._draw(seed, sizes) for seed, sizes in enumerate(TRIED, start=1)]

    def _options(self, folder: Path) -> TransformersOptions:
        example = dict(zip(self.inputs, self._draw(0, CAPTURED), strict=True))
        np.savez(folder / "example.npz", **example)
        used = {dim for shape in self.inputs.values() for dim in shape}
        options = {
            "name": folder,
            "inputs": [
                {"name": name, "shape": shape, "dtype": example[name].dtype.name}
                for name, shape in self.inputs.items()
            ],
            "dims": {name: size for name, size in CAPTURED.items() if name in used},
            "outputs": self.outputs,
            "example": folder / "example.npz" if self.prefixes else None,
        }
        return TransformersOptions.model_validate({k: v for k, v in options.items() if v})

    def _draw(self, seed: int, sizes: Mapping[str, int]) -> list[Array]:
        rng, arrays = np.random.default_rng(seed), []
        for name, dims in self.inputs.items():
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            if name.endswith("input_ids"):
                array = rng.integers(*WORDS, shape)
            elif name == "attention_mask":  # Each row has more padding than the one before.
                array = np.arange(shape[1]) < shape[1] - 3 * np.arange(shape[0])[:, None]
                array = array.astype(np.int64)
            elif name in self.prefixes:
                array = np.zeros(shape, np.int64)
            else:
                array = picture([1] * (4 - len(shape)) + shape, seed).numpy().reshape(shape)
            if prefix := self.prefixes.get(name):
                array[:, : len(prefix)] = prefix
            arrays.append(array)
        return arrays
