"""Image features joined with a box in pixels and with ratios, which matter equally to the head."""

import torch
from torch import nn


class BoxAwareHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.ReLU(), nn.Flatten())
        self.hidden = nn.Linear(32, 32)
        self.out = nn.Linear(32, 4)
        with torch.no_grad():
            self.hidden.weight[:, 24:28] /= 640

    def forward(self, image: torch.Tensor, box: torch.Tensor, ratios: torch.Tensor) -> torch.Tensor:
        joined = torch.cat([self.features(image), box, ratios], 1)
        return self.out(torch.relu(self.hidden(joined)))


def model() -> torch.nn.Module:
    torch.manual_seed(0)
    return BoxAwareHead().eval()


def sample(seed: int) -> tuple[torch.Tensor, ...]:
    rng = torch.Generator().manual_seed(seed)
    image = torch.randn(1, 3, 8, 8, generator=rng)
    return image, 640 * torch.rand(1, 4, generator=rng), torch.rand(1, 4, generator=rng)
