"""Whole programs: mutation, sharing, structured outputs, control flow and dynamic sizes."""

import torch
import torch.nn.functional as F
from torch import nn

from .case import IMAGE, case


@case("inplace_assignment", "inplace")
def _(x):
    y = x * 2
    y[:, 0] = x[:, 2]
    y[..., 1:-1, ::2] += 1
    y[:, 1:, -1] = 0.5
    y[..., :3].sigmoid_()
    return y


@case("inplace_through_views", "inplace")
def _(x):
    y = x + 1
    earlier_view, copy = y[:, 1], y.clone()
    y.view(1, -1)[:, 90:120].mul_(3)
    y.transpose(2, 3)[:, :, 0].zero_()
    y.chunk(3, 1)[1].clamp_(min=0.8)
    y.add_(copy, alpha=0.25)
    return y, earlier_view, copy


@case("inplace_on_input", "inplace")
def _(x):
    before = x.mean(1)
    x.relu_()
    return x * 2, before


@case("inplace_masked", "inplace")
def _(x):
    y = torch.zeros_like(x)
    y[:, [0, 2]] = x[:, :2]
    y[x > 1] = -1.0
    return y


@case("inplace_scripted", "inplace", capture="script")
class ScriptedMutation(nn.Module):
    def forward(self, x):
        y = x * 2
        view = y[:, 1:]
        if bool(x.mean() > 0):
            view.mul_(3)
        else:
            y[:, 0] = 1.0
        for row in range(3):
            y[:, :, row] += x[:, :, row + 1]
        return y, view + 1


@case("shared_weights", "sharing")
class SharedWeights(nn.Module):
    """One convolution under two batch norms, and a weight that is read in two ways."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)
        self.first, self.second = nn.BatchNorm2d(3), nn.BatchNorm2d(3)
        self.encode = nn.Linear(11, 4)

    def forward(self, x):
        x = self.second(self.conv(self.first(self.conv(x)).relu()))
        return F.linear(self.encode(self.conv(x)), self.encode.weight.t())


@case("nested_outputs", "outputs")
def _(x):
    return {"z": x.relu(), "a": (x + 1, [x.mean(1), x.tanh()]), "m": {"inner": -x}}


@case("repeated_outputs", "outputs", IMAGE, [1, 4])
def _(x, unused):
    y = x.relu()
    return y, x, y, torch.ones(1, 2)


@case("nested_branches", "control", capture="script")
class NestedBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)

    def forward(self, x):
        extra = x
        if bool(x.sum() > 0):
            left, right = self.norm(self.conv(x)).split([1, 2], 1)
            x = torch.cat([right, left], 1)
            if float(x.max()) > 100.0:
                extra = -x
        elif x.size(1) == 3:
            extra = self.conv(x).relu()
        return x + extra, extra


@case("static_script", "control", capture="script")
class StaticScript(nn.Module):
    """Control flow that the shapes alone decide, as in scripted library code."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(2))
        self.norm = nn.BatchNorm2d(3)

    def forward(self, x):
        assert x.dim() == 4, "expected images"
        levels = [x]
        for layer in self.layers:
            levels.append(layer(F.max_pool2d(self.norm(levels[-1]), 2)))
        return torch.cat([F.interpolate(y, x.shape[2:], mode="bilinear") for y in levels], 1)


@case("counted_loop", "control", capture="script")
class CountedLoop(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x):
        for step in range(3):
            x = torch.relu(self.conv(x) + x) + step
        return x


@case("while_loop", "control", capture="script")
class WhileLoop(nn.Module):
    def forward(self, x):
        steps = 0
        while bool((x + 0.5).mean().abs() < 4) and steps < 5:
            x = (x + 0.5) * 2
            steps += 1
        return x + steps


@case("loop_appends", "control", [1, "length", 4], capture="script", dims={"length": 5})
class LoopAppends(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        state = torch.zeros(x.size(0), 4)
        states = []
        for step in range(x.size(1)):
            state = torch.tanh(self.mix(state) + x[:, step])
            states.append(state)
        return torch.stack(states, 1), state


@case("data_dependent_size", "control", capture="script")
class DataDependentSize(nn.Module):
    def forward(self, x):
        rows, columns = torch.where(x[0, 0] > 0)
        return rows * 11 + columns, x[x > 1]


@case("dynamic_batch", "dynamic", ["batch", 3, 8, 10], dims={"batch": 2})
class DynamicBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4)
        self.token, self.head = nn.Parameter(torch.randn(1, 1, 20)), nn.Linear(100, 5)

    def forward(self, x):
        x = self.norm(self.conv(x)).relu().flatten(2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        return self.head(x.view(x.size(0), -1))


@case("dynamic_image", "dynamic", [1, 3, "height", "width"], dims={"height": 10, "width": 13})
class DynamicImage(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, 2, 1)

    def forward(self, x):
        small = F.max_pool2d(self.conv(x), 2, ceil_mode=True)
        merged = x + F.interpolate(small, x.shape[2:], mode="bilinear")
        return merged[..., : x.shape[3] // 2], F.adaptive_avg_pool2d(small, 1)
