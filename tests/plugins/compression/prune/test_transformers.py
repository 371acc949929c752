"""Pruning transformers: feed-forward channels, heads and layers, and under a budget."""

import numpy as np
import pytest
import timm
import torch
import transformers
from torch import nn

from modelpress.api import InputError, StageError, execute, kl_divergence
from modelpress.testing import import_graph, model_of, run_stage
from tests.plugins.compression.prune.nets import (
    context_of,
    images,
    imported_resnet,
    macs,
    outputs_of,
)
from tests.zoo.case import max_error

RNG = np.random.default_rng(0)
PHOTOS, TOKENS = RNG.standard_normal((20, 3, 16, 16), np.float32), RNG.integers(0, 50, (20, 9))


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


def from_timm():
    sizes = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 4}
    return timm.create_model("vit_tiny_patch16_224", num_classes=5, mlp_ratio=2, **sizes)


def vit():
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    config = transformers.ViTConfig(num_hidden_layers=2, image_size=16, patch_size=4, **sizes)
    return Logits(transformers.ViTForImageClassification(config))


def distilbert():
    config = transformers.DistilBertConfig(
        vocab_size=50, dim=32, n_layers=2, n_heads=4, hidden_dim=64
    )
    return Logits(transformers.DistilBertForSequenceClassification(config))


MODELS = {
    "timm": (from_timm, PHOTOS, ["batch", 3, 16, 16], ("attn.proj", "fc2")),
    "vit": (vit, PHOTOS, [1, 3, 16, 16], ("o_proj", "fc2")),
    "distilbert": (
        distilbert,
        TOKENS,
        {"shape": ["b", "n"], "dtype": "int64"},
        ("out_lin", "lin2"),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_heads_and_channels_that_nothing_reads_go_at_no_loss(name, tmp_path):
    make, samples, spec, readers = MODELS[name]
    torch.manual_seed(0)
    module, unread = make().eval(), 0
    for path, layer in module.named_modules():
        if path.endswith(readers):
            layer.weight.data[:, 8 : 8 + layer.in_features // 2] = 0
            unread += 1
    assert unread == 4
    graph = import_graph(model_of(module, [spec], {"n": 9} if name == "distilbert" else None))
    context = context_of(tmp_path, calibration=samples[1:])
    pruned = run_stage("prune", graph, context, max_kl=1e-9, multiple=8, min_share=0.5)
    heads = [x["query"].shape[1] for x in pruned.nodes if x.op == "scaled_dot_product_attention"]
    assert heads == [2, 2] and sum("64 to 32" in line for line in context.facts["channels"]) == 2
    with torch.no_grad():
        expected = module(torch.tensor(samples[:1])).numpy()
    assert max_error(execute(pruned, [samples[:1]])[0], expected) < 1e-4


def test_a_whole_layer_goes_by_its_name(tmp_path):
    module = from_timm().eval()
    graph = import_graph(model_of(module, [[1, 3, 16, 16]]))
    pruned = run_stage("prune", graph, blocks=["blocks.0"])
    del module.blocks[0]
    with torch.no_grad():
        expected = module(torch.tensor(PHOTOS[:1])).numpy()
    assert max_error(execute(pruned, [PHOTOS[:1]])[0], expected) < 1e-5


@pytest.mark.parametrize("channels", [True, False])
def test_a_wider_budget_prunes_more_and_each_holds(channels, tmp_path):
    graph, tuning, sizes = imported_resnet()[1], images(8, seed=2), []
    for most in (0.0, 0.02, 10.0):
        context = context_of(tmp_path, calibration=images(10), tuning=tuning)
        pruned = run_stage("prune", graph, context, max_kl=most, channels=channels, multiple=4)
        assert (
            kl_divergence(outputs_of(graph, tuning), outputs_of(pruned, tuning)).mean()
            <= most + 1e-7
        )
        sizes.append(macs(pruned))
    assert macs(graph) >= sizes[0] >= sizes[1] > sizes[2]


def test_a_budget_is_refused_without_samples_or_past_named_blocks(tmp_path):
    graph = imported_resnet()[1]
    with pytest.raises(InputError, match="a budget needs samples"):
        run_stage("prune", graph, max_kl=0.1)
    with pytest.raises(StageError, match="without these blocks the graph misses the budget"):
        run_stage("prune", graph, context_of(tmp_path, calibration=images(8)), max_kl=0, blocks=1)
