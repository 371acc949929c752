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


@torch.no_grad()
def make_teacher(
    model: AbstractModel, graph: Graph, size: int, example: Sequence[torch.Tensor]
) -> Function:
    """It runs in float32, and on whole batches if the model turns out to allow them.

    `size` is the model's fixed batch, or 0. It runs on the device that `example` is on.
    """
    run = model.on_device(example[0].device)
    way: Way = one_by_one if size else at_once
    # Where the data picks a branch, a batch that comes out right says nothing of the next.
    if size and not any(node.blocks for node in graph.nodes):
        way = first_right([_channels_last, at_once], run, example, size)
    return torch.no_grad()(lambda inputs: way(run, [x.contiguous() for x in inputs], size))


def _channels_last(
    function: Function, inputs: Sequence[torch.Tensor], _: int
) -> list[torch.Tensor]:
    return function(list(map(channels_last, inputs)))
