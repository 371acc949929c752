"""Flattening what a PyTorch module returns, and choosing among it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelpress.errors import InputError
from modelpress.host.registry import suggest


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


def kept_positions(names: Sequence[str], kept: Sequence[str] | None) -> list[int]:
    """Where the outputs that `model.outputs` names stand among all of them."""
    if unknown := [name for name in kept or () if name not in names]:
        raise InputError(
            f"model.outputs names '{unknown[0]}', which the model does not return. "
            + suggest(unknown[0], names)
        )
    return list(range(len(names)) if kept is None else map(names.index, kept))
