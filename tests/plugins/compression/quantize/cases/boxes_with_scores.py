"""A detector whose one output holds boxes in pixels beside scores between 0 and 1."""

import torch
from torch import nn

PARTS = [slice(0, 4), slice(4, None)]


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1), nn.SiLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.SiLU()
        )
        self.box = nn.Conv2d(16, 4, 1)
        self.score = nn.Conv2d(16, 3, 1)
        self.register_buffer("anchors", torch.linspace(0, 640, 16).expand(1, 4, 16).clone())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.body(x)
        raw = torch.cat([self.box(x), self.score(x)], 1).flatten(2)
        offsets, logits = raw.split([4, 3], 1)
        return torch.cat([self.anchors + 320 * offsets, (8 * logits).sigmoid()], 1)


def model() -> torch.nn.Module:
    torch.manual_seed(0)
    return Detector().eval()


def sample(seed: int) -> tuple[torch.Tensor, ...]:
    rng = torch.Generator().manual_seed(seed)
    return (torch.randn(1, 3, 16, 16, generator=rng),)
