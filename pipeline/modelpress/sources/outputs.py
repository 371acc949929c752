"""Flattening what a PyTorch module returns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from modelpress.errors import InputError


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
