"""Chains of ops on tensors of any rank, so that each op meets its input in any order of axes."""

import numpy as np
import pytest
import torch

import modelpress
from modelpress.testing import import_graph, model_of
from tests.plugins.targets.ncnn.test_random_programs import random_chain
from tests.zoo.case import Function

SEEDS = [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 400))]


def is_stable(step, x):
    """Centring a constant, say, leaves only rounding errors, on which no two runtimes agree."""
    result, nudged = step(x), step(x * (1 + 2e-7 * torch.randn(x.shape)))
    return bool((nudged - result).abs().max() < 2e-5 * result.abs().max())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_chain_matches_torch(seed, write):
    steps, results = random_chain(seed, 6, is_stable)
    # XNNPACK rewrites only what is no output, so half of the chains give just their end.
    first = 0 if seed % 2 else -1

    def chain(x):
        return tuple(x := step(x) for step in steps)[first:]

    folder = write(import_graph(model_of(Function(chain), results[:1]))).folder
    outputs = modelpress.load(folder, 1)(results[0])
    for got, want in zip(outputs, results[1:][first:], strict=True):
        assert got.shape == want.shape
        assert np.abs(got - want.numpy()).max() <= 1e-4 * want.abs().max() + 1e-5
