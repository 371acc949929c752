"""A graph as a differentiable module."""

from collections.abc import Sequence

import torch
from torch import nn

from modelpress.api import Executor, Graph, Value, is_quantized, simulated
from modelpress_plugins.compression.distill.weights import FloatWeight, IntegerWeight

Tensors = dict[Value, torch.Tensor]


class Student(nn.Module):
    """Weights and biases train. On a quantized graph, layers read rounded inputs and weights."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        super().__init__()
        graph = simulated(graph, dynamic=True)
        self._executor = Executor(graph, device)
        pair_safe = graph.portable and graph.scheme is not None and graph.scheme.saturates
        self._trained: dict[Value, FloatWeight] = {
            value: IntegerWeight(value, pair_safe and any(map(is_quantized, value.users)))
            if value.quantized
            else FloatWeight(torch.tensor(value.data))
            for value in filter(_is_trainable, graph.constants())
        }
        self.weights = nn.ModuleList(self._trained.values()).to(device)

    def constants(self) -> Tensors:
        return {value: channels_last(weight()) for value, weight in self._trained.items()}

    def forward(self, inputs: Sequence[torch.Tensor], constants: Tensors) -> list[torch.Tensor]:
        return self._executor(inputs, constants)

    def constrain(self) -> None:
        for weight in self._trained.values():
            weight.constrain()

    def store(self, graph: Graph) -> None:
        """Put the weights into the graph that this was made from."""
        constants = {value.name: value for value in graph.constants()}
        for value, weight in self._trained.items():
            weight.store(constants[value.name])


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _is_trainable(value: Value) -> bool:
    assert value.data is not None
    return (value.dtype == "float32" and value.data.size > 0) and any(
        argument is value and name.startswith(("weight", "bias"))
        for user in value.users
        for name, argument in user.args.items()
    )
