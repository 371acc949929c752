"""A keyword spotter that computes its own log-mel features, from loud and quiet sound."""

import torch
from torch import nn


class Spotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        centres = torch.linspace(2, 30, 8)
        self.register_buffer("window", torch.hann_window(64))
        self.register_buffer(
            "bands", (1 - (torch.arange(33)[:, None] - centres).abs() / 4).clamp(min=0)
        )
        self.net = nn.Sequential(nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Conv1d(16, 4, 3))

    def forward(self, wave: torch.Tensor) -> torch.Tensor:
        spectrum = torch.stft(wave, 64, 32, window=self.window, return_complex=True)
        mel = spectrum.abs().square().transpose(1, 2) @ self.bands
        return self.net((mel + 1e-6).log().transpose(1, 2))


def model() -> torch.nn.Module:
    torch.manual_seed(0)
    return Spotter().eval()


def sample(seed: int) -> tuple[torch.Tensor, ...]:
    rng = torch.Generator().manual_seed(seed)
    loudness = 10 ** (-2 * torch.rand(1, generator=rng))
    return (loudness * torch.randn(1, 512, generator=rng),)
