"""Running a model that was made for a fixed batch on a larger one.

Each way takes a multiple of the fixed batch, and joins the results along their first axis.
"""

import logging
import warnings
from collections.abc import Callable, Sequence

import torch

from modelpress.api import describe

log = logging.getLogger(__name__)

Function = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]
Way = Callable[[Function, Sequence[torch.Tensor], int], list[torch.Tensor]]


def one_by_one(function: Function, inputs: Sequence[torch.Tensor], size: int) -> list[torch.Tensor]:
    results = [function(part) for part in zip(*(x.split(size) for x in inputs), strict=True)]
    return [_joined(outputs) for outputs in zip(*results, strict=True)]


def _joined(outputs: Sequence[torch.Tensor]) -> torch.Tensor:
    if len({output.shape[1:] for output in outputs}) > 1:
        return torch.cat([output.flatten() for output in outputs])
    return torch.cat(torch.atleast_1d(outputs))


def at_once(function: Function, inputs: Sequence[torch.Tensor], size: int) -> list[torch.Tensor]:
    return function(inputs)


def vectorized(function: Function, inputs: Sequence[torch.Tensor], size: int) -> list[torch.Tensor]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        outputs = torch.vmap(function)([x.unflatten(0, (-1, size)) for x in inputs])
    return [output.flatten(0, min(1, output.ndim - 1)) for output in outputs]


def first_right(
    ways: Sequence[Way], function: Function, inputs: Sequence[torch.Tensor], size: int
) -> Way:
    """The first way that gives, on these inputs, what running them one by one gives."""
    expected = one_by_one(function, inputs, size)
    for way in ways:
        try:
            for got, want in zip(way(function, inputs, size), expected, strict=True):
                reach = float(want.detach().float().nan_to_num(0, 0, 0).abs().mean().nan_to_num())
                torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3 * reach, equal_nan=True)
        except Exception as error:  # noqa: BLE001 - the user's module may raise anything
            log.debug("cannot run %s: %s", way.__name__, describe(error))
        else:
            return way
    return one_by_one
