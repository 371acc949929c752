"""Importing a function or module and comparing the graph with PyTorch."""

import warnings
from pathlib import Path

import torch
from torch import nn

from modelpress.api import Context, execute
from modelpress.testing import run_stage
from tests.zoo.case import Case, assert_matches

IMAGES = [2, 3, 8, 10]
DYNAMIC = ["batch", 3, "height", "width"]
SIZES = {"batch": 2, "height": 8, "width": 10}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def case_of(source, *inputs):
    """`source` is a module class or a function of one input."""
    factory = source if isinstance(source, type) else lambda: Function(source)
    inputs = list(inputs or [IMAGES])
    names = {dim for entry in inputs if isinstance(entry, list) for dim in entry}
    return Case("case", "", factory, inputs, dims={k: v for k, v in SIZES.items() if k in names})


def imported(source, *inputs, how="trace", context=None):
    """The graph as the importer gives it, before `simplify`."""
    model, context = case_of(source, *inputs).model(), context or Context(Path())
    if how == "export":
        return run_stage("torch-export", model, context)
    return run_stage("torchscript", model, context, mode=how)


def checked(source, *inputs, how="trace"):
    """The simplified graph, once it has matched PyTorch on other inputs without a warning."""
    context = Context(Path())
    graph = run_stage("simplify", imported(source, *inputs, how=how, context=context))
    assert_matches(lambda *arrays: execute(graph, arrays), case_of(source, *inputs))
    assert context.warnings == []
    return graph


def ops_of(block):
    return [node.op for node in block.walk()]


def saved_and_loaded(module, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(module, path)
        return torch.jit.load(path)
