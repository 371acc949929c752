"""A tiny classifier and its samples. NumPy's `RandomState` gives the same numbers for good."""

import numpy as np
import torch
from torch import nn


def build():
    convolution = [nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
    model = nn.Sequential(*convolution, nn.Flatten(), nn.Linear(32, 6))
    random = np.random.RandomState(0)
    for parameter in model.parameters():
        parameter.data = torch.tensor(random.normal(0, 0.4, parameter.shape), dtype=torch.float32)
    return model.eval()


def samples():
    """Labelled as the model sees them, but for every fourth."""
    inputs = torch.tensor(np.random.RandomState(1).normal(size=(80, 2, 4, 4)), dtype=torch.float32)
    labels = build()(inputs).argmax(1)
    labels[::4] = (labels[::4] + 1) % 6
    return list(zip(inputs, labels.tolist(), strict=True))
