import pytest

import modelpress
from modelpress.api import execute, load_graph
from modelpress.testing import build
from tests.zoo import CASES, assert_matches, max_error


@pytest.mark.parametrize("name", CASES)
def test_a_build_matches_pytorch(name, tmp_path):
    graph = CASES[name].graph()
    assert_matches(modelpress.load(build("mkldnn", graph, tmp_path / "fp32").folder), CASES[name])


@pytest.mark.filterwarnings("ignore:this CPU has no bf16")
@pytest.mark.parametrize("name", CASES)
def test_a_bf16_build_is_as_close_as_its_simulation(name, tmp_path):
    graph = CASES[name].graph()
    made = build("mkldnn", graph, tmp_path, precision="bf16")
    run, simulation = modelpress.load(made.folder), load_graph(made.simulation_folder)
    inputs = CASES[name].trials()[0]
    outputs = run(*inputs), execute(simulation, inputs), execute(graph, inputs)
    for actual, simulated, exact in zip(*outputs, strict=True):
        assert (actual.dtype, actual.shape) == (exact.dtype, exact.shape)
        assert max_error(actual, exact) <= 2 * max_error(simulated, exact) + 1e-3
