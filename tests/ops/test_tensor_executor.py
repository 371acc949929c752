"""Running a graph on torch tensors: gradients, edits, steps and devices."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from modelpress.api import Executor, InputError, execute
from modelpress.testing import import_graph, model_of


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        batch, length, _ = x.shape
        x = self.first(x).relu() * 2 + torch.arange(length)[:, None] + x.new_ones(batch, 1, 1)
        return self.second(x).reshape(batch * length, -1), x[:, 0] / length


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture
def graph(net):
    return import_graph(model_of(net, [["batch", "length", 4]], {"batch": 2, "length": 5}))


def test_gradients_of_inputs_and_weights_are_those_of_pytorch(net, graph):
    x = torch.randn(3, 6, 4, requires_grad=True)
    weights = {v: net.get_parameter(v.parameter) for v in graph.constants() if v.parameter}
    ours, theirs = (
        torch.autograd.grad(outputs[0].square().sum(), [x, *net.parameters()])
        for outputs in (Executor(graph)([x], weights), net(x))
    )
    torch.testing.assert_close(ours, theirs)


def test_an_edit_reaches_one_node_alone(net, graph):
    def edit(node, live):
        return {node["input"]: live[node["input"]] * 0} if node.layer == "second" else {}

    x = torch.randn(1, 2, 4)
    scores, features = Executor(graph)([x], edit=edit)
    torch.testing.assert_close(scores, net.second.bias.expand(2, 3))
    torch.testing.assert_close(features, net(x)[1])


def test_runs_in_steps_do_not_mix_and_end_with_only_their_outputs(net, graph):
    executor, inputs = Executor(graph), [torch.randn(1, 2, 4), torch.randn(2, 3, 4)]
    *before, last = zip(*(executor.steps([x]) for x in inputs), strict=True)
    assert len(before) == len(graph.nodes)
    for live, x in zip(last, inputs, strict=True):
        assert set(live) == set(graph.outputs)
        torch.testing.assert_close([live[value] for value in graph.outputs], list(net(x)))


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.seen.append((func.overloadpacket.__name__, args, result))
        return result


def test_inputs_constants_and_new_tensors_are_on_the_device_and_sizes_stay_readable(graph):
    executor, x = Executor(graph, "meta"), torch.randn(3, 6, 4)
    copies = []
    for _ in range(2):
        with Calls() as calls:
            outputs = executor([x])
        assert [(y.is_meta, y.shape) for y in outputs] == [(True, (18, 3)), (True, (3, 4))]
        made = {
            name: result.is_meta for name, _, result in calls.seen if name in ("arange", "full")
        }
        assert made == {"arange": True, "full": True}
        moved = [args[0] for name, args, _ in calls.seen if name == "_to_copy"]
        copies.append([tuple(t.shape) for t in moved if t.is_cpu and t.ndim])
    assert copies == [[(3, 6, 4), (4, 4), (4,), (3, 4), (3,)], [(3, 6, 4)]]


def test_a_missing_device_and_a_wrong_input_are_explained(graph):
    x = np.zeros((1, 2, 4), "float32")
    for device in ("gpu", "cuda:99"):
        with pytest.raises(InputError, match=f"the device is '{device}'"):
            execute(graph, [x], device=device)
    with pytest.raises(InputError, match="Use the torch backend"):
        execute(graph, [x], backend="numpy", device="meta")
    with pytest.raises(InputError, match=r"and is float64\[1, 2, 4\]"):
        Executor(graph)([torch.tensor(x).double()])
