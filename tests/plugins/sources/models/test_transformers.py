import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from skimage import data as photos
from timm.models._hub import save_for_hf

from modelpress.api import InputError, Model, TensorSpec
from modelpress_plugins.sources.data.preprocessing import image_preprocessing
from modelpress_plugins.sources.models.image_processor import preprocess_of, size_of

transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]


@pytest.fixture
def bert(tmp_path):
    config = transformers.BertConfig(
        vocab_size=8, max_position_embeddings=12, id2label={0: "no", 1: "yes"}, **TINY
    )
    module = transformers.BertForSequenceClassification(config).eval()
    module.save_pretrained(tmp_path / "bert")
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)})
    tokenizer.save_pretrained(tmp_path / "bert")
    return module


def test_a_text_model_has_dynamic_batch_and_length(load, bert):
    model = load("transformers", name="bert")
    assert [(spec.name, spec.shape, spec.dtype) for spec in model.inputs] == [
        (name, ("batch", "length"), "int64")
        for name in ("input_ids", "attention_mask", "token_type_ids")
    ]
    assert (model.labels, model.integer_limits["input_ids"]) == (["no", "yes"], 8)
    ids, mask, types = model.tokenize(["good film", "bad"])
    assert ids.tolist() == [[2, 5, 7, 3], [2, 6, 3, 0]]
    assert mask.tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]
    expected = bert(torch.tensor(ids), torch.tensor(mask)).logits.detach()
    assert np.allclose(model.run([ids, mask, types])[0], expected, atol=1e-7)
    assert model.tokenize(["good " * 50])[0].shape == (1, 12)
    assert model.tokenize([("good", "bad")])[2].tolist() == [[0, 0, 0, 1, 1]]
    assert dict(model.module.named_modules()).keys() == dict(bert.named_modules()).keys()


def test_a_fixed_length_pads_and_truncates(load, bert):
    model = load("transformers", name="bert", inputs=[[1, 5], [1, 5]])
    assert model.tokenize(["bad"])[0].tolist() == [[2, 6, 3, 0, 0]]
    assert [array.tolist() for array in model.tokenize(["good " * 9])] == [
        [[2, 5, 5, 5, 3]],
        [[1, 1, 1, 1, 1]],
    ]


def test_a_folder_without_a_tokenizer_gets_no_empty_one(load, bert, tmp_path):
    bert.save_pretrained(tmp_path / "bare")
    assert load("transformers", name="bare").tokenize is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "BertForMaskedLM"}, "would be random"),
        ({"architecture": "AutoModle"}, "Did you mean 'AutoModel'"),
        ({"inputs": [{"name": "input_id", "shape": [1, 4]}]}, "Did you mean 'input_ids'"),
    ],
)
def test_mistakes_are_named(load, bert, options, message):
    with pytest.raises(InputError, match=message):
        load("transformers", name="bert", **options)


def test_truncated_weights(load, bert, tmp_path):
    path = tmp_path / "bert" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="files are complete"):
        load("transformers", name="bert")


def test_code_in_a_repository_is_not_run(load, tmp_path):
    (tmp_path / "custom").mkdir()
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "custom" / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom" / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="never run"):
        load("transformers", name="custom")
    assert not (tmp_path / "ran").exists()


def test_an_image_model_at_its_own_size_and_another(load, tmp_path):
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=3, **TINY)
    transformers.ViTForImageClassification(config).half().save_pretrained(tmp_path / "vit")
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(tmp_path / "vit")
    model = load("transformers", name="vit")
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("pixel_values", (1, 3, 32, 32))]
    assert model.labels is None
    photo = Image.fromarray(photos.chelsea())
    ((pixels,),) = image_preprocessing(model).prepare([(photo, "cat")])
    assert np.allclose(pixels, processor(photo)["pixel_values"][0], atol=1e-6)
    larger = load("transformers", name="vit", inputs=[1, 3, 48, 64])
    assert (larger.preprocess.resize, larger.preprocess.crop) == ((48, 64), (48, 64))


@pytest.mark.parametrize(
    "name", ["DeiT", "ConvNext", "CLIP", "PoolFormer", "Levit", "EfficientNet"]
)
def test_settings_do_what_the_processor_does(name):
    processor = getattr(transformers, f"{name}ImageProcessorPil")()
    size = size_of(processor, 3)
    settings, difference = preprocess_of(processor, 3, size)
    assert difference is None
    model = Model(None, [TensorSpec(shape=(1, 3, *size))], {}, settings)
    for width in range(500, 507):
        photo = Image.fromarray(photos.coffee()[:, :width])
        ((pixels,),) = image_preprocessing(model).prepare([(photo, "cup")])
        assert np.allclose(pixels, processor(photo)["pixel_values"][0], atol=1e-4)


def test_a_processor_that_swaps_channels_is_not_passed_off_as_known():
    settings, difference = preprocess_of(transformers.MobileViTImageProcessorPil(), 3, (256, 256))
    assert settings is None and "colours" in difference


@pytest.mark.parametrize(
    "config",
    [
        {"crop_mode": "center"},
        {"crop_mode": "squash"},
        {"crop_mode": "border"},
        {"input_size": (3, 48, 96), "crop_pct": 0.8},
        {"input_size": (1, 64, 64), "mean": (0.4,), "std": (0.2,)},
    ],
)
def test_a_timm_checkpoint_gets_timms_preprocessing(load, tmp_path, config):
    channels = config.get("input_size", [3])[0]
    module = timm.create_model("test_resnet", pretrained_cfg_overlay=config, in_chans=channels)
    save_for_hf(module, tmp_path / "net", safe_serialization=True)
    path = tmp_path / "net" / "config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"model_args": {"in_chans": channels}})
    )
    model = load("transformers", name="net")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "net")
    for size in [(451, 300), (203, 333)]:
        photo = Image.fromarray(photos.chelsea()).resize(size)
        ((pixels,),) = image_preprocessing(model).prepare([(photo, "cat")])
        wanted = processor(photo.convert("L") if channels == 1 else photo)["pixel_values"][0]
        assert np.array_equal(pixels, wanted)
    assert not model.notes


def save_resnet(folder, processor):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    processor.save_pretrained(folder)


SIDE = {"height": 64, "width": 64}


@pytest.mark.parametrize(
    ("name", "settings", "warning"),
    [
        ("ViT", {"size": SIDE}, None),
        ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.875}, None),
        ("Bit", {"size": {"shortest_edge": 73}, "crop_size": SIDE}, None),
        ("CLIP", {"size": {"shortest_edge": 64}, "crop_size": SIDE}, None),
        ("Detr", {"size": {"shortest_edge": 64, "longest_edge": 107}}, "a size of its own"),
        ("Perceiver", {"size": {"height": 56, "width": 56}, "crop_size": SIDE}, "grey levels"),
        ("Sam", {"size": {"longest_edge": 64}, "pad_size": SIDE}, "grey levels"),
    ],
)
def test_settings_that_differ_from_the_processor_are_warned_of(
    load, tmp_path, name, settings, warning
):
    save_resnet(tmp_path / "net", getattr(transformers, f"{name}ImageProcessor")(**settings))
    for inputs in (None, [1, 3, 96, 96]):
        notes = load("transformers", name="net", inputs=inputs).notes
        assert [warning in note for note in notes] == ([True] if warning else [])


def test_the_warning_reaches_the_run_unless_the_recipe_frames_the_images(load, project, capsys):
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    save_resnet(project.folder / "net", processor)
    project.write_recipe(
        ["torchscript"],
        model={"uses": "transformers", "name": "net"},
        data={"uses": "images", "crops": 4},
    )
    (warning,) = [text for text in project.run()["warnings"] if "image processor" in text]
    assert "model.preprocess" in warning and "differs" in capsys.readouterr().err
    assert load("transformers", name="net", preprocess={"mean": 0.5}).notes
    assert not load("transformers", name="net", preprocess={"resize": 40}).notes
    assert not load("transformers", name="net", preprocess="model.py:make").notes
