"""`merge-tokens`, against the same method written in PyTorch."""

from pathlib import Path

import numpy as np
import pydantic
import pytest
import timm
import torch
import transformers
from torch import nn
from torch.nn import functional

import modelpress
from modelpress.api import (
    Budget,
    BudgetOptions,
    Context,
    InputError,
    Judge,
    StageError,
    execute,
    kl_divergence,
    macs_by_node,
)
from modelpress.testing import (
    assert_stage_conforms,
    build,
    import_graph,
    model_of,
    run_stage,
    split_of,
)
from modelpress_plugins.compression.merge_tokens.merging import LEAD, SHARPNESS
from tests.zoo.case import max_error

IMAGES = np.random.default_rng(0).standard_normal((12, 3, 32, 32), np.float32)
SIZES = {"img_size": 32, "patch_size": 4, "embed_dim": 16, "depth": 3, "num_heads": 2}
CONFIG = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
CONFIG |= {"intermediate_size": 32, "image_size": 32, "patch_size": 4}


def vit(name="vit_tiny_patch16_224", **options):
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=5, **SIZES, **options).eval()
    for weight in module.parameters():  # At timm's own scale, attention is nearly even.
        if weight.ndim > 1:
            nn.init.normal_(weight, std=0.3)
    return module


class First(nn.Module):
    def __init__(self, name, config):
        super().__init__()
        self.model = getattr(transformers, name)(config).eval()

    def forward(self, x):
        return self.model(x)[0]


def graph_of(module, batch=1):
    return import_graph(model_of(module.eval(), [[batch, 3, 32, 32]]))


def macs(graph):
    return sum(macs_by_node(graph).values())


@pytest.fixture
def context(tmp_path):
    return Context(tmp_path, splits={"calibration": split_of(IMAGES[:6])})


@torch.no_grad()
def merged_by_hand(module, image, counts):
    x = module._pos_embed(module.patch_embed(image[None]))[0]
    patches = torch.ones(len(x))
    for number, block in enumerate(module.blocks):
        q, k, v = block.attn.qkv(block.norm1(x)).reshape(len(x), 3, 2, -1).permute(1, 2, 0, 3)
        attention = (q @ k.mT * block.attn.scale + patches.log()).softmax(-1)
        x = x + block.attn.proj((attention @ v).transpose(0, 1).flatten(1))
        if count := counts.get(f"blocks.{number}.attn"):
            query = q[:, :1] if module.global_pool == "token" else q.mean(1, keepdim=True)
            attended = (query @ k.mT * block.attn.scale + patches.log()).softmax(-1).sum(0)[0]
            keys = functional.normalize(k.transpose(0, 1).flatten(1), dim=1)
            leads = ((attended[1:] / attended[:, None]).log() / LEAD).clamp(0, 1)
            errors = attended * (1.0001 - (keys @ keys[1:].T - 2 * (1 - leads)).amax(1))
            order = [0, *(errors[1:].argsort(descending=True) + 1).tolist()]
            kept = order[:count]
            pulls = (attended * patches).sqrt()
            pulled = torch.cat([x, x.norm(dim=1, keepdim=True), x[:, :1] ** 0], 1) * pulls[:, None]
            sums, held = pulled[kept], patches[kept]
            for token in order[count:]:
                shares = (SHARPNESS * keys[kept[1:]] @ keys[token]).softmax(0)
                sums[1:] += shares[:, None] * pulled[token]
                held[1:] += shares * patches[token]
            lengths = sums[:, -2:-1] / sums[:, -1:]
            x, patches = functional.normalize(sums[:, :-2], dim=1) * lengths, held
        x = x + block.mlp(block.norm2(x))
    x = module.norm(x)
    pooled = x[0] if module.global_pool == "token" else patches[1:] @ x[1:] / patches[1:].sum()
    return module.head(module.fc_norm(pooled)).numpy()


@pytest.mark.parametrize(("pool", "batch"), [("token", 1), ("token", "batch"), ("avg", 3)])
def test_it_computes_what_the_method_does_in_pytorch(pool, batch, context):
    module, images = vit(global_pool=pool), IMAGES[-1 if batch == 1 else -3 :]
    graph = graph_of(module, batch)
    context.splits = {"tuning": split_of(IMAGES[:3], fixed_batch=3 if batch == 3 else 1)}
    merged = run_stage("merge-tokens", graph, context, macs=0.7)
    counts = {line.split()[-1]: int(line.split()[0]) for line in context.facts["tokens"]}
    expected = np.stack([merged_by_hand(module, torch.tensor(x), counts) for x in images])
    assert max_error(execute(merged, [images])[0], expected) < 1e-4
    assert max_error(execute(graph, [images])[0], expected) > 1e-3
    assert merged.lossy and 0.55 < macs(merged) / macs(graph) <= 0.7


FAMILIES = {
    "timm deit": lambda: vit("deit_tiny_distilled_patch16_224"),
    "timm dinov2": lambda: vit("vit_small_patch14_reg4_dinov2"),
    "timm clip": lambda: vit("vit_base_patch32_clip_quickgelu_224"),
    "timm siglip": lambda: vit("vit_base_patch16_siglip_224"),
    "vit": lambda: First("ViTForImageClassification", transformers.ViTConfig(**CONFIG)),
    "deit": lambda: First(
        "DeiTForImageClassificationWithTeacher", transformers.DeiTConfig(**CONFIG)
    ),
    "dinov2": lambda: First("Dinov2ForImageClassification", transformers.Dinov2Config(**CONFIG)),
    "clip": lambda: First("CLIPVisionModelWithProjection", transformers.CLIPVisionConfig(**CONFIG)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_merging_equal_patches_changes_nothing(family):
    """Without position embeddings, the patches of a plain image are one and the same token."""
    module = FAMILIES[family]()
    for name, weight in module.named_parameters():
        if "pos_embed" in name or "position_embedding" in name:
            nn.init.zeros_(weight)
    graph = graph_of(module, "batch")
    merged = run_stage("merge-tokens", graph, macs=0.8)
    plain = IMAGES[:3, :, :1, :1] * np.ones((32, 32), np.float32)
    with torch.no_grad():
        expected = module(torch.tensor(plain)).numpy()
    assert macs(merged) <= 0.8 * macs(graph)
    assert max_error(execute(merged, [plain])[0], expected) < 1e-3


@pytest.fixture(scope="module")
def merged():
    return run_stage("merge-tokens", graph_of(vit()), macs=0.7)


@pytest.mark.parametrize("target", ["onnx", "openvino", "mkldnn", "ncnn", "pnnx", "litert"])
def test_every_target_builds_it(merged, target, tmp_path):
    run = modelpress.load(build(target, merged, tmp_path).folder, 1)
    assert max_error(run(IMAGES[:1])[0], execute(merged, [IMAGES[:1]])[0]) < 1e-3


def test_a_wider_budget_merges_more_and_each_holds(context):
    graph, samples = graph_of(vit(), "batch"), IMAGES[:6]
    sizes = [macs(graph)]
    for most in (0.001, 0.03):
        merged = run_stage("merge-tokens", graph, context, max_kl=most)
        found = kl_divergence(execute(graph, [samples])[0], execute(merged, [samples])[0]).mean()
        assert found <= most and found == pytest.approx(context.facts["tuning_kl"], abs=1e-5)
        sizes.append(macs(merged))
    assert sizes[0] >= sizes[1] > sizes[2]
    assert macs(run_stage("merge-tokens", graph, context, max_kl=0)) == macs(graph)
    assert "allows no merging" in context.warnings[-1]


class Mapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = vit(), nn.Conv2d(16, 2, 3)

    def forward(self, x):
        return self.head(self.body.forward_features(x)[:, 1:].mT.reshape(1, 16, 8, 8))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: vit(global_pool=""), "every token is in the output 'output'.*model.outputs"),
        (Mapped, r"reshape \(layer .*\) depends on the tokens' places"),
        (lambda: vit(global_pool="max"), "depends on the tokens' places"),
        (lambda: nn.Conv2d(3, 4, 3), "no residual self-attention"),
    ],
)
def test_it_declines_with_the_reason(make, reason):
    with pytest.raises(InputError, match=f"no tokens can be merged: .*{reason}"):
        run_stage("merge-tokens", graph_of(make()), macs=0.7)


def test_goals_that_cannot_be_met_are_refused(context):
    graph = graph_of(vit())
    with pytest.raises(StageError, match=r"cannot reach 0.01 .* has 0.\d+"):
        run_stage("merge-tokens", graph, macs=0.01)
    with pytest.raises(InputError, match="a budget needs samples"):
        run_stage("merge-tokens", graph)
    with pytest.raises(pydantic.ValidationError, match="only one goal"):
        run_stage("merge-tokens", graph, macs=0.5, max_kl=0.1)
    with pytest.raises(InputError, match="Put it before quantize"):
        run_stage("merge-tokens", run_stage("quantize", graph, context, budget=None), macs=0.5)


def test_it_conforms():
    model = model_of(vit(), [[1, 3, 32, 32]])
    assert_stage_conforms("merge-tokens", {"macs": 0.9}, model=model, tolerance=1.0)


def test_merged_int8_builds_pass_validation(project):
    torch.jit.trace(vit(), torch.tensor(IMAGES[:1])).save(project.folder / "vit.pt")
    rng = np.random.default_rng(0)
    images = rng.normal(rng.normal(size=(30, 3, 1, 1)), 0.3, (30, 3, 32, 32))
    np.savez(project.folder / "samples.npz", input=images.astype(np.float32))
    stages = ["torchscript", "simplify", {"uses": "merge-tokens", "macs": 0.8}, "onnx"]
    model = {"uses": "file", "path": "vit.pt", "inputs": [[1, 3, 32, 32]]}
    project.write_recipe(
        [*stages, {"uses": "quantize", "budget": None}, "openvino", "validate"], model=model
    )
    builds = project.run()["builds"]
    assert [(x["verdict"], x["misses"]) for x in builds.values()] == [("passed", [])] * 2
    assert builds["openvino"]["precision"] == "int8"


def test_only_the_default_budget_ignores_which_tokens_go(merged):
    other = merged.copy()
    for node in other.nodes:
        if node.op == "topk":
            node.update(largest=False)
    split, inputs = split_of(IMAGES[:4], fixed_batch=1), [IMAGES[:1]]
    assert not np.allclose(execute(other, inputs)[0], execute(merged, inputs)[0], atol=1e-3)
    judge = Judge(merged, split, split, Context(Path()).task)
    default, own = (Budget(BudgetOptions(**x), judge, print) for x in ({}, {"max_kl": 1}))
    assert default.measure(other).distance < 1e-4 < 1e-2 < own.measure(other).distance


def test_a_models_own_ranking_is_never_held_fixed():
    class Ranking(nn.Module):
        def forward(self, x):
            return x.flatten(1)[:, :10].topk(10).indices.float()

    graph, split = graph_of(Ranking()), split_of(IMAGES[:4], fixed_batch=1)
    graph.lossy, other = True, graph.copy()
    next(node for node in other.nodes if node.op == "topk").update(largest=False)
    judge = Judge(graph, split, split, Context(Path()).task)
    assert judge.error(other, same_merges=True).distance > 1
