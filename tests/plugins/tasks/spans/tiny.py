"""Tiny random taggers and answerers, and texts for them."""

import json
import random

import pytest
import torch
import transformers

import modelpress
from modelpress.api import DataSource, ModelSource
from modelpress.host.registry import implementation, registry
from modelpress.sources.opening import open_model

TAGS = ["O", "B-MISC", "I-MISC", "B-PER", "I-PER", "B-LOC", "I-LOC"]
PIECES = ["ann", "bob", "rome", "sees", "in", "the", "who", "##a", "##by", "##s", ".", "#"]
WORDS = ["Ann", "Anna", "bob", "Bobbys", "Rome", "sees", "in", "the", "who", "東", "."]
LENGTH = 24
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def words(count, seed):
    return random.Random(seed).choices(WORDS, k=count)


def text(count, seed):
    return " ".join(words(count, seed))


def _tokenizer(family, **settings):
    if family == "Bert":
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *PIECES]
        return transformers.BertTokenizer({p: i for i, p in enumerate(pieces)}, **settings)
    untrained = transformers.RobertaTokenizer(**settings)
    return untrained.train_new_from_iterator([text(99, 0)], 280, show_progress=False)


def save(folder, head, family="Bert", **settings):
    tokenizer = _tokenizer(family, model_max_length=LENGTH, **settings)
    labels = {"id2label": dict(enumerate(TAGS))} if head == "TokenClassification" else {}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=LENGTH + 8,
        intermediate_size=16,
        initializer_range=0.5,
        **SIZES,
        **labels,
    )
    torch.manual_seed(0)
    getattr(transformers, f"{family}For{head}")(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def opened(folder, **keys):
    options = registry().find(ModelSource, "transformers").options
    given = options.model_validate({"name": str(folder), **keys}, context={"folder": folder})
    return open_model("transformers", given)


def samples(uses, path, model, **keys):
    source = registry().find(DataSource, uses)
    options = source.options.model_validate({"path": str(path), **keys}, context={"folder": path})
    return implementation(source.load)(options, model)


def run(folder, model, data, stages, **keys):
    """The manifest of a recipe that is written to `folder`."""
    recipe = {"name": "a", "model": {"uses": "transformers", **model}, "data": data}
    recipe |= {"stages": ["torchscript", "simplify", *stages], **keys}
    (folder / "recipe.yaml").write_text(json.dumps(recipe, default=str))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
        return modelpress.run(folder / "recipe.yaml", artifacts=folder)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def tagged_sentences(count):
    """Every fourth needs several windows."""
    for seed in range(count):
        size = 40 if seed % 4 == 0 else 3 + seed % 5
        yield {"tokens": words(size, seed), "tags": random.Random(-seed).choices(TAGS, k=size)}


def questions(count):
    for seed in range(count):
        context = words(40 if seed % 4 == 0 else 3 + seed % 4, seed)
        answers = {"text": [" ".join(context[1:3]), context[0]]}
        yield {"question": text(2, 99 + seed), "context": " ".join(context), "answers": answers}
