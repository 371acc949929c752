"""Scripted control flow, containers and library layers."""

from typing import NamedTuple

import pytest
import torch
from torch import nn

from modelpress.api import StageError, execute
from modelpress.testing import import_graph, model_of
from tests.aten.importing import DYNAMIC, case_of, checked, imported, ops_of, saved_and_loaded
from tests.zoo import CASES, assert_matches


def early_returns(x):
    if x.mean() > 0.4:
        return x + 1
    y = x * 2
    if y.mean() < -0.5:
        return y[:, :1]
    return y.relu()


def break_and_continue(x):
    total = x * 0
    for row in range(x.size(2)):
        if x[0, 0, row, 0] < 0:
            continue
        total = total + x[:, :, row : row + 1]
        if total.mean() > 2:
            break
    return total


def writes_in_a_loop(x):
    out = torch.zeros_like(x)
    top = out[:, :, 0]
    total = torch.zeros_like(top)
    for row in range(x.size(2)):
        total += x[:, :, row]
        out[:, :, row] = total
    return out, top * 2, total


def nested_loops_with_a_growing_tensor(x):
    grown, count = x[:, :, :1, 0], 0.5
    for _ in range(x.size(0)):
        for column in range(1, x.size(3), 4):
            grown = torch.cat([grown, x[:, :, :1, column]], 2)
            count += column
    return grown * count


def conditional_append(x):
    kept = [x[:, 0]]
    for channel in range(3):
        if x[:, channel].mean() > 0:
            kept.append(x[:, channel] + kept[-1])
    return torch.stack(kept), len(kept)


def list_indexed_by_the_data(x):
    index = int(x.mean() > 0)
    return [x * 2, x - 1][index] * [3.0, 4.0][index]


def long_loop(x):
    for _ in range(600):
        x = x * 0.999
    return x


def checks_its_input(x):
    if x.size(2) > 100:
        raise ValueError("too tall")
    assert x.size(0) > 0
    return x + 1


def sizes_from_a_tensor(x):
    sizes: list[int] = (x.mean((0, 2, 3)) > 0).long().tolist()
    return nn.functional.adaptive_avg_pool2d(x, (1, 1)).repeat(1, 1, sizes[0] + 1, 1)


def dictionaries(x):
    named = {"z": x + 1}
    named["a" + str(x.dim())] = named["z"] * 2
    if x.mean() > 0:
        named["z"] = -x
    return named


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor | None


def named_tuples(x):
    pair = Pair(x.relu(), None)
    second = pair.second
    return Pair(pair.first + 1, x if second is None else second)


@pytest.mark.parametrize(
    "function",
    [
        early_returns,
        break_and_continue,
        writes_in_a_loop,
        nested_loops_with_a_growing_tensor,
        conditional_append,
        list_indexed_by_the_data,
        long_loop,
        sizes_from_a_tensor,
        dictionaries,
        named_tuples,
    ],
)
def test_matches_pytorch_on_every_path(function):
    assert not any("::" in op for op in ops_of(checked(function, DYNAMIC, how="script")))


def test_checks_on_the_input_leave_no_branch():
    assert ops_of(checked(checks_its_input, DYNAMIC, how="script")) == ["add"]


def test_what_shapes_decide_leaves_no_blocks():
    assert not any(node.blocks for node in CASES["static_script"].graph().walk())


def test_outputs_are_named_in_insertion_order():
    assert imported(dictionaries, how="script").output_names == ["z", "a4"]


def maybe_aliased(x):
    y = x * 2
    chosen = y if x.mean() > 0 else -x
    chosen.add_(1)
    return y


def changes_rank(x):
    return x if x.mean() > 0 else x[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [(maybe_aliased, "may or may not have changed"), (changes_rank, "same dtype and rank")],
)
def test_refuses_what_a_graph_cannot_tell(function, cause):
    with pytest.raises(StageError, match=cause):
        imported(function, how="script")


def test_code_that_does_not_compile_gets_a_way_out():
    with pytest.raises(StageError, match="mode: trace"):
        imported(lambda x: sum(item for item in {1, 2}) * x, how="script")


@pytest.mark.parametrize(
    "name",
    [
        "residual_network",
        "cross_attention",
        "transformer_encoder",
        "dynamic_text",
        "lstm_bidirectional",
    ],
)
def test_library_layers_script(name):
    case = CASES[name]
    graph = import_graph(case.model(), mode="script")
    assert_matches(lambda *arrays: execute(graph, arrays), case)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["dynamic_batch", "transformer_encoder", "integer_arithmetic"])
def test_a_trace_from_a_file(name, tmp_path):
    case, model = CASES[name], CASES[name].model()
    with torch.no_grad():
        traced = torch.jit.trace(model.module, tuple(map(torch.tensor, model.random_inputs())))
    loaded = model_of(saved_and_loaded(traced, tmp_path / "model.pt"), case.inputs, case.dims)
    graph, inputs = import_graph(loaded), case.trials()[0]
    torch.testing.assert_close(execute(graph, inputs), loaded.run(inputs))


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Dropout(0.5))

    def forward(self, x):
        return self.block(x)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_made_in_training_mode_is_refused_by_layer():
    traced = torch.jit.trace(Noisy(), torch.ones(2, 3, 8, 10), check_trace=False).eval()
    with pytest.raises(StageError, match=r"layer 'block\.0'.*training mode"):
        import_graph(model_of(traced, case_of(Noisy).inputs))
