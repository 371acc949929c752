"""Models that give NaN or infinity where a runtime computes all of them in fp16."""

import torch
from torch import nn

from .case import add


class ConvolutionThen(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 8, 3, padding=1), head

    def forward(self, x):
        return self.head(self.conv(x))


def best_scores(x):
    return x.mean(1).flatten(1).topk(5).values


def generalized_mean_pool(x):
    return x.clamp(min=1e-6).pow(2.9).mean((2, 3)).pow(1 / 2.9)


def log_energy(x):
    return torch.log(x.square().mean(1) + 0.01)


for head in (best_scores, generalized_mean_pool, log_energy):
    add(head.__name__, "fp16", lambda head=head: ConvolutionThen(head), [1, 3, 12, 12])
