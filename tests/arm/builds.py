"""Builds of the zoo's cases for the ARM tests, made as a recipe with or without `data` would."""

import numpy as np
import torch
from torch import nn

from modelpress.api import Context
from modelpress.builds.build import build_in
from modelpress.builds.writing import complete_build
from modelpress.ir.storage import save_graph
from modelpress.sources.samples import Batch, Samples, Split
from modelpress.testing import model_of, run_stage
from tests.arm.running import Job
from tests.zoo import Case, max_error


class Calls(Samples):
    """Each sample is all the inputs of a call, so that any model can have samples."""

    labelled = False

    def __init__(self, calls):
        self.calls = calls

    def __len__(self):
        return len(self.calls)

    def batch(self, indices):
        return Batch(list(self.calls[indices[0]]))


def split_of_calls(calls):
    return Split(Calls(calls), range(len(calls)), 1)


def samples_of(case, count=4):
    """Inputs like the case's trials, and none of those."""
    model = model_of(case.module(), case.inputs, case.dims)
    return [model.random_inputs(seed) for seed in range(100, 100 + count)]


def build_with_data(target, graph, calls, folder, **options):
    """Without `calls`, the target has no data."""
    context = Context(
        folder / "build", splits={"evaluation": split_of_calls(calls)} if calls else {}
    )
    context.folder.mkdir(parents=True)
    written = run_stage(target, graph, context, **options)
    complete_build(folder, written, graph, model_of(nn.Identity(), [[1]]))
    save_graph(graph, folder / "graph")
    return build_in(folder, folder.name, folder / "graph")


def job_of(case, built):
    return Job(built.folder, case.trials())


def error_of(case, result):
    """The largest `max_error` against PyTorch. NaN, infinity and another shape are infinite."""
    assert result.failure is None, result.failure
    source = model_of(case.module(), case.inputs, case.dims)
    return max(
        max_error(got, want) if got.shape == want.shape else np.inf
        for inputs, outputs in zip(case.trials(), result.outputs, strict=True)
        for got, want in zip(outputs, source.run(inputs), strict=True)
    )


class SmallGpt2(nn.Module):
    def __init__(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        sizes = {"vocab_size": 200, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4}
        config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.1)
        self.gpt2 = GPT2LMHeadModel(config)

    def forward(self, tokens):
        mask = (tokens != 0).to(torch.int64)
        return self.gpt2(tokens, attention_mask=mask, use_cache=False).logits


GPT2 = Case("gpt2", "", SmallGpt2, [{"shape": [1, 12], "dtype": "int64"}])
