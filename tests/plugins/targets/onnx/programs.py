"""Scripted loops and lists beyond the zoo's. They are `Case`s that only these targets run."""

import torch
from torch import nn

from tests.zoo import Case


class RaggedList(nn.Module):
    def forward(self, x):
        parts = [x[:, :1] * 2]
        for step in range(x.size(1)):
            parts.append(x[:, : step + 1] + parts[-1].mean())
        return torch.cat(parts, 1), parts[1], parts[-2] * len(parts)


class FilteredList(nn.Module):
    def forward(self, x):
        rows = [x[:, 0]]
        for step in range(x.size(1)):
            if bool(x[:, step].sum() > 0):
                rows.append(x[:, step].tanh())
        return torch.cat(rows), torch.stack(rows, 2)


class GrowingTensor(nn.Module):
    def forward(self, x):
        seen = torch.zeros(2, 0, 3)
        for step in range(x.size(1)):
            seen = torch.cat([seen, x[:, step : step + 1] + seen.sum()], 1)
        return seen


class NestedLoops(nn.Module):
    """The inner loop runs no times at first, and a value passes through the outer one untouched."""

    def forward(self, x):
        total, other = x[:, 0], x[:, 1]
        for step in range(x.size(1)):
            for earlier in range(step):
                total = total * 0.5 + x[:, earlier]
            total, other = other, total
        return total, other


class UnevenBranches(nn.Module):
    def forward(self, x):
        if bool(x.mean() > 0):
            y, count = x[:, :2], 1
        else:
            y, count = torch.ones(2, 1, 3), x.size(1)
        return y * count


PROGRAMS = {
    module.__name__: Case(
        module.__name__, "control", module, [[2, "length", 3]], "script", {"length": 4}
    )
    for module in (RaggedList, FilteredList, GrowingTensor, NestedLoops, UnevenBranches)
}
