import torch
from torch import nn


def net() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))


def samples() -> torch.Tensor:
    return torch.randn(100, 64)
