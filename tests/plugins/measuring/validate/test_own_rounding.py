"""Models that round their own activations: right builds pass, and wrong ones still miss."""

import torch
from torch import nn

from modelpress.api import Context
from modelpress.testing import build, import_graph, model_of, run_stage


class DeepInHalf(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(24)).half()

    def forward(self, x):
        x = x.half()
        for layer in self.layers:
            x = x + layer(x).tanh()
        return x.float()


def test_float16_may_be_computed_in_float32_but_not_with_other_weights(tmp_path):
    model = model_of(DeepInHalf().eval(), [[4, 32]])
    graph = import_graph(model)
    right = build("ncnn", graph, tmp_path / "right")
    weight = next(value for value in graph.constants() if value.parameter == "layers.3.weight")
    weight.data = weight.data * weight.data.dtype.type(1.25)
    wrong = build("ncnn", graph, tmp_path / "wrong")
    found = run_stage("validate", [right, wrong], Context(tmp_path, model)).builds
    assert found["right"].metrics["max_error"] > 1e-3 and found["right"].misses == []
    assert found["wrong"].misses
