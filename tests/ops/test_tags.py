"""Passes handle a plugin's op by its tags."""

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import (
    Builder,
    StageError,
    Trait,
    compute_single_positions,
    execute,
    ops_tagged,
    origins,
    run_passes,
)
from modelpress.testing import import_graph, model_of
from modelpress_plugins.compression.prune.channels import Channels
from modelpress_plugins.measuring.validate.error_attribution import worst_rounded


class Net(nn.Module):
    def __init__(self, between, after=lambda y: y):
        super().__init__()
        self.first, self.second = nn.Linear(4, 8), nn.Linear(8, 3)
        self.between, self.after = between, after

    def forward(self, x):
        return self.after(self.second(self.between(self.first(x))))


def imported(net):
    x = torch.randn(2, 5, 4)
    return import_graph(model_of(net.eval(), [list(x.shape)])), x


def asinh(tags):
    return Trait("aten::asinh", lambda self: torch.asinh(self), tags=tags)


@pytest.mark.parametrize("tags", [[], ["rounding"]])
def test_validate_blames_the_layer_that_a_rounding_op_serves(install, tags):
    install(Trait("to_whole", lambda input: input.round(), tags=tags))
    exact, x = imported(Net(torch.relu))
    simulation, inputs = exact.copy(), [x.numpy()]
    first = next(iter(simulation.nodes))
    first.update(input=Builder.at(first).op("to_whole", input=first["input"]))

    def harm(graph):
        return np.abs(execute(graph, inputs)[0] - execute(exact, inputs)[0]).max()

    # Without the tag it is never taken out, and so every layer seems to do the same harm.
    assert (list(worst_rounded(simulation, exact, harm)) == ["first"]) == bool(tags)


@pytest.mark.parametrize(("tags", "width"), [([], 8), (["elementwise"], 1)])
def test_channels_are_pruned_through_an_elementwise_op(install, tags, width):
    install(asinh(tags))
    graph, x = imported(net := Net(torch.asinh))
    channels = Channels(graph)
    pruned = channels.without(channels.fewest())
    assert [n.output.shape[-1] for n in pruned.nodes] == [width, width, 3]
    with torch.no_grad():
        net.second.weight[:, width:] = 0
        np.testing.assert_allclose(execute(pruned, [x.numpy()])[0], net(x), atol=1e-6)


@pytest.mark.parametrize(("tags", "positions"), [([], 5), (["elementwise"], 1)])
def test_one_position_is_computed_through_an_elementwise_op(install, tags, positions):
    install(asinh(tags))
    graph, x = imported(net := Net(torch.asinh, lambda y: y[:, 2]))
    run_passes(graph, [compute_single_positions])
    assert (
        next(n.output.shape[1] for n in graph.nodes if n.layer == "first" and n.op == "linear")
        == positions
    )
    np.testing.assert_allclose(execute(graph, [x.numpy()])[0], net(x).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("tags", "maker"), [([], "aten::flatten_all"), (["rearrangement"], "linear")]
)
def test_origins_lie_behind_a_rearrangement(install, tags, maker):
    install(Trait("aten::flatten_all", lambda self: self.flatten(), tags=tags))
    graph, _ = imported(Net(torch.relu))
    flat = Builder(graph).op("aten::flatten_all", **{"self": graph.outputs[0]})
    assert [value.producer.op for value in origins(flat)] == [maker]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tags": ["elementwize"]}, "unknown tag 'elementwize'. Did you mean 'elementwise'"),
        ({"tags": "pooling"}, "Give a set of names"),
        ({"tags": ["weighted"]}, "Declare `weight` as a tensor"),
        ({"arguments": ["self"]}, "Give a mapping from names to kinds"),
        ({"arguments": {"self": "Tensor"}}, "unknown kind 'Tensor'. Did you mean 'tensor'"),
    ],
)
def test_a_faulty_declaration_is_explained(install, fields, message):
    install(Trait("aten::asinh", torch.asinh, **fields))
    with pytest.raises(StageError, match=f"the trait of 'aten::asinh' .*{message}"):
        ops_tagged("pooling")


def test_a_misspelt_tag_is_not_an_empty_category():
    with pytest.raises(StageError, match="Did you mean 'pooling'"):
        ops_tagged("poolings")
