"""`predict` and `deploy predict`, against transformers' pipelines and PyTorch."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import modelpress
from modelpress.api import Batch, InputError

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
TEXTS = ["good bad film " * 9, "bad", "good film", "", "film film bad good", "Good!"]
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def run(folder, model, stages=("onnx",)):
    recipe = {"name": "a", "model": model, "stages": ["torchscript", "simplify", *stages]}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
        modelpress.run(folder / "recipe.yaml", artifacts=folder / "artifacts")
    return folder / "artifacts/a/latest"


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=8, max_position_embeddings=12, num_labels=3, initializer_range=1.0, **TINY
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder / "bert")
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, model_max_length=12).save_pretrained(folder / "bert")
    return folder


@pytest.fixture(scope="module")
def text_build(bert):
    return run(bert, {"uses": "transformers", "name": "bert"}) / "onnx"


@pytest.fixture(scope="module")
def image_builds(tmp_path_factory):
    """They take two images at once, so an odd count needs a filler."""
    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label=dict(enumerate("abcdefg"))
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder / "net")
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(folder / "net")
    rng = np.random.default_rng(0)
    for number in range(3):
        pixels = rng.integers(0, 80 * number + 20, (20 + 9 * number, 31, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    model = {"uses": "transformers", "name": "net", "inputs": [[2, 3, 16, 16]]}
    return folder, run(folder, model, ["onnx", "openvino", "ncnn", "mkldnn"])


def assert_same(results, expected, tolerance=1e-5):
    for ours, theirs in zip(results, expected, strict=True):
        assert [item["label"] for item in ours] == [item["label"] for item in theirs]
        scores = [item["score"] for item in theirs]
        assert [item["score"] for item in ours] == pytest.approx(scores, abs=tolerance)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_texts_of_mixed_lengths_give_the_pipelines_results_in_order(bert, text_build, batch_size):
    pipeline = transformers.pipeline("text-classification", str(bert / "bert"))
    expected = pipeline(TEXTS, top_k=None, truncation=True)
    assert len({round(result[0]["score"], 4) for result in expected}) == len(TEXTS)
    assert_same(modelpress.load(text_build).predict(TEXTS, batch_size=batch_size), expected)


def test_one_text_or_pair_gives_one_result_and_options_hold_for_one_call(bert, text_build):
    pipeline = transformers.pipeline("text-classification", str(bert / "bert"))
    build = modelpress.load(text_build)
    pair = pipeline({"text": "good", "text_pair": "bad film"}, top_k=None)
    assert_same([build.predict(("good", "bad film"))], [pair])
    assert_same([build.predict("bad", top_k=1)], [pipeline("bad")])
    assert len(build.predict("bad")) == 3
    assert build.predict([]) == []


@pytest.mark.parametrize("target", ["onnx", "openvino", "ncnn", "mkldnn"])
def test_paths_bytes_and_images_give_the_pipelines_results(image_builds, target):
    folder, builds = image_builds
    paths = [folder / f"{number}.png" for number in range(3)]
    expected = transformers.pipeline("image-classification", str(folder / "net"))(
        list(map(str, paths))
    )
    given = [str(paths[0]), paths[1].read_bytes(), Image.open(paths[2]).convert("RGBA")]
    # Pillow and torchvision resize a grey level apart.
    assert_same(modelpress.load(builds / target).predict(given), expected, tolerance=1e-3)


def test_the_command_prints_json_lines_without_torch_or_transformers(text_build):
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from modelpress.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "predict", text_build, "good film", "bad"]
    lines = subprocess.check_output(command, text=True).splitlines()
    expected = modelpress.load(text_build).predict(["good film", "bad"])
    assert_same(list(map(json.loads, lines)), expected)


def test_bad_inputs_are_named(text_build, image_builds, tmp_path):
    texts, images = modelpress.load(text_build), modelpress.load(image_builds[1] / "onnx")
    for build, given, options, message in [
        (texts, [b"good"], {}, "takes a text or a tuple of two texts, not b'good'"),
        (texts, "good", {"topk": 1}, "no option 'topk'. Did you mean 'top_k'"),
        (texts, "good", {"batch_size": -1}, "batch_size must be at least 1"),
        (images, "lost.png", {}, "cannot read the image lost.png: it is missing"),
        (images, b"junk", {}, "image of 4 bytes: it is corrupt"),
        (images, np.zeros((2, 3, 16, 16)), {}, "call the build itself"),
    ]:
        with pytest.raises(InputError, match=message):
            build.predict(given, **options)
    shutil.copytree(text_build, tmp_path / "old", ignore=shutil.ignore_patterns("tokenizer.json"))
    with pytest.raises(InputError, match=r"has no tokenizer\.json\. Build it again"):
        modelpress.load(tmp_path / "old", verify=False).predict("good")


def test_a_batch_keeps_its_raw_samples_and_is_still_a_tuple_of_three():
    batch = Batch([np.zeros(1)]).with_raw(["a"])._replace(filler=1)
    assert (batch.raw, batch[1:]) == (["a"], (None, 1))


def test_model_outputs_keeps_the_named_outputs_and_only_their_layers(project):
    project.write(
        "model.py",
        """
        from torch import nn

        class Heads(nn.ModuleDict):
            def forward(self, x):
                return {name: head(x) for name, head in self.items()}

        def make():
            return Heads({name: nn.Conv2d(3, size, 1) for size, name in enumerate("abc", 1)})
        """,
    )
    assert project.run("model.outputs=[c, a]")["status"] == "passed"
    build = modelpress.load(project.artifacts / "tiny/latest/onnx")
    assert [spec.name for spec in build.info.outputs] == ["c", "a"]
    assert [y.shape[1] for y in build(np.zeros((1, 3, 8, 8), np.float32))] == [3, 1]
    assert [layer.name for layer in build.info.layers] == ["a", "c"]
    with pytest.raises(InputError, match=r"model\.outputs names 'd', which the model does not"):
        project.run("model.outputs=d")
