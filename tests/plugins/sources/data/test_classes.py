import os

import pytest
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torchvision.models import ResNet50_Weights

from modelpress.api import InputError, Model, TensorSpec
from modelpress_plugins.sources.data.classes import class_count

IMAGENET = ImageNetInfo().label_descriptions()
IDS = ImageNetInfo().label_names()
SHORT = ResNet50_Weights.DEFAULT.meta["categories"]
PETS = ["dog", "Guinea pig", "cat"]


@pytest.fixture
def indices(load, classifier, tmp_path):
    def indices(folders, labels, count=None, **options):
        for folder in folders:
            (tmp_path / "photos" / folder).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (1, 1)).save(tmp_path / "photos" / folder / "a.bmp")
        model = classifier(count or len(labels), labels=labels)
        samples = load("images", model, path="photos", **options)
        if not samples.labelled:
            return None
        return dict(zip(sorted(folders), samples.labels.tolist(), strict=True))

    return indices


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (IMAGENET, {"n02012849": 134, "n03126707": 517, "n01443537-goldfish": 1}),
        (IMAGENET, {"Great_White_Shark": 2, "tinca tinca": 0, "cardigan": 474, "007": 7}),
        (IDS, {"n03126707": 517}),
        ([f"{i} {name}" for i, name in zip(IDS, IMAGENET, strict=True)], {"n01443537": 1}),
        (["background", *IMAGENET], {"n01440764": 1, "n03126707": 518}),
        (IMAGENET[::-1], {"n01440764": 999}),
        ([IMAGENET[1], IMAGENET[0], *IMAGENET[2:]], {"n01440764": 1, "n01443537": 0}),
        (["goldfish", "other", "tench"], {"n01440764": 2}),
        (PETS, {"cat": 2, "guinea-pig": 1}),
        (PETS, {"2": 2, "0": 0}),
        (["1", "2", "3"], {"1": 0, "3": 2}),
    ],
)
def test_folders_get_the_models_own_indices(indices, labels, expected):
    assert indices(expected, labels) == expected


@pytest.mark.parametrize("labels", [IMAGENET, SHORT, None], ids=["timm", "torchvision", "none"])
def test_every_imagenet_id(indices, labels):
    assert list(indices(IDS, labels, 1000).values()) == list(range(1000))


def test_a_given_mapping_comes_first(indices):
    classes = {"cat": 0, "puppy": "dog", 10: 1}
    found = indices(["cat", "puppy", "10", "guinea pig"], PETS, classes=classes)
    assert found == {"cat": 0, "puppy": 0, "10": 1, "guinea pig": 1}


def test_a_list_gives_the_classes_in_order(indices):
    assert indices(["a", "c"], None, 3, classes=["c", "b", "a"]) == {"a": 2, "c": 0}


@pytest.mark.parametrize(
    ("folders", "labels", "count", "message"),
    [
        (["cat", "dog"], None, 2, "have no names"),
        (["n01440764"], None, 10, "have no names"),
        (["n01440764"], PETS, 3, "no class 'n01440764'"),
        (["cats"], PETS, 3, "the closest is 'cat'"),
        (["crane"], IMAGENET, 1000, "could be class 134 or 517"),
        (["1", "2", "3"], None, 3, "classes are 0 to 2"),
        (["0", "1"], ["1", "2", "3"], 3, "no class '0'"),
    ],
)
def test_an_unknown_class_names_the_option(indices, folders, labels, count, message):
    with pytest.raises(InputError, match=rf"{message}.*data\.classes"):
        indices(folders, labels, count)
    assert indices(folders, labels, count, labelled=False) is None


def test_a_mapping_or_labels_that_do_not_fit_the_model(indices):
    with pytest.raises(InputError, match="it would be 3"):
        indices(["cat"], PETS, classes={"cat": 3})
    with pytest.raises(InputError, match="has 3 names, but the model scores 4"):
        indices(["cat"], PETS, 4)


def test_assuming_imagenets_order_is_pointed_out(load, classifier):
    if not (folder := os.environ.get("MODELPRESS_IMAGES")):
        pytest.skip("MODELPRESS_IMAGES does not name a folder of ImageNet photos")
    samples = load("images", classifier(1000, preprocess={}), path=folder)
    assert samples.labelled and "ImageNet's order is assumed" in samples.notes[0]


@pytest.mark.parametrize(
    ("shapes", "labels", "count"),
    [
        ([(1, 4, 2, 2), (1, 16), (1, 3, 1, 1)], PETS, 3),
        ([(1, 2048), (1, 1000)], None, 1000),
        ([(1, 4, 2, 2), (1, 1), ()], None, None),
    ],
)
def test_the_scores_are_found_among_several_outputs(shapes, labels, count):
    outputs = [torch.zeros(shape) for shape in shapes]
    assert class_count(Model(lambda _: outputs, [TensorSpec(shape=(1,))], labels=labels)) == count
