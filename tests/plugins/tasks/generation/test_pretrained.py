"""Published models, and weights past protobuf's limit."""

import numpy as np
import pytest
import torch
import transformers

import modelpress
from tests.plugins.tasks.generation import tiny

PROMPTS = [
    "Once upon a time",
    "The capital of France is",
    "def fibonacci(n):",
    "In 1969, astronauts",
    "A recipe for pancakes:\n1.",
    "Q: What is 12 times 12?\nA:",
    "Le chat est sur la table, et",
    "The three primary colours are",
    "Dear Sir or Madam,",
    "東京 is a city",
]
CHAT = [{"role": "user", "content": "Why is the sky blue?"}]
ASKED = ["translate English to German: The house is wonderful.", "summarize: " + "Cats sleep. " * 9]


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", [*PROMPTS, CHAT]),
        ("distilbert/distilgpt2", PROMPTS[:2]),
        ("google-t5/t5-small", ASKED),
    ],
    ids=["smollm", "distilgpt2", "t5"],
)
def test_greedy_text_is_transformers(name, prompts, tmp_path):
    is_paired = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    cls = transformers.AutoModelForSeq2SeqLM if is_paired else transformers.AutoModelForCausalLM
    subject = tiny.Subject(tmp_path, cls.from_pretrained(name, dtype=torch.float32), name)
    expected = [subject.generated(prompt, 64) for prompt in prompts]
    for target in ("onnx", "openvino"):
        build = modelpress.load(subject.build(target).folder)
        assert build.info.details["parts"]
        assert build.predict(prompts, max_new_tokens=64) == expected


@pytest.mark.slow
def test_weights_of_over_2_gib(tmp_path):
    module = tiny.save(tmp_path / "model", "qwen2", vocab_size=2_200_000, hidden_size=128)
    subject, tokens = tiny.Subject(tmp_path, module, tmp_path / "model"), [2_199_999, 5, 7]
    expected = subject.logits(tokens)[-1]
    for target in ("onnx", "openvino"):
        build = modelpress.load(subject.build(target).folder)
        assert max(file.stat().st_size for file in build.folder.iterdir()) > 2**31
        np.testing.assert_allclose(build.decoder()(tokens), expected, atol=1e-3)
