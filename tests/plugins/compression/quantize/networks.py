"""A small classifier, and ways to quantize and judge it."""

import numpy as np
import torch
from torch import nn

from modelpress.api import Context, execute, kl_divergence, simulated
from modelpress.testing import import_graph, model_of, run_stage, split_of

SHAPE = (3, 8, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3, padding=1)
        self.mix, self.head = nn.Linear(16, 64), nn.Linear(64, 5)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (self.body(x) + x).relu().mean((2, 3))
        return self.head(self.mix(x).tanh()) * 20


def graph_of(change=lambda net: None):
    torch.manual_seed(0)
    net = Net().eval().requires_grad_(False)
    change(net)
    return import_graph(model_of(net, [["batch", *SHAPE]]))


def samples(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.normal(size=(count, 3, 1, 1)), size=(count, *SHAPE)).astype("f4")


def quantize(graph, count=60, labels=None, **options):
    split = split_of(samples(count), labels=labels, fixed_batch=None)
    context = Context(None, splits={"calibration": split})
    return run_stage("quantize", graph, context, **options), context


def kl(graph, quantized):
    inputs = [samples(200, seed=1)]
    return kl_divergence(
        execute(graph, inputs)[0], execute(simulated(quantized, dynamic=True), inputs)[0]
    ).mean()


def quantized_on(module, *inputs, **options):
    """The module's float graph, the quantized one, and the stage's context."""
    shapes = [["batch", *array.shape[1:]] for array in inputs]
    specs = [{"shape": s, "dtype": a.dtype.name} for s, a in zip(shapes, inputs, strict=True)]
    graph = import_graph(model_of(module.eval(), specs))
    context = Context(None, splits={"calibration": split_of(*inputs, fixed_batch=None)})
    return graph, run_stage("quantize", graph, context, **options), context


def spread_error(module, quantized, *inputs):
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, inputs)).numpy()
    error = execute(simulated(quantized, dynamic=True), inputs)[0] - expected
    return np.sqrt(np.square(error).mean() / expected.var(0).mean())
