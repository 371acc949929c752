"""Tiny random text models, and recipes that run them."""

import json

import numpy as np
import torch
import transformers

from modelpress.api import Context, DataSource, ModelSource, Split, task_of
from modelpress.host.registry import implementation, registry
from modelpress.sources.opening import open_model

WORDS = ["query", ":", "Big", "big", *(f"w{number}" for number in range(55))]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


def save_bert(folder, architecture="BertModel", **settings):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=24,
        initializer_range=0.2,
        **settings,
    )
    module = getattr(transformers, architecture)(config)
    with torch.no_grad():  # Or what all texts share would outweigh their words.
        module.base_model.embeddings.word_embeddings.weight[5:] *= 5
        module.base_model.embeddings.token_type_embeddings.weight *= 0.1
    module.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[4:], rng.integers(3, 8))) for _ in range(count)]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def opened(name, uses="transformers", **options):
    declared = registry().find(ModelSource, uses).options
    return open_model(uses, declared.model_validate({"name": str(name), **options}))


def samples_of(model, path, uses="text", **options):
    source = registry().find(DataSource, uses)
    return implementation(source.load)(source.options(path=path, **options), model)


def context_of(model, samples, folder=None):
    """Every split has all the samples."""
    batch = model.inputs[0].shape[0]
    batch = 1 if task_of(model).decoding else batch
    split = Split(samples, range(len(samples)), batch if isinstance(batch, int) else None)
    return Context(folder, model, dict.fromkeys(("calibration", "train", "evaluation"), split))


def predicted(model, raw):
    task = task_of(model)
    return np.array(task.decode(model.run(task.prepare(raw)), raw))


def add_noise(graph, size):
    """Damage every linear layer, as a stage that is allowed to lose accuracy might."""
    graph, rng = graph.copy(), np.random.default_rng(0)
    for weight in (node["weight"] for node in graph.nodes if node.op == "linear"):
        noise = rng.normal(0, size * weight.data.std(), weight.shape)
        weight.data = (weight.data + noise).astype(np.float32)
    graph.lossy = True
    return graph
