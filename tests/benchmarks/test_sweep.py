"""The sweep must be able to say "wrong", or its table proves nothing."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.sweep import __main__ as sweep
from benchmarks.sweep.architectures import enliven

SHAPE = [1, 3, 8, 8]


def faded():
    """Like a fresh residual branch, whose last normalization starts at zero."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1))
    nn.init.zeros_(module[1].weight)
    return module.eval()


def test_a_model_that_ignores_its_input_is_not_counted_right():
    result = sweep.Subject(faded(), SHAPE, "torchscript").judge("graph")
    assert result["outcome"] == "failed" and "a fault would hide" in result["reason"]


@pytest.mark.parametrize("fault", [1.05, np.nan])
def test_a_planted_fault_is_wrong(fault):
    enliven(module := faded(), torch.randn(4, *SHAPE[1:]))
    subject = sweep.Subject(module, SHAPE, "torchscript")
    assert subject.judge("onnx")["outcome"] == "right"
    weight = subject.graph.nodes[0]["weight"]
    weight.data = weight.data * np.float32(fault)
    assert subject.judge("onnx")["outcome"] == "wrong"


def test_a_failure_does_not_end_the_sweep_and_resuming_skips_what_is_right(tmp_path, capsys):
    path, results = tmp_path / "results.json", {}
    sweep.sweep(
        [("no_such_model", "graph"), ("squeezenet1_1", "graph")], results, path, "torchscript"
    )
    outcomes = {name: row["graph"]["outcome"] for name, row in json.loads(path.read_text()).items()}
    assert outcomes == {"no_such_model": "failed", "squeezenet1_1": "right"}
    capsys.readouterr()
    arguments = f"--models squeezenet1_1 --targets graph --resume --results {path}".split()
    assert sweep.main(arguments) == 0
    printed = capsys.readouterr()
    assert printed.err == "" and "| **right** |  | 1 |" in printed.out
