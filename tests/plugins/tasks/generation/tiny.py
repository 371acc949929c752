"""Tiny random models that generate, their builds, and transformers as the truth."""

import functools

import numpy as np
import tokenizers
import torch
import transformers

import modelpress
from modelpress.api import Context
from modelpress.builds.build import build_in
from modelpress.builds.writing import complete_build
from modelpress.ir.storage import save_graph
from modelpress.testing import import_graph, run_stage
from tests.plugins.tasks.tiny_text import opened

CONTEXT, VOCABULARY = 300, 288
TEMPLATE = (
    "{% for m in messages %}\n{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "{{ bos_token }}{{ m.role }}: {% generation %}{{ m.content | tojson }}{% endgeneration %}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
_PAIRED = {"decoder_start_token_id": 0, "forced_eos_token_id": None}
_BART = {"decoder_layers": 2, "decoder_attention_heads": 4, "init_std": 0.3, **_PAIRED}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": 6},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gpt2": {},
    "gemma3_text": {"head_dim": 16, "sliding_window": 5},
    "gpt_neox": {"hidden_size": 48},  # Heads of 12, of which a quarter is rotated.
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 64, "init_std": 0.3},
    "phi3": {},
    "falcon": {},
    "qwen3_moe": {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2},
    "bloom": {},
    "t5": {"d_kv": 16, "d_ff": 32, "num_decoder_layers": 2, "initializer_factor": 1.5, **_PAIRED},
    "marian": {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, **_BART},
    "bart": {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, **_BART},
}


def text(words, seed=0):
    choices = ["the", "cat", "sat", "on", "a", "mat", "déjà", "東京", "and", "ran.\n"]
    return " ".join(np.random.default_rng(seed).choice(choices, words))


@functools.cache
def tokenizer():
    backend = tokenizers.ByteLevelBPETokenizer()
    special = ["<pad>", "<s>", "</s>"]
    backend.train_from_iterator(
        [text(500)], VOCABULARY, special_tokens=special, show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()),
        chat_template=TEMPLATE,
        **dict(zip(("pad_token", "bos_token", "eos_token"), special, strict=True)),
    )


def save(folder, family):
    torch.manual_seed(0)
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": CONTEXT,
        "initializer_range": 0.2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    config = transformers.AutoConfig.for_model(family, **settings | FAMILIES[family])
    paired = config.is_encoder_decoder
    cls = transformers.AutoModelForSeq2SeqLM if paired else transformers.AutoModelForCausalLM
    module = cls.from_config(config).eval()
    module.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return module


class Subject:
    def __init__(self, folder, family, **options):
        self.folder, self.module = folder / "model", save(folder / "model", family)
        self.model = opened(self.folder, **options)
        self.graph = import_graph(self.model)

    def build(self, target, name=None, graph=None, **options):
        result, graph = self.folder.parent / (name or target), graph or self.graph
        self.context = Context(result / "build", self.model)
        self.context.folder.mkdir(parents=True)
        complete_build(result, run_stage(target, graph, self.context, **options), graph, self.model)
        save_graph(graph, result / "graph")
        return build_in(result, result.name, result / "graph")

    @functools.cache  # noqa: B019 - it lasts as long as the tests
    def loaded(self, target):
        return modelpress.load(self.build(target).folder, 1)

    def generated(self, prompt, count, **options):
        """The new text, by transformers."""
        words = transformers.AutoTokenizer.from_pretrained(self.folder)
        if isinstance(prompt, str):
            ids = words(prompt)["input_ids"]
        else:
            ids = words.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
        given = torch.tensor([ids])
        (whole,) = self.module.generate(
            given, attention_mask=torch.ones_like(given), max_new_tokens=count, **options
        )
        skipped = 1 if self.module.config.is_encoder_decoder else len(ids)
        return words.decode(whole[skipped:], skip_special_tokens=True)

    @torch.no_grad()
    def logits(self, tokens, given=None):
        if given is None:
            return self.module(torch.tensor([tokens])).logits[0].numpy()
        inputs = {"input_ids": torch.tensor([given]), "decoder_input_ids": torch.tensor([tokens])}
        return self.module(**inputs).logits[0].numpy()
