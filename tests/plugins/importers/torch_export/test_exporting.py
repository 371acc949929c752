"""The torch-export importer: the same graph as TorchScript, from modules and from files."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import InputError, StageError, execute, map_values
from modelpress.testing import import_graph, model_of
from tests.aten.importing import DYNAMIC, checked, imported, ops_of
from tests.zoo import CASES, assert_matches

TRACEABLE = {name: case for name, case in CASES.items() if case.capture == "trace"}


def description(graph):
    """Everything but the names of values."""
    numbers = {value: index for index, value in enumerate(graph.inputs)}

    def operand(value):
        return numbers[value] if value.data is None else (value.parameter, value.data.tobytes())

    nodes = []
    for node in graph.nodes:
        scope = [(call.path, call.call) for call in node.scope]
        nodes.append((node.op, map_values(node.args, operand), scope))
        numbers.update({value: len(numbers) + i for i, value in enumerate(node.outputs)})
    outputs = [(operand(value), value.type) for value in graph.outputs]
    return nodes, outputs, graph.output_names


@pytest.mark.parametrize("case", TRACEABLE.values(), ids=TRACEABLE)
def test_gives_the_graph_that_torchscript_gives(case):
    assert description(case.graph("torch-export")) == description(case.graph())


def branches(x):
    return torch.cond(x.mean() > 0, lambda x: x.sin() + 1, lambda x: x.relu(), (x,))


def loops(x):
    def again(steps, x):
        return (x.abs().mean() < 5) & (steps < 6)

    return torch.while_loop(again, lambda steps, x: (steps + 1, x * 2), (torch.tensor(0), x))


@pytest.mark.parametrize(("function", "op"), [(branches, "if"), (loops, "loop")])
def test_control_flow_stays(function, op):
    assert op in ops_of(checked(function, DYNAMIC, how="export"))


def test_a_python_branch_on_the_data_is_refused_with_its_line():
    with pytest.raises(StageError, match=r"(?s)test_exporting\.py:\d+.*torch\.cond"):
        imported(lambda x: x if x.sum() > 0 else -x, how="export")


@pytest.mark.parametrize("limit", [1, 5])
def test_a_python_branch_on_a_dynamic_size_is_refused(limit):
    with pytest.raises(StageError, match="froze a dynamic size"):
        imported(lambda x: x if x.shape[0] > limit else -x, DYNAMIC, how="export")


def test_torchscript_is_sent_to_its_own_stage():
    with pytest.raises(InputError, match="torchscript stage"):
        import_graph(CASES["dict_output"].model(), "torch-export")


def from_file(case, path, decomposed):
    model = case.model()
    dynamic = [
        {axis: torch.export.Dim.DYNAMIC for axis, dim in enumerate(spec.shape) if dim in case.dims}
        for spec in model.inputs
    ]
    example = tuple(map(torch.tensor, model.random_inputs()))
    program = torch.export.export(
        model.module, example, dynamic_shapes=dynamic if case.dims else None
    )
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return dataclasses.replace(model, program=torch.export.load(path))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("name", ["dynamic_batch", "nested_outputs", "inplace_assignment"])
def test_a_program_from_a_file(name, decomposed, tmp_path):
    case = CASES[name]
    graph = import_graph(from_file(case, tmp_path / "model.pt2", decomposed), "torch-export")
    assert_matches(lambda *arrays: execute(graph, arrays), case)
    assert graph.output_names == case.graph().output_names
    assert "batch_norm" not in ops_of(graph)


def test_a_size_that_the_program_fixed_cannot_be_dynamic():
    program = torch.export.export(nn.ReLU(), (torch.ones(2, 3),))
    model = dataclasses.replace(model_of(nn.ReLU(), [["batch", 3]]), program=program)
    with pytest.raises(InputError, match=r"'batch'.*fixed size 2"):
        import_graph(model, "torch-export")


@pytest.mark.filterwarnings("ignore")
def test_the_torchscript_stage_takes_a_program_too():
    module, x = nn.Linear(3, 2), torch.randn(2, 3)
    program = torch.export.export(module, (x,))
    model = dataclasses.replace(model_of(program.module(), [x]), program=program)
    np.testing.assert_allclose(
        execute(import_graph(model), [x.numpy()])[0], module(x).detach(), 1e-5
    )
