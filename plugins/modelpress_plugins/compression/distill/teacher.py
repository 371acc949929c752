"""Runs the source model to get the outputs that the student is trained towards."""

from collections.abc import Sequence

import torch

from modelpress.api import AbstractModel, Graph
from modelpress_plugins.compression.distill.batching import (
    Function,
    Way,
    at_once,
    first_right,
    one_by_one,
)
from modelpress_plugins.compression.distill.student import channels_last


class Teacher:
    """Runs in float32, and on whole batches if the model turns out to allow them."""

    def __init__(
        self,
        model: AbstractModel,
        graph: Graph,
        device: torch.device,
        fixed_batch: int | None,
        example: Sequence[torch.Tensor],
    ) -> None:
        self._run = model.on_device(device)
        self._size = fixed_batch or 0
        self._way: Way = one_by_one if fixed_batch else at_once
        # Where the data picks a branch, a batch that comes out right says nothing of the next.
        if fixed_batch and not any(node.blocks for node in graph.nodes):
            with torch.no_grad():
                self._way = first_right([_channels_last, at_once], self._run, example, fixed_batch)

    @torch.no_grad()
    def __call__(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return self._way(self._run, [x.contiguous() for x in inputs], self._size)


def _channels_last(
    function: Function, inputs: Sequence[torch.Tensor], _: int
) -> list[torch.Tensor]:
    return function(list(map(channels_last, inputs)))
