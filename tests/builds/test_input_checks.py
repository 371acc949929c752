"""A build refuses the indices that PyTorch refuses and no others, and NaN unless it is meant."""

import functools
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress import InputError
from modelpress.testing import import_graph, model_of

NAN = float("nan")


class Reading(nn.Module):
    def __init__(self, forward):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.types = nn.Embedding(10, 4), nn.Embedding(2, 4)
        self.bag, self.head = nn.EmbeddingBag(10, 4), nn.Linear(3, 2)
        self.register_buffer("offsets", torch.tensor([0, 3, 6]))
        self.function = forward

    def forward(self, x, other):
        return self.function(self, x, other)


def ids(*shape):
    return {"shape": list(shape or (1, 3)), "dtype": "int64"}


@functools.cache
def imported(forward, dtype="int64"):
    spec = ids() | {"dtype": dtype}
    model = model_of(Reading(forward).eval(), [spec | {"name": "x"}, ids() | {"name": "other"}])
    return model, import_graph(model)


def refusals(run, model, trials):
    """How many PyTorch refuses. The build must refuse those, and match it on the rest."""
    count = 0
    for inputs in trials:
        try:
            want = model.module(*map(torch.tensor, inputs)).detach()
        except (IndexError, RuntimeError):
            count += 1
            with pytest.raises(InputError, match=r"layer '.*' the index -?\d+, and it takes"):
                run(*inputs)
        else:
            np.testing.assert_allclose(run(*inputs)[0], want, atol=1e-5, err_msg=str(inputs))
    return count


def trials(dtype="int64"):
    for place, id in itertools.product((0, 2), (-11, -10, -2, -1, 0, 1, 2, 3, 4, 9, 10, 11)):
        x, zeros = np.ones((1, 3), np.int64), np.zeros((1, 3), np.int64)
        x[0, place] = id
        yield x.astype(dtype), zeros
        yield zeros.astype(dtype) + 1, x


def words_and_types(m, x, other):
    return m.words(x.view(-1)) + m.types(other.int())[0]


def test_ids_outside_the_vocabulary_are_refused_on_every_target(target, write):
    model, graph = imported(words_and_types)
    assert refusals(modelpress.load(write(target, graph)), model, trials()) == 32


READERS = {
    "offset": lambda m, x, other: m.words(x - 1),
    "offset_by_field": lambda m, x, other: m.words(x + m.offsets),
    "sum_of_inputs": lambda m, x, other: m.words(2 * x + other),
    "sliced": lambda m, x, other: m.words(x[:, 1:]),
    "column": lambda m, x, other: m.words(x.t().unbind()[0]) + m.types(x.split(1, 1)[2]),
    "joined": lambda m, x, other: m.words(torch.cat([x, other], 1).flip(1).expand(2, -1)),
    "clamped_below": lambda m, x, other: m.words(x.clamp(min=0)),
    "masked": lambda m, x, other: m.words(x.masked_fill(x == -1, 0)),
    "multiplied_by_mask": lambda m, x, other: m.words(x * (x >= 0)),
    "bag": lambda m, x, other: m.bag(x),
    "plain_indexing": lambda m, x, other: m.words.weight[x],
    "gathered": lambda m, x, other: m.words.weight.t().gather(1, x),
}


@pytest.mark.parametrize("name", READERS)
def test_ids_are_followed_to_their_table(name, write):
    model, graph = imported(READERS[name])
    assert refusals(modelpress.load(write("mkldnn", graph)), model, trials())


def test_ids_that_come_as_floats_are_followed(write):
    model, graph = imported(lambda m, x, other: m.words(x.long()), "float32")
    halves = [(x + np.float32(0.5), other) for x, other in trials("float32")]
    assert refusals(modelpress.load(write("openvino", graph)), model, halves)


def test_hashed_ids_are_never_refused(write):
    model, graph = imported(lambda m, x, other: m.words(x % 10))
    assert not refusals(modelpress.load(write("openvino", graph)), model, trials())


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(10, 4)

    def forward(self, x, other):
        if bool(other.sum() > 0):
            return self.words(torch.zeros_like(x))
        return self.words(x)


def test_a_lookup_in_a_branch_counts_only_if_the_branch_runs(write):
    model = model_of(Branching().eval(), [ids(), ids()])
    run = modelpress.load(write("openvino", import_graph(model, mode="script")))
    bad = np.int64([[1, -1, 2]])
    assert refusals(run, model, [(bad, bad * 0), (bad, bad * 0 + 1)]) == 1


def test_a_text_longer_than_the_table_of_positions_is_refused(write):
    module = Reading(lambda m, x, other: m.words(torch.arange(x.shape[1])) + m.types(x))
    model = model_of(module.eval(), [ids(1, "length"), ids()], {"length": 4})
    run = modelpress.load(write("openvino", import_graph(model)))
    texts = [(np.ones((1, n), np.int64), np.ones((1, 3), np.int64)) for n in (10, 11)]
    assert refusals(run, model, texts) == 1


def computed_ids(m, x, other):
    return m.words((x.exp() / 100).long())


@pytest.mark.parametrize("target", ["onnx", "mkldnn", "pnnx", "litert"])
def test_a_runtimes_own_complaint_about_an_index_is_an_input_error(target, write):
    run = modelpress.load(write(target, imported(computed_ids, "float32")[1]))
    with pytest.raises(InputError, match="leads to an index outside its table"):
        run(np.float32([[0, 9, 0]]), np.zeros((1, 3), np.int64))


def rectified(m, x, other):
    return m.head(x).relu()


def test_nan_is_refused_on_every_target_and_infinity_is_not(target, write):
    run = modelpress.load(write(target, imported(rectified, "float32")[1]))
    other = np.zeros((1, 3), np.int64)
    run(np.float32([[-np.inf, np.inf, 0]]), other)
    with pytest.raises(InputError, match=r"the input 'x' of .* holds NaN"):
        run(np.float32([[np.inf, NAN, 0]]), other)


MEANT = {
    "nan_to_num": lambda m, x, other: m.head((2 * x).nan_to_num()),
    "unequal_to_itself": lambda m, x, other: m.head(torch.where(x != x, 0, x)),
    "isfinite": lambda m, x, other: m.head(x.isfinite().float()),
    "masked": lambda m, x, other: m.head(x.masked_fill(other > 0, 0)),
    "kept_if_positive": lambda m, x, other: m.head(torch.where(x > 0, x, 0)),
    "sliced_off": lambda m, x, other: x[:, :2].relu(),
}


@pytest.mark.parametrize(
    ("target", "name"), [*itertools.product(["onnx"], MEANT), ("ncnn", "masked")]
)
def test_a_model_that_handles_nan_takes_it(target, name, write):
    model, graph = imported(MEANT[name], "float32")
    inputs = np.float32([[1, 2, NAN]]), np.int64([[0, 0, 1]])
    assert not refusals(modelpress.load(write(target, graph)), model, [inputs])


@pytest.mark.parametrize(
    ("target", "name"),
    [("onnx", "sliced_off"), ("ncnn", "unequal_to_itself"), ("onnx", "threshold")],
)
def test_nan_that_the_build_would_not_handle_after_all_is_refused(target, name, write):
    forward = MEANT.get(name, lambda m, x, other: m.head(nn.functional.threshold(x, 0.5, 0)))
    run = modelpress.load(write(target, imported(forward, "float32")[1]))
    with pytest.raises(InputError, match="holds NaN"):
        run(np.float32([[1, NAN, 2]]), np.zeros((1, 3), np.int64))
