"""Small models and data for the pruning and distillation tests."""

import functools

import numpy as np
import torch
from torch import nn

from modelpress.api import Context, execute, macs_by_node
from modelpress.testing import import_graph, model_of, split_of

IMAGE = [1, 3, 8, 8]


class Net(nn.Module):
    """`forward(self, x)` over named layers."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def conv(ins, outs, kernel=3, **settings):
    return nn.Conv2d(ins, outs, kernel, padding=kernel // 2, **settings)


def residual(width, inner):
    return Net(
        lambda m, x: (x + m.b(m.a(x).relu())).relu(), a=conv(width, inner), b=conv(inner, width)
    )


def resnet():
    """A classifier whose reshape holds the batch size, as a traced model's does."""
    torch.manual_seed(0)
    module = Net(
        lambda m, x: m.fc(m.body(m.stem(x).relu()).mean((2, 3)).view(x.shape[0], -1)),
        stem=conv(3, 16),
        body=nn.Sequential(residual(16, 32), residual(16, 32), residual(16, 32)),
        fc=nn.Linear(16, 5),
    ).eval()
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=1)
        module.fc.weight *= 8
        module.fc.bias -= module(torch.tensor(images(64))).mean(0)
    return module


def images(count, seed=0):
    """Noise over a colour, so that samples still differ after pooling."""
    rng = np.random.default_rng(seed)
    noise = 0.3 * rng.standard_normal((count, *IMAGE[1:]))
    return (noise + rng.standard_normal((count, 3, 1, 1))).astype(np.float32)


@functools.cache
def imported_resnet():
    model = model_of(resnet(), [IMAGE])
    return model, import_graph(model)


def context_of(folder, model=None, fixed_batch=1, **splits):
    """Each split is an array, or an array and its labels."""
    pairs = {name: s if isinstance(s, tuple) else (s, None) for name, s in splits.items()}
    drawn = {n: split_of(x, labels=y, fixed_batch=fixed_batch) for n, (x, y) in pairs.items()}
    return Context(folder, model=model, splits=drawn)


def outputs_of(graph, samples):
    return np.concatenate([execute(graph, [sample[None]])[0] for sample in samples])


def error_of(graph, module, samples):
    """Squared error against PyTorch, over the outputs' energy."""
    with torch.no_grad():
        expected = np.concatenate([module(torch.tensor(x[None])).numpy() for x in samples])
    return np.square(outputs_of(graph, samples) - expected).sum() / np.square(expected).sum()


def macs(graph):
    return sum(macs_by_node(graph).values())


def widths(graph):
    products = [node for node in graph.nodes if node.op in ("convolution", "linear")]
    return {n.layer: n.output.shape[1 if n.op == "convolution" else -1] for n in products}


def weights_of(graph):
    return [value.data.tobytes() for value in graph.constants()]
