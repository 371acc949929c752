"""Which dynamic dimensions keep their names. The property tests check that none is wrong."""

import numpy as np
import pytest

from modelpress.api import Builder, Graph, TensorType, execute
from tests.zoo import CASES


class Sketch:
    def __init__(self):
        self.graph = Graph()
        self.op = Builder(self.graph).op

    def input(self, *shape):
        return self.graph.add_input("x", TensorType("float32", shape))

    def size(self, dim):
        return self.op("size", input=self.input(dim), dim=0)


@pytest.fixture
def g():
    return Sketch()


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [("n", "n", "n"), ("n", 1, "n"), ("n", 4, 4), ("n", "m", None), ("n", None, None)],
)
def test_broadcasting_allows_for_a_dynamic_size_of_one(g, first, second, result):
    assert g.op("add", input=g.input(first), other=g.input(second)).shape == (result,)


def test_heads_split_and_merge_with_their_names(g):
    batch, length = g.size("batch"), g.size("length")
    heads = g.op("reshape", input=g.input("batch", "length", 12), shape=[batch, -1, 3, 4])
    assert heads.shape == ("batch", "length", 3, 4)
    rows = g.op("reshape", input=heads, shape=[-1, 12])
    assert rows.shape == (None, 12)
    assert g.op("reshape", input=rows, shape=[-1, length, 12]).shape == ("batch", "length", 12)


def test_a_multiple_of_a_dynamic_size_loses_its_name(g):
    x = g.input("n", 6)
    assert g.op("reshape", input=x, shape=[-1, 3]).shape == (None, 3)
    assert g.op("cat", tensors=[x, x], dim=0).shape == (None, 6)
    assert g.op("repeat", input=x, repeats=[2, 2]).shape == (None, 12)


def test_two_unknown_sizes_do_not_cancel(g):
    assert g.op("reshape", input=g.input(None, 6), shape=[g.size(None), -1]).shape == (None, None)


def test_a_slice_may_be_shorter_than_its_end(g):
    def sliced(size, end):
        return g.op("slice", input=g.input(size), dim=0, start=0, end=end, step=1).shape

    assert sliced("n", 4) == sliced(512, g.size("n")) == (None,)
    assert sliced("n", None) == sliced("n", g.size("n")) == ("n",)


def test_a_range_up_to_a_size_has_its_name(g):
    zero, one = (g.graph.constant(np.int64(number)) for number in (0, 1))
    assert g.op("arange", start=zero, end=g.size("n"), step=one).shape == ("n",)
    assert g.op("arange", start=one, end=g.size("n"), step=one).shape == (None,)


@pytest.mark.parametrize(("kernel", "stride", "result"), [(3, 1, "n"), (2, 1, None), (3, 2, None)])
def test_only_a_window_that_keeps_every_size_keeps_the_name(g, kernel, stride, result):
    window = {"kernel_size": [kernel], "stride": [stride], "padding": [1], "dilation": [1]}
    pooled = g.op("max_pool", input=g.input(1, 2, "n"), **window, ceil_mode=False)
    assert pooled.shape == (1, 2, result)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.dims or case.capture == "script"]
)
def test_every_type_in_an_imported_graph_holds_at_other_sizes(name):
    graph, sizes = CASES[name].graph(), {}

    def observe(value, array):
        assert value.dtype == array.dtype.name, value
        for dim, size in zip(value.shape, array.shape, strict=True):
            claimed = sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            assert claimed in (size, None), f"{value} is {array.shape}"

    for inputs in CASES[name].trials():
        sizes.clear()
        execute(graph, inputs, observe=observe)
