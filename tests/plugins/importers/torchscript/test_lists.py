"""Lists are taken apart at import, at the top of a graph and in its nested blocks."""

import pytest
import torch
from torch import nn

from tests.aten.importing import DYNAMIC, checked, ops_of


def split(x):
    a, b = x.split(2, 1)
    return a * b


def split_with_sizes(x):
    a, b = x.split_with_sizes([1, 2], 1)
    return a * b


def unsafe_split(x):
    a, b = x.unsafe_split(2, 1)
    return a * b


def unsafe_split_with_sizes(x):
    a, b = x.unsafe_split_with_sizes([1, 2], 1)
    return a * b


def unsafe_chunk(x):
    a, b = x.unsafe_chunk(2, 1)
    return a * b


def chunk_of_dynamic_size(x):
    a, b = x.chunk(2, 3)
    return a.sum() * b


def unbind(x):
    a, b = x[:, :2].unbind(1)
    return a * b


def where(x):
    rows, columns = torch.where(x[0, 0] > 0)
    return rows * columns


def nonzero_numpy(x):
    rows, columns = torch.ops.aten.nonzero_numpy(x[0, 0] > 0)
    return rows * columns


def add_lists(x):
    return x.new_ones(list(x.shape[2:]) + list(x.size()[:1]))


def unpack_sizes(x):
    batch, _, height, width = x.size()
    return x.new_ones([width, batch, height])


def nested(function):
    class Nested(nn.Module):
        def __init__(self):
            super().__init__()
            self.function = function

        def forward(self, x):
            result = self.function(-x)
            for step in range(x.size(0)):
                if bool(x.mean() > 0):
                    result = self.function(x + step)
            return result

    return Nested


def innermost(graph):
    (loop,) = (node for node in graph.nodes if node.op == "loop")
    (branch,) = (node for node in loop.blocks[0].nodes if node.op == "if")
    return branch.blocks[0]


PRODUCERS = [
    *(split, split_with_sizes, unsafe_split, unsafe_split_with_sizes, unsafe_chunk),
    *(chunk_of_dynamic_size, unbind, where, nonzero_numpy),
]


@pytest.mark.parametrize("function", PRODUCERS)
def test_a_list_and_its_unpacking_become_one_node(function):
    graph = checked(nested(function), DYNAMIC, how="script")
    for block in (graph, innermost(graph), checked(function, DYNAMIC)):
        assert [len(node.outputs) for node in block.nodes if node.op == "split"] == [2]
    assert not any(op.startswith("sequence") or "::" in op for op in ops_of(graph))


@pytest.mark.parametrize(
    ("function", "shape"),
    [(add_lists, ("height", "width", "batch")), (unpack_sizes, ("width", "batch", "height"))],
)
def test_integer_lists_become_single_sizes(function, shape):
    graph = checked(nested(function), DYNAMIC, how="script")
    assert graph.outputs[0].shape == shape
    (ones,) = (node for node in graph.nodes if node.op == "full")
    assert [size.producer.op for size in ones["size"]] == ["size"] * 3


def reads_a_list_of_dynamic_length(x):
    rows = x.unbind(2)
    pieces = x.split(3, 3)
    return torch.stack(rows, 0), rows[-1] * len(rows), torch.cat(pieces, 3), pieces[1]


def test_a_list_whose_length_is_dynamic():
    assert "sequence_cat" in ops_of(checked(reads_a_list_of_dynamic_length, DYNAMIC, how="script"))
