import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from timm.models._hub import save_for_hf

from modelpress.api import InputError


def test_a_pretrained_model_comes_with_its_inputs_preprocessing_and_labels(load):
    model = load("timm", name="resnet18.a1_in1k")
    assert [spec.shape for spec in model.inputs] == [(1, 3, 224, 224)]
    assert (model.preprocess.resize, model.preprocess.crop) == (235, 224)
    assert model.preprocess.mean == (0.485, 0.456, 0.406)
    assert (len(model.labels), model.labels[1]) == (1000, "goldfish, Carassius auratus")
    assert not any(module.training for module in model.module.modules())
    published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert torch.equal(model.module.fc.weight, published.fc.weight)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_another_image_size_needs_only_inputs(load, name):
    model = load("timm", name=name, pretrained=False, inputs=[2, 3, 64, 64])
    assert (model.preprocess.resize, model.preprocess.crop) == (67, 64)  # crop_pct is 0.95
    assert model.run(model.random_inputs())[0].shape == (2, 1000)


def test_a_transform_that_settings_cannot_express_is_warned_of(load):
    options = {"name": "test_resnet", "pretrained": False}
    assert not load("timm", **options).notes
    args = {"pretrained_cfg_overlay": {"interpolation": "box"}}
    assert "differs from its own image processor" in load("timm", args=args, **options).notes[0]


def test_dynamic_sides_are_captured_at_the_published_size(load):
    model = load("timm", name="test_resnet", pretrained=False, inputs=["n", 3, "h", "w"])
    assert model.dims == {"n": 2, "h": 160, "w": 160}


def test_own_weights_with_own_classes_and_channels(load, tmp_path):
    trained = timm.create_model("test_resnet", num_classes=4, in_chans=1).eval()
    torch.save({"state_dict": trained.state_dict()}, tmp_path / "best.pth")
    options = {"name": "test_resnet", "weights": "best.pth", "args": {"in_chans": 1}}
    model = load("timm", num_classes=4, **options)
    (image,) = model.random_inputs()
    assert np.array_equal(model.run([image])[0], trained(torch.tensor(image)).detach())
    assert model.labels is None and len(model.preprocess.mean) == 1
    with pytest.raises(InputError, match=r"fc.weight is \[4, 96\] in the file and \[1000, 96\]"):
        load("timm", **options)


def test_a_saved_folder_beside_the_recipe(load, tmp_path):
    trained = timm.create_model("test_resnet", num_classes=2)
    config = {"label_names": ["cat", "dog"]}
    save_for_hf(trained, tmp_path / "pets", model_config=config, safe_serialization=True)
    model = load("timm", name="pets")
    assert model.labels == ["cat", "dog"]
    assert torch.equal(model.module.fc.weight, trained.fc.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet5O"}, "no model 'resnet5O'. Did you mean 'resnet50'"),
        ({"name": "resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"name": "resnet200"}, "publishes no weights"),
        ({"name": "resnet18.a1_in1k", "num_classes": 5}, "would be random"),
        ({"name": "test_resnet", "pretrained": False, "inputs": [1, 4, 32, 32]}, "does not run"),
    ],
)
def test_mistakes_are_named(load, options, message):
    with pytest.raises(InputError, match=message):
        load("timm", **options)


def test_offline_without_a_cached_copy(load, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot be reached"):
        load("timm", name="resnet18.a1_in1k", args={"cache_dir": str(tmp_path)})
