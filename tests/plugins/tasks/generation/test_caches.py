"""Builds with a key-value cache, against transformers."""

import itertools
import json

import numpy as np
import onnx
import openvino
import pytest
import torch

import modelpress
from modelpress.api import Declined, Decoding, cached_parts
from modelpress.testing import import_graph, model_of, run_stage
from tests.fork_server import run_python
from tests.plugins.tasks.generation.tiny import FAMILIES, VOCABULARY, Subject, text, tokenizer
from tests.plugins.tasks.tiny_text import context_of, samples_of

TARGETS = ("onnx", "openvino")
QUICK = ("llama", "mistral", "gpt2", "gpt_neox", "t5")
CACHED = [
    pytest.param(family, marks=[] if family in QUICK else [pytest.mark.slow])
    for family in FAMILIES
    if family not in ("bloom", "bart")
]
TOKENS = np.random.default_rng(0).integers(3, VOCABULARY, 270).tolist()
ENDS = (1, 2, 9, 10, 255, 256, 257, 270)
"""Past a sliding window, and past the first buffer of the cache."""


def stepped(build, inputs=()):
    step = build.decoder(inputs)
    return np.stack([step(TOKENS[a:b]) for a, b in itertools.pairwise((0, *ENDS))])


def assert_close(actual, expected, share=2e-4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", CACHED)
def test_steps_give_transformers_logits_and_text(subject_of, family, target):
    subject = subject_of(family)
    build = subject.loaded(target)
    assert build.info.details["parts"]
    is_paired = subject.module.config.is_encoder_decoder
    inputs = build.task().prepare([text(9)]) if is_paired else ()
    expected = subject.logits(TOKENS, inputs[0][0].tolist() if is_paired else None)
    assert_close(stepped(build, inputs), expected[np.array(ENDS) - 1])
    assert_close(build.logits(TOKENS, *inputs[:2]), expected)
    assert build.predict(text(5), max_new_tokens=20) == subject.generated(text(5), 20)


@pytest.mark.parametrize("target", TARGETS)
def test_a_build_still_takes_padded_batches(llama, target):
    ids, mask = np.array([TOKENS[:7], TOKENS[7:14]]), np.array([[0, 0, *[1] * 5], [1] * 7])
    (logits,) = llama.loaded(target)(ids, mask)
    assert_close(logits[mask > 0], llama.model.run([ids, mask])[0][mask > 0])


@pytest.mark.parametrize("target", TARGETS)
def test_sequences_do_not_disturb_each_other(llama, target):
    first, second = llama.loaded(target).decoder(), llama.loaded(target).decoder()
    first(TOKENS[:3]), second(TOKENS[5:9])
    assert_close(first(TOKENS[3:4]), llama.logits(TOKENS[:4])[-1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ["llama", "t5"])
def test_the_parts_share_their_weights(subject_of, family, target):
    subject = subject_of(family)
    largest = max(file.stat().st_size for file in subject.loaded(target).folder.iterdir())
    assert largest < 1.05 * 4 * sum(weight.numel() for weight in subject.module.parameters())


def ops_in(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def test_onnx_fuses_attention_rotation_and_norms(llama):
    ops = ops_in(llama.loaded("onnx").folder / "decoder.onnx")
    assert ops.count("GroupQueryAttention") == 2
    assert ops.count("SkipSimplifiedLayerNormalization") == 4
    assert not {"Softmax", "Neg", "Expand"} & set(ops)


def test_openvino_fuses_attention_with_its_cache(llama):
    folder, core = llama.loaded("openvino").folder, openvino.Core()
    compiled = core.compile_model(
        core.read_model(folder / "decoder.xml", folder / "model.bin"), "CPU"
    )
    ops = compiled.get_runtime_model().get_ordered_ops()
    kinds = [op.get_rt_info()["layerType"].astype(str) for op in ops]
    assert kinds.count("ScaledDotProductAttention") == 2
    assert kinds.count("RoPE") == 4
    assert not {"MatMul", "Softmax"} & set(kinds)


def test_cross_attention_keys_are_the_encoders(subject_of):
    subject = subject_of("t5")
    parts = cached_parts(subject.graph, subject.loaded("onnx").task().decoding)
    keys = "decoder.block.0.layer.1.EncDecAttention.k"
    assert keys in {node.layer for node in parts.encoder.nodes}
    assert keys not in {node.layer for node in parts.decoder.nodes}


GENAI = """
import json, sys
import onnxruntime_genai as og

model = og.Model(sys.argv[1])
words, settings = og.Tokenizer(model), og.GeneratorParams(model)
ids = words.encode(sys.argv[2])
settings.set_search_options(max_length=len(ids) + 20)
generator = og.Generator(model, settings)
generator.append_tokens(ids)
while not generator.is_done():
    generator.generate_next_token()
print(json.dumps(generator.get_sequence(0)[len(ids):].tolist()))
"""


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_onnxruntime_genai_loads_the_build(subject_of, family):
    subject = subject_of(family)
    done = run_python(
        "-c", GENAI, ".", "the cat sat", cwd=subject.loaded("onnx").folder, fork=False
    )
    assert done.returncode == 0, done.stderr
    written = tokenizer().decode(json.loads(done.stdout), skip_special_tokens=True)
    assert written == subject.generated("the cat sat", 20)


@pytest.fixture
def context(llama, tmp_path):
    (tmp_path / "prose.txt").write_text(text(900))
    return context_of(llama.model, samples_of(llama.model, tmp_path / "prose.txt"), tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"scheme": "weights"}, {"scheme": "weights", "bits": 4}, {"scheme": "dynamic"}, {}],
    ids=["int8", "int4", "dynamic", "affine"],
)
def test_quantized_builds_pass_validation_step_by_step(llama, context, options, request):
    graph = run_stage("quantize", llama.graph, context, budget=None, **options)
    builds = [llama.build(x, f"{x}-{request.node.callspec.id}", graph) for x in TARGETS]
    findings = run_stage("validate", builds, context, max_spread_error=None, samples=4)
    for build in builds:
        found = findings.builds[build.id]
        assert (found.error, found.misses) == (None, [])
        assert build.info.details["parts"] and found.metrics["step_error"] > 0
    if options.get("scheme") == "weights":
        ops = ops_in(builds[0].folder / "decoder.onnx")
        assert (
            ops.count("MatMulNBits") == 11 and "GatherBlockQuantized" in ops and "Split" not in ops
        )


def test_validation_finds_a_decoder_that_is_wrong(llama, context):
    build = llama.build("onnx", "unrotated")
    decoder = onnx.load(build.folder / "decoder.onnx", load_external_data=False)
    for attribute in (each for node in decoder.graph.node for each in node.attribute):
        if attribute.name == "do_rotary":
            attribute.i = 0
    onnx.save(decoder, build.folder / "decoder.onnx")
    (miss,) = run_stage("validate", [build], context, samples=2).builds[build.id].misses
    assert "step by step" in miss


@pytest.mark.parametrize(
    ("family", "target", "options"),
    [
        ("bloom", "onnx", {}),
        ("gpt2", "onnx", {"kv_cache": False}),
        *(("llama", target, {}) for target in ("mkldnn", "ncnn", "pnnx", "litert")),
    ],
)
def test_without_a_cache_each_step_runs_the_whole_text(subject_of, family, target, options):
    subject = subject_of(family)
    build = modelpress.load(subject.build(target, f"{target}-plain", **options).folder)
    assert "parts" not in build.info.details
    assert any("no cache" in text for text in subject.context.warnings) == (family == "bloom")
    assert build.predict(text(5), max_new_tokens=6) == subject.generated(text(5), 6)


@pytest.mark.slow
def test_an_exported_graph_gets_a_cache_too(llama):
    build = llama.build("onnx", "exported", import_graph(llama.model, "torch-export"))
    assert ops_in(build.folder / "decoder.onnx").count("GroupQueryAttention") == 2
    assert modelpress.load(build.folder).predict("a", max_new_tokens=9) == llama.generated("a", 9)


def test_inputs_of_fixed_size_are_padded(tmp_path):
    subject = Subject.of(tmp_path, "gpt2", task="text-generation", inputs=[[2, 16], [2, 16]])
    build = subject.loaded("onnx")
    assert "fixed length" in subject.context.warnings[0]
    room = 16 - len(tokenizer()("the cat")["input_ids"])
    assert build.predict("the cat") == subject.generated("the cat", room)


class Mixing(torch.nn.Module):
    def __init__(self, mix):
        super().__init__()
        self.table, self.mix = torch.nn.Embedding(8, 8), mix

    def forward(self, ids):
        x = self.mix(self.table(ids))[:, None]
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)[:, 0]


@pytest.mark.parametrize(
    ("mix", "is_cached"),
    [(torch.tanh, True), (lambda x: x.cumsum(1), False), (lambda x: x / x.shape[1], False)],
)
def test_a_graph_that_mixes_tokens_elsewhere_gets_no_cache(mix, is_cached):
    spec = {"name": "ids", "shape": ["batch", "length"], "dtype": "int64"}
    graph = import_graph(model_of(Mixing(mix), [spec]))
    parts = cached_parts(graph, Decoding(tokens="ids", context=64))
    assert isinstance(parts, Declined) != is_cached
