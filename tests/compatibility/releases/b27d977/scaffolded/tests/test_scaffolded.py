import numpy as np
import pytest
import torch

from modelpress.api import execute
from modelpress.testing import (
    SMALL_MODELS,
    assert_stage_conforms,
    import_graph,
    model_of,
    run_stage,
)

STAGE = "scaffolded"


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_it_conforms(model):
    assert_stage_conforms(STAGE, model=model)


def test_it_conforms_when_it_changes_weights():
    assert_stage_conforms(STAGE, {"threshold": 0.005}, tolerance=0.05)


@pytest.mark.parametrize(
    ("options", "expected", "lossy"),
    [({}, [0, 0.25, -2], False), ({"threshold": 0.5}, [0, 0, -2], True)],
)
def test_weights_below_the_threshold_become_zero(options, expected, lossy):
    layer = torch.nn.Linear(1, 3, bias=False)
    layer.weight.data = torch.tensor([[1e-40], [0.25], [-2.0]])
    graph = run_stage(STAGE, import_graph(model_of(layer.eval(), [[1, 1]])), **options)
    (output,) = execute(graph, [np.float32([[1]])])
    assert (output.tolist(), graph.lossy) == ([expected], lossy)


def test_a_negative_threshold_is_refused():
    with pytest.raises(ValueError, match="threshold"):
        run_stage(STAGE, None, threshold=-1)
