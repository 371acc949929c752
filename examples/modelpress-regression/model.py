"""A network that learns, when it is made, to predict a number."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def samples() -> TensorDataset:
    inputs = torch.randn(400, 8)
    return TensorDataset(inputs, inputs[:, 0].abs() + inputs[:, 1] - 2)


def net() -> nn.Module:
    module = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer, (inputs, targets) = torch.optim.Adam(module.parameters(), 0.02), samples().tensors
    with torch.enable_grad():
        for _ in range(100):
            optimizer.zero_grad()
            nn.functional.mse_loss(module(inputs)[:, 0], targets).backward()
            optimizer.step()
    return module
