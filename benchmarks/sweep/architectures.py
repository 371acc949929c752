"""What the sweep needs of an architecture, and the image models of torchvision and timm."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch.nn import functional

from benchmarks.sweep.repeats import drop_repeated_blocks
from benchmarks.sweep.weights import enliven
from modelpress.api import Array, Model
from modelpress.testing import model_of


class Architecture(Protocol):
    def create(self) -> Model:
        """The model in evaluation mode, with weights drawn from torch's generator."""

    def trials(self) -> list[list[Array]]:
        """Sets of inputs other than the captured one. The first two have the same shapes."""


@dataclass(frozen=True)
class ImageModel:
    library: str
    name: str
    size: Sequence[int] = (64, 64)
    options: dict[str, Any] = field(default_factory=dict)
    keeps_repeats: bool = True

    @property
    def shape(self) -> list[int]:
        return [1, 3, *self.size]

    def create(self) -> Model:
        if self.library == "timm":
            from timm import create_model

            module = create_model(self.name, **self.options).eval()
        else:
            from torchvision.models import get_model

            module = get_model(self.name, weights=None, **self.options).eval()
        if not self.keeps_repeats:
            drop_repeated_blocks(module, picture(self.shape, 0))
        enliven(module, torch.cat([picture(self.shape, 100 + i) for i in range(4)]))
        return model_of(module, [self.shape])

    def trials(self) -> list[list[Array]]:
        return [[picture(self.shape, seed).numpy()] for seed in (1, 2)]


def picture(shape: Sequence[int], seed: int) -> torch.Tensor:
    """Noise with a tint and blobs. Pooling would make all inputs of white noise look alike."""
    generator = torch.Generator().manual_seed(seed)
    layers = [
        functional.interpolate(torch.randn(*shape[:2], *size, generator=generator), shape[2:])
        for size in ([1] * len(shape[2:]), [4] * len(shape[2:]), shape[2:])
    ]
    return torch.stack(layers).sum(0) / 3**0.5
