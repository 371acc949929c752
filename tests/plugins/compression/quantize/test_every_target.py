"""Models that default int8 once ruined, built for each target and compared with PyTorch."""

import functools
import importlib

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import Context
from modelpress.testing import build, import_graph, model_of, run_stage, split_of

CASES = ("boxes_with_scores", "log_mel", "mixed_scale_inputs")


def case_named(name):
    return importlib.import_module(f"tests.plugins.compression.quantize.cases.{name}")


@functools.cache
def quantized(name, scheme):
    case = case_named(name)
    graph = import_graph(model_of(case.model(), [list(x.shape) for x in case.sample(0)]))
    inputs = [torch.cat(x).numpy() for x in zip(*map(case.sample, range(100, 220)), strict=True)]
    context = Context(None, splits={"calibration": split_of(*inputs)})
    return run_stage("quantize", graph, context, scheme=scheme)


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn", "ncnn", "litert"])
@pytest.mark.parametrize("name", CASES)
def test_each_part_of_the_output_errs_by_a_small_share_of_its_spread(name, target, tmp_path):
    case, graph = (
        case_named(name),
        quantized(name, target if target in ("ncnn", "litert") else "affine"),
    )
    assert any(value.quantized for value in graph.constants())
    run, model = modelpress.load(build(target, graph, tmp_path).folder, 1), case.model()
    trials = [case.sample(seed) for seed in range(2, 34)]
    expected = np.concatenate([model(*inputs).detach().numpy() for inputs in trials])
    actual = np.concatenate([np.array(run(*(x.numpy() for x in inputs))[0]) for inputs in trials])
    for part in getattr(case, "PARTS", [slice(None)]):
        error = np.sqrt(np.square(actual - expected)[:, part].mean())
        assert error <= 0.15 * np.sqrt(expected[:, part].var(0).mean())
