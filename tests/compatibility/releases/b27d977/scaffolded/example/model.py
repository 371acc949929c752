"""A small classifier, with a filter that weight decay has all but erased."""

from torch import nn


def make() -> nn.Module:
    convolution = nn.Conv2d(3, 16, 3)
    convolution.weight.data[0] = 1e-40
    return nn.Sequential(
        convolution, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
    )
