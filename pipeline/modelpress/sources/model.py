"""The source model: what every build is compared with."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelpress.errors import InputError
from modelpress.ir.types import Array
from modelpress.serving.specs import Preprocess, TensorSpec
from modelpress.sources.code import Code


@dataclass
class Model:
    """What a model source returns. The recipe's `ModelOptions` override the fields they set."""

    module: Any
    """An eager or TorchScript `torch.nn.Module` that takes the inputs by position."""
    inputs: Sequence[TensorSpec] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    preprocess: Preprocess | Code | None = None
    labels: Sequence[str] | None = None
    program: Any = None
    """The `torch.export.ExportedProgram` that `module` came from, for a `.pt2` file."""
    tokenize: Callable[[Sequence[str]], Sequence[Array]] | None = None
    """For a text model: from sentences to one padded array per input."""
    integer_limits: Mapping[str, int] = field(default_factory=dict)
    """By input name, the bound below which random integers are valid. Default: 2."""
    notes: Sequence[str] = ()
    """What the user should know about the model as it was opened. Each is shown as a warning."""

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Run the source eagerly, on copies, as it may write to its inputs."""
        import torch

        with torch.no_grad():
            result = self.module(*(torch.tensor(array) for array in inputs))
        return [tensor.numpy().copy() for _, tensor in flatten_outputs(result)]

    def random_inputs(self, seed: int = 0, dims: Mapping[str, int] | None = None) -> list[Array]:
        """Seeded inputs, with dynamic dimensions at `dims` or else at their captured sizes."""
        return random_inputs(self.inputs, {**self.dims, **(dims or {})}, seed, self.integer_limits)


def random_inputs(
    specs: Sequence[TensorSpec],
    dims: Mapping[str, int],
    seed: int = 0,
    integer_limits: Mapping[str, int] | None = None,
) -> list[Array]:
    rng = np.random.default_rng(seed)
    arrays = []
    for spec in specs:
        shape = [dim if isinstance(dim, int) else dims[str(dim)] for dim in spec.shape]
        if spec.dtype.startswith("float"):
            array: Array = rng.standard_normal(shape)
        else:
            array = rng.integers(0, (integer_limits or {}).get(spec.name, 2), shape)
            if array.ndim:
                # If this is a mask, no row may be all zero: attention is undefined there.
                array[..., 0] = np.maximum(array[..., 0], 1)
        arrays.append(np.asarray(array, dtype=spec.dtype))
    return arrays


def flatten_outputs(result: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """A model's result as (name, tensor) pairs: depth first, dictionaries in insertion order.

    Importers pass `is_leaf` to flatten their own stand-ins for tensors in the same way.
    """
    import torch

    def leaves(item: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        if isinstance(item, torch.Tensor) or (is_leaf is not None and is_leaf(item)):
            yield path, item
        elif isinstance(item, bool | int | float):
            yield path, torch.from_numpy(np.asarray(item))
        elif isinstance(item, Mapping | list | tuple):
            for key, child in item.items() if isinstance(item, Mapping) else enumerate(item):
                yield from leaves(child, (*path, str(key)))
        elif item is not None:
            raise InputError(
                f"the model returns a {type(item).__name__}. Wrap it so that it returns tensors, "
                "or tuples, lists and dictionaries of them."
            )

    root = () if isinstance(result, Mapping) else ("output",)
    return [("_".join(path), leaf) for path, leaf in leaves(result, root)]
