"""Removing channels that nothing reads changes no output, whatever they pass through."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional

from modelpress.api import execute
from modelpress.ops.verify import verify
from modelpress.testing import import_graph, model_of, run_stage
from modelpress_plugins.compression.prune.channels import Channels
from tests.plugins.compression.prune.nets import (
    IMAGE,
    Net,
    context_of,
    conv,
    error_of,
    images,
    macs,
    widths,
)
from tests.zoo.case import max_error

ODD = [1, 3, 5, 7]


def attention(m, x):
    x = x.flatten(2).transpose(1, 2)
    q, k, v = (f(x).view(1, 64, 4, 2).transpose(1, 2) for f in (m.q, m.k, m.a))
    return m.z(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(1, 64, 8))


def through(between, ins=8, **layers):
    """a, then `between(module, x)`, then z."""
    return Net(lambda m, x: m.z(between(m, m.a(x))), a=conv(3, 8), z=conv(ins, 2), **layers)


def batch_norm():
    layer = nn.BatchNorm2d(8)
    for statistic in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
        nn.init.uniform_(statistic, 0.5, 2)
    return layer


# A model, the input channels that each named layer ignores, and the widths that must be left.
DEAD = {
    "chain": (
        lambda: through(lambda m, x: functional.max_pool2d(x.relu(), 2)),
        {"z": ODD},
        {"a": 4},
    ),
    "residual": (
        lambda: through(lambda m, x: x + m.b(x.relu()), b=conv(8, 8)),
        {"z": ODD, "b": ODD},
        {"a": 4, "b": 4},
    ),
    "concatenation": (
        lambda: through(lambda m, x: torch.cat([m.b(x), x], 1).relu(), 14, b=conv(8, 6)),
        {"z": [0, 5, 6, 9], "b": [0, 3]},
        {"a": 6, "b": 4},
    ),
    "concatenation with the input": (
        lambda: Net(lambda m, x: m.z(torch.cat([x, m.a(x)], 1)), a=conv(3, 8), z=conv(11, 2)),
        {"z": [0, 3, 10]},
        {"a": 6},
    ),
    "depthwise": (
        lambda: through(lambda m, x: m.b(x.relu()), 16, b=conv(8, 16, groups=8)),
        {"z": [2, 3, 8, 9]},
        {"a": 6, "b": 12},
    ),
    "many groups": (
        lambda: through(lambda m, x: m.b(x.relu()), 12, b=conv(8, 12, groups=4)),
        {"z": [3, 4, 5]},
        {"a": 6, "b": 9},
    ),
    "two groups": (
        lambda: through(lambda m, x: m.b(x.relu()), 6, b=conv(8, 6, groups=2)),
        {"z": [1, 4], "b": [2]},
        {"a": 6, "b": 4},
    ),
    "squeeze and excite": (
        lambda: through(
            lambda m, x: (
                x * m.c(m.b(x.mean((2, 3))).tanh()).sigmoid().view(1, 8, 1, 1).expand_as(x)
            ),
            b=nn.Linear(8, 4),
            c=nn.Linear(4, 8),
        ),
        {"z": ODD, "b": ODD},
        {"a": 4, "b": 4, "c": 4},
    ),
    "flatten": (
        lambda: Net(lambda m, x: m.z(m.a(x).relu().flatten(1)), a=conv(3, 8), z=nn.Linear(512, 2)),
        {"z": list(range(64, 192))},
        {"a": 6},
    ),
    "per-channel parameters": (
        lambda: through(
            lambda m, x: m.p(m.n(x.tanh())) * torch.arange(1.0, 9).view(8, 1, 1),
            n=batch_norm(),
            p=nn.PReLU(8),
        ),
        {"z": ODD},
        {"a": 4},
    ),
    "group norm": (
        lambda: through(lambda m, x: m.n(x), n=nn.GroupNorm(4, 8)),
        {"z": [2, 3]},
        {"a": 6},
    ),
    "split": (
        lambda: through(lambda m, x: x.chunk(2, 1)[0] * x.chunk(2, 1)[1].sigmoid(), 4),
        {"z": [1]},
        {"a": 6},
    ),
    "slice": (
        lambda: through(lambda m, x: torch.cat([x[:, 5:], x[:, :5].relu()], 1)),
        {"z": [0, 4]},
        {"a": 6},
    ),
    "transposed": (
        lambda: through(lambda m, x: m.b(x.relu()).relu(), 6, b=nn.ConvTranspose2d(8, 6, 2, 2)),
        {"z": [0, 1]},
        {"a": 8, "b": 4},
    ),
    "channels last": (
        lambda: through(
            lambda m, x: m.b(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), b=nn.Linear(8, 8)
        ),
        {"z": [0], "b": ODD},
        {"a": 4, "b": 7},
    ),
    "attention heads": (
        lambda: Net(attention, **{n: nn.Linear(3, 8) for n in "qka"}, z=nn.Linear(8, 2)),
        {"z": [2, 3]},
        {"q": 6, "k": 6, "a": 6},
    ),
}


def macs_without(graph, dead):
    channels = Channels(graph)
    kept = channels.all()
    for node in graph.nodes:
        if node.layer in dead and node.output.name in channels.trace.mixed:
            kept[
                channels.unit_of[channels.trace.mixed[node.output.name].channels[dead[node.layer]]]
            ] = False
    removable = np.concatenate([group.units for group in channels.groups])
    return channels.macs(kept | ~np.isin(np.arange(channels.count), removable))


@pytest.mark.parametrize("with_samples", [True, False])
@pytest.mark.parametrize("name", DEAD)
def test_dead_channels_go_first_and_change_nothing(name, with_samples, tmp_path):
    factory, dead, left = DEAD[name]
    torch.manual_seed(0)
    module = factory().eval()
    for layer, channels in dead.items():
        getattr(module, layer).weight.data[:, channels] = 0
    graph = import_graph(model_of(module, [IMAGE]))
    context = context_of(tmp_path, **({"calibration": images(10)} if with_samples else {}))

    pruned = run_stage(
        "prune", graph, context, macs=macs_without(graph, dead), multiple=1, refit=False
    )

    assert widths(pruned).items() >= left.items()
    assert error_of(pruned, module, images(3, seed=1)) < 1e-10


NOT_UNDERSTOOD = {
    "softmax over channels": lambda m, x: x.softmax(1),
    "layer norm over channels": lambda m, x: functional.layer_norm(x, (8, 8, 8)),
    "mean over channels": lambda m, x: x - x.mean(1, keepdim=True),
    "channel shuffle": lambda m, x: x.view(1, 2, 4, 8, 8).transpose(1, 2).reshape(1, 8, 8, 8),
    "channels as rows": lambda m, x: x + x.transpose(1, 2),
    "flip": lambda m, x: x.flip(1),
    "padded channels": lambda m, x: functional.pad(x[:, ::2], (0, 0, 0, 0, 2, 2)),
    "an op without a trait": lambda m, x: x.sort(1).values,
}


@pytest.mark.parametrize("name", NOT_UNDERSTOOD)
def test_channels_that_interact_are_left_alone(name):
    graph = import_graph(model_of(through(NOT_UNDERSTOOD[name]).eval(), [IMAGE]))
    assert Channels(graph).groups == []


def test_channels_read_in_a_branch_are_left_alone():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c, self.d = conv(3, 8), conv(8, 8), conv(8, 2), conv(8, 2)

        def forward(self, x):
            y = self.b(self.a(x).relu())
            return self.c(y) if bool(x.sum() > 0) else self.d(y)

    graph = import_graph(model_of(torch.jit.script(Branching().eval()), [IMAGE]))
    channels = Channels(graph)
    assert widths(channels.without(channels.fewest())) == {"a": 1, "b": 8}


SIDE = [1, 3, 32, 32]
FAMILIES = {
    "resnext": lambda: torchvision.models.ResNet(
        torchvision.models.resnet.Bottleneck, [1, 1, 1, 1], 10, groups=4, width_per_group=2
    ),
    "densenet": lambda: torchvision.models.DenseNet(4, (2, 2), 8, 2, num_classes=10),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "convnext": lambda: timm.create_model("test_convnext", ls_init_value=1.0),
    "vit": lambda: timm.create_model("test_vit", img_size=32),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_any_choice_of_channels_equals_zeroing_the_weights_that_read_them(name):
    torch.manual_seed(0)
    model = model_of(FAMILIES[name]().eval(), [["batch", *SIDE[1:]]], {"batch": 2})
    graph = import_graph(model)
    channels, rng = Channels(graph), np.random.default_rng(0)
    kept = channels.all()
    for group in channels.groups:
        kept[rng.permutation(group.units)[: len(group.units) // 2]] = False
    pruned = channels.without(kept)
    verify(pruned)
    for node in graph.nodes:
        if track := channels.trace.mixed.get(node.outputs[0].name):
            mask = kept[channels.unit_of[track.channels]]
            node["weight"].data = (node["weight"].data.swapaxes(1, -1) * mask).swapaxes(1, -1)

    def check_type(value, array):
        sizes = zip(value.shape, array.shape, strict=True)
        assert all(dim == size for dim, size in sizes if isinstance(dim, int)), value

    inputs = model.random_inputs(dims={"batch": 3})
    assert max_error(execute(pruned, inputs, observe=check_type), execute(graph, inputs)) < 1e-5
    assert macs(pruned) == pytest.approx(channels.macs(kept)) and macs(pruned) < 0.85 * macs(graph)
