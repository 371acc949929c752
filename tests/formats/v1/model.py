import torch
from torch import nn


def build():
    convolution = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU()]
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(16, 3))


def samples():
    return [(torch.randn(2, 4, 4), number % 3) for number in range(60)]
