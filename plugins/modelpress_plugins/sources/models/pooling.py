"""The layers between an encoder and its embedding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING = "sentence_embedding"

_LOWEST = -3e4
"""Stands for minus infinity, and is finite in float16."""


class Pooling(nn.Module):
    """From [batch, token, feature] to one vector for each mode, side by side."""

    def __init__(self, modes: Sequence[str], skipped: int, pads_right: bool) -> None:
        """The first `skipped` tokens of each text are a prompt, and do not count."""
        super().__init__()
        self.modes, self.skipped, self.pads_right = tuple(modes), skipped, pads_right

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        if tokens.ndim == 4:  # A feature map.
            tokens = tokens.flatten(2).transpose(1, 2)
        real = torch.ones_like(tokens[..., :1]) if mask is None else mask.unsqueeze(-1).float()
        vectors = [self._pooled(mode, tokens, real) for mode in self.modes]
        return vectors[0] if len(vectors) == 1 else torch.cat(vectors, 1)

    def _pooled(self, mode: str, tokens: Tensor, real: Tensor) -> Tensor:
        if mode == "cls" and self.pads_right and not self.skipped:
            return tokens[:, 0]
        kept = real * (_places(real) > self.skipped).float() if self.skipped else real
        if mode == "max":
            return (tokens * kept + (1 - kept) * _LOWEST).amax(1)
        if mode in ("cls", "lasttoken"):
            wanted = self.skipped + 1 if mode == "cls" else real.sum(1, keepdim=True)
            return (tokens * (kept * (_places(real) == wanted).float())).sum(1)
        weights = kept * _places(real) if mode == "weightedmean" else kept
        total = weights.sum(1).clamp(min=1)
        return (tokens * weights).sum(1) / (total.sqrt() if "sqrt" in mode else total)


def _places(real: Tensor) -> Tensor:
    """Each token's place in its text, from 1, on whichever side the padding is."""
    return real.cumsum(1)


class Dense(nn.Module):
    """Its weights have the names that they have in a sentence-transformers repository."""

    def __init__(self, sizes: tuple[int, int], bias: bool, activation: nn.Module, adds: bool):
        super().__init__()
        self.linear, self.activation_function = nn.Linear(*sizes, bias=bias), activation
        self.residual: nn.Module | None = None
        if adds:
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        result = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors, dim=1)


class Truncate(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self.size]


def change_outputs(module: nn.Module, change: Callable[[Any, Any, Sequence[Tensor]], Any]) -> None:
    """Pass the module, its result and its inputs through `change`, from now on.

    A wrapper would add a level to every layer's name.
    """
    original = type(module)

    def forward(self: nn.Module, *tensors: Tensor) -> Any:
        return change(self, original.forward(self, *tensors), tensors)

    members = {"forward": forward, "__module__": original.__module__}
    module.__class__ = type(original.__name__, (original,), members)
