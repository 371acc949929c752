"""Encoders as the model sources open them, against sentence-transformers, transformers and timm."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import modelpress
from modelpress.api import InputError, execute, task_of
from modelpress.testing import build, import_graph
from tests.plugins.tasks.tiny_text import edit_json, opened, predicted, samples_of, save_bert

TASK = "feature-extraction"
TEXTS = ["Big w1 w2", "w3 " * 40, "w4", " w5  unheard BIG "]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def saved(bert, tmp_path_factory):
    """In the newest layout, with every kind of module."""
    folder = tmp_path_factory.mktemp("saved")
    layers = [
        modules.Transformer(str(bert), max_seq_length=12),
        modules.Pooling(32, MODES, include_prompt=False),
        modules.Dense(6 * 32, 16, use_residual=True),
        modules.Dropout(),
        modules.Dense(16, 16, bias=False, activation_function=torch.nn.GELU()),
        modules.LayerNorm(16),
        modules.Normalize(),
    ]
    prompts = {"query": "query : ", "document": "w9 "}
    model = SentenceTransformer(
        modules=layers, prompts=prompts, default_prompt_name="query", truncate_dim=12, device="cpu"
    )
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


@pytest.fixture
def old(bert, tmp_path):
    """In the layout of sentence-transformers 2."""
    folder = shutil.copytree(bert, tmp_path / "old")
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Norm": "Normalize"}
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(kinds.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
        "1_Pooling/config.json": {
            "word_embedding_dimension": 32,
            "pooling_mode_mean_tokens": True,
            "pooling_mode_cls_token": True,
            "pooling_mode_max_tokens": False,
        },
        "2_Dense/config.json": {"in_features": 64, "out_features": 8, "bias": True},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    torch.save(modules.Dense(64, 8).state_dict(), folder / "2_Dense/pytorch_model.bin")
    return folder


def assert_encodes(model, folder, **arguments):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **arguments)
    np.testing.assert_allclose(predicted(model, TEXTS), expected, atol=1e-5)


def output_names(model):
    return list(model.module(*map(torch.tensor, model.random_inputs())))


@pytest.mark.parametrize("prompt", [{}, {"prompt_name": "document"}, {"prompt": ""}])
def test_the_newest_layout_with_a_prompt_that_is_not_pooled(saved, prompt):
    model = opened(saved, task={"uses": TASK, **prompt})
    assert output_names(model) == ["sentence_embedding"] and not model.notes
    assert_encodes(model, saved, **prompt)


def test_padding_on_the_left(copy):
    edit_json(copy / "tokenizer_config.json", padding_side="left")
    assert_encodes(opened(copy), copy)


@pytest.mark.parametrize("inputs", [None, [["batch", 16]] * 3])
def test_the_old_layout_and_its_length_within_a_longer_input(old, inputs):
    assert_encodes(opened(old, task=TASK, inputs=inputs), old)


def test_the_graph_pools_and_keeps_the_layers_names(saved):
    model = opened(saved, task=TASK)
    graph, inputs = import_graph(model), task_of(model).prepare(TEXTS)
    np.testing.assert_allclose(execute(graph, inputs)[0], model.run(inputs)[0], atol=1e-5)
    assert "encoder.layer.0.output.dense" in {node.layer for node in graph.nodes}


@pytest.mark.parametrize("target", ["ncnn", "openvino", "mkldnn", "pnnx"])
def test_the_other_targets_pool_too(saved, tmp_path, target):
    model = opened(saved, task=TASK, inputs=[[1, 12]] * 3)
    loaded = modelpress.load(build(target, import_graph(model), tmp_path).folder)
    inputs = task_of(model).prepare(TEXTS[:1])
    np.testing.assert_allclose(loaded(*inputs)[0], model.run(inputs)[0], atol=1e-4)


def test_unasked_the_embedding_takes_the_poolers_place(bert, old):
    model, plain = opened(old), opened(bert)
    assert output_names(model) == output_names(plain) == ["last_hidden_state", "pooler_output"]
    inputs = model.random_inputs()
    np.testing.assert_array_equal(model.run(inputs)[0], plain.run(inputs)[0])
    assert_encodes(model, old)
    assert_encodes(opened(old, outputs=["pooler_output"]), old)
    assert opened(old, outputs=["last_hidden_state"]).task is None


def test_without_a_pooler_it_is_appended_or_else_pooled_afterwards(old):
    config = transformers.DistilBertConfig(dim=32, n_layers=1, n_heads=2, hidden_dim=8)
    config.vocab_size = 64
    transformers.DistilBertModel(config).save_pretrained(old)
    model = opened(old)
    assert output_names(model) == ["last_hidden_state", "sentence_embedding"]
    assert_encodes(model, old)
    (old / "modules.json").unlink()
    model = opened(old)
    assert output_names(model) == ["last_hidden_state"]
    assert "the mean of last_hidden_state" in model.notes[0]
    expected = SentenceTransformer(str(old), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(predicted(model, TEXTS), expected, atol=1e-5)


def test_a_bare_text_encoder_is_a_guess_until_the_recipe_pools(bert):
    model = opened(bert)
    assert "pooler_output" in model.notes[0] and "model.pooling" in model.notes[0]
    pooler = model.run(model.tokenize(TEXTS))[1]
    np.testing.assert_array_equal(predicted(model, TEXTS), pooler)
    model = opened(bert, task=TASK, pooling="mean", normalize=True)
    assert not model.notes
    assert_encodes(model, bert, normalize_embeddings=True)


def test_a_head_is_left_out_only_when_the_task_is_named(tmp_path):
    folder = save_bert(tmp_path, "BertForMaskedLM")
    assert opened(folder).task is None
    assert_encodes(opened(folder, task=TASK), folder)
    assert_encodes(opened(folder, task=TASK, architecture="AutoModel"), folder)
    with pytest.raises(InputError, match=r"model\.pooling .* are for feature-extraction"):
        opened(folder, task="text-classification", pooling="cls")


@pytest.mark.parametrize(
    ("file", "before", "after", "message"),
    [
        ("modules.json", ".Dropout", ".LSTM", "the module .*LSTM"),
        ("modules.json", "sentence_transformers.base.modules.normalize", "mine", "mine.Normalize"),
        ("2_Dense/config.json", "torch.nn.modules.activation", "mine", "activation mine.Tanh"),
        ("2_Dense/config.json", "sentence_embedding", "token_embeddings", "works on token_emb"),
        ("sentence_bert_config.json", "last_hidden_state", "hidden_states", "modality_config"),
        ("sentence_bert_config.json", "{", '{"config_args": {"a": 1},', "setting config_args"),
        ("config_sentence_transformers.json", "SentenceTransformer", "SparseEncoder", "Sparse"),
        ("modules.json", "1_Pooling", "gone", "lacks gone/config.json"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_or_else_warned_of(copy, file, before, after, message):
    (copy / file).write_text((copy / file).read_text().replace(before, after, 1))
    with pytest.raises(InputError, match=message):
        opened(copy, task=TASK)
    model = opened(copy)
    assert model.task is None and "no output is the model's real embedding" in model.notes[0]


@pytest.mark.parametrize("content", ["{", "[]", '{"pooling_mode": "median"}'])
def test_a_damaged_file_is_named(copy, content):
    (copy / "1_Pooling/config.json").write_text(content)
    with pytest.raises(InputError, match=r"cannot read 1_Pooling/config\.json"):
        opened(copy, task=TASK)


def test_an_unknown_prompt_is_refused(saved):
    with pytest.raises(InputError, match="Did you mean 'query'"):
        opened(saved, task={"uses": TASK, "prompt_name": "querry"})


@pytest.mark.parametrize("task", [None, TASK])
def test_an_image_encoder_gives_what_the_pipeline_pools(tmp_path, task):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(image_size=28, **sizes)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 32}, crop_size=28)
    processor.save_pretrained(tmp_path)
    pipeline = transformers.pipeline(
        "image-feature-extraction", str(tmp_path), image_processor=processor, device="cpu"
    )
    model = opened(tmp_path, task=task)
    assert len(output_names(model)) == (1 if task else 2) and not model.notes
    np.testing.assert_allclose(predicted(model, [PHOTO]), pipeline(PHOTO, pool=True), atol=1e-5)


@pytest.mark.parametrize("options", [{"num_classes": 0}, {"task": TASK}])
def test_timm_gives_the_features_before_its_classifier(options):
    model = opened("test_resnet", "timm", pretrained=False, **options)
    module = model.module
    image = timm.data.create_transform(**timm.data.resolve_data_config(model=module))(PHOTO)
    expected = module.forward_head(module.forward_features(image[None]), pre_logits=True)
    assert model.task.uses == TASK and model.labels is None
    np.testing.assert_allclose(predicted(model, [PHOTO]), expected.detach(), atol=1e-5)


def test_class_folders_are_labels_only_if_they_have_numbers(tmp_path):
    model = opened("test_resnet", "timm", pretrained=False, num_classes=0)
    for name in ("cat", "500"):
        (tmp_path / name).mkdir()
        PHOTO.save(tmp_path / name / "a.png")
    assert not samples_of(model, tmp_path, "images").labelled
    samples = samples_of(model, tmp_path, "images", classes={"cat": 1})
    assert samples.batch([0, 1]).labels.tolist() == [500, 1]
