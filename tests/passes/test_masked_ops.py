import numpy as np
import pytest
import torch
import torch.nn.functional as F

from modelpress.api import densify_masked_ops, execute, run_passes
from tests.zoo import Case, assert_matches
from tests.zoo.case import Function

TABLE = torch.arange(12.0).reshape(3, 4)
SHAPES = {"fixed": ([2, 9, 4], {}), "dynamic": (["b", "t", 4], {"b": 2, "t": 9})}


def assigned(mask_of, function):
    def assign(x):
        y, mask = x * 2, mask_of(x)
        y[mask] = function(x[mask])
        return y

    return assign


def elements(x):
    return x > 0.2


def rows(x):
    return x[..., 0] > 0


def columns(x):
    y, mask = x * 2, rows(x)
    y[:, mask[0]] += x[:, mask[0]]
    y[mask, 1] = x[mask, 2]
    return y


def looked_up(x):
    y, labels = x * 2, torch.where(rows(x), (x[..., 1] > 0).long() * 2, -100)
    y[labels >= 0] = F.embedding(labels[labels >= 0], TABLE)
    return y


def divided(x):
    y = (x * 3).long()
    y[y != 0] = 12 // y[y != 0]
    return y


def added(x):
    index = rows(x)[0].nonzero().squeeze(1)
    return x.index_add(1, index, x[:, index].exp())


DENSE = {
    "logarithm": assigned(elements, torch.log),
    "domain without 1": assigned(lambda x: x < 0.2, lambda v: (0.3 - v).sqrt()),
    "op of torch": assigned(elements, torch.log1p),
    "rows": assigned(rows, lambda v: F.normalize(v.softmax(1) + TABLE[0], dim=1)),
    "row broadcast": assigned(rows, lambda v: v.amax(1, keepdim=True)),
    "rows rearranged": assigned(rows, lambda v: torch.cat([v[:, 2:], -v[:, :2]], 1)),
    "standardized": assigned(elements, lambda v: (v - v.mean()) / v.std()),
    "coordinates": assigned(lambda x: torch.where(x > 0.2), torch.sqrt),
    "smaller mask": assigned(lambda x: torch.where(x[:, 1:, 1:] > 0), torch.square),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.masked_select(x > 0).sqrt()),
    "columns": columns,
    "ignored labels": looked_up,
    "integer division": divided,
    "index_add": added,
}


def case_of(function, shapes="fixed"):
    shape, dims = SHAPES[shapes]
    return Case("masked", "", lambda: Function(function), [shape], dims=dims)


def has_nonzero(graph):
    return any(node.op == "nonzero" for node in graph.walk())


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("name", DENSE)
def test_no_size_depends_on_the_mask_and_no_value_is_nan(name, shapes):
    case = case_of(DENSE[name], shapes)
    graph = case.graph()
    assert not has_nonzero(graph)

    def observe(value, array):
        assert np.isfinite(array).all(), value

    assert_matches(lambda *inputs: execute(graph, inputs, observe=observe), case)


@pytest.mark.parametrize("number", [-1.0, 3.0])
def test_a_mask_may_choose_all_or_nothing(number):
    x = torch.full((2, 9, 4), number)
    (got,) = execute(case_of(DENSE["logarithm"]).graph(), [x.numpy()])
    assert np.allclose(got, DENSE["logarithm"](x))


@pytest.mark.parametrize(
    "function",
    [
        assigned(elements, lambda v: v.cumsum(0)),
        assigned(elements, lambda v: v.flip(0)),
        assigned(rows, lambda v: v.softmax(0)),
        assigned(rows, lambda v: v @ v.T @ v),
        assigned(elements, lambda v: v + torch.arange(v.shape[0])),
        lambda x: x[x > 0],
    ],
)
def test_what_needs_the_order_or_the_number_of_the_rows_stays(function):
    case = case_of(function)
    graph = case.graph()
    assert not densify_masked_ops(graph, with_layers=True) and has_nonzero(graph)
    assert_matches(lambda *inputs: execute(graph, inputs), case)


def test_a_layer_runs_at_every_place_only_on_request():
    case = case_of(assigned(rows, lambda v: F.linear(v, TABLE.T @ TABLE)))
    graph = case.graph()
    assert has_nonzero(graph)
    assert run_passes(graph, [lambda graph: densify_masked_ops(graph, with_layers=True)])
    assert not has_nonzero(graph)
    assert_matches(lambda *inputs: execute(graph, inputs), case)
