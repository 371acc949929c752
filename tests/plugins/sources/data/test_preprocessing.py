import numpy as np
import pytest
import timm
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data as photos
from torchvision import transforms

from modelpress.api import InputError, Model, Preprocess, TensorSpec
from modelpress_plugins.sources.data.preprocessing import image_preprocessing
from modelpress_plugins.sources.models import TimmOptions
from modelpress_plugins.sources.models import timm as timm_source

CAT = Image.fromarray(photos.chelsea())
SIDES = st.integers(1, 40)


def apply(model, image=CAT):
    return image_preprocessing(model).prepare([(image, "cat.png")])[0][0]


@pytest.mark.parametrize("input_size", [[3, 64, 64], [3, 48, 96]])
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_timm_models_get_timms_own_transform(crop_mode, input_size):
    args = {"pretrained_cfg_overlay": {"crop_mode": crop_mode, "input_size": input_size}}
    model = timm_source.load(TimmOptions(name="test_resnet", pretrained=False, args=args))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model.module))
    for size in [(451, 300), (203, 333), (100, 100), (500, 375)]:
        assert np.array_equal(apply(model, CAT.resize(size)), transform(CAT.resize(size)))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    size=st.tuples(st.integers(20, 60), st.integers(20, 60)),
    resize=SIDES | st.tuples(SIDES, SIDES),
    crop=st.tuples(st.integers(4, 40), st.integers(4, 40)),
    mode=st.sampled_from(["nearest", "bilinear", "bicubic", "lanczos"]),
)
def test_any_settings_match_torchvision(size, resize, crop, mode):
    preprocess = Preprocess(resize=resize, interpolation=mode, mean=(0.1, 0.2, 0.3), std=0.5)
    model = Model(None, [TensorSpec(shape=(1, 3, *crop))], preprocess=preprocess)
    steps = [
        transforms.Resize(resize, transforms.InterpolationMode(mode)),
        transforms.CenterCrop(crop),
        transforms.ToTensor(),
        transforms.Normalize((0.1, 0.2, 0.3), 0.5),
    ]
    image = CAT.resize(size)
    assert np.array_equal(apply(model, image), transforms.Compose(steps)(image))


@pytest.mark.parametrize("size", [(30, 7), (7, 30), (1, 2_000_000)])
def test_by_default_the_image_covers_the_input(classifier, size):
    pixels = apply(classifier(inputs=[[1, 3, 200, 300]]), Image.new("RGB", size, "white"))
    assert pixels.shape == (3, 200, 300) and (pixels == 1).all()


def test_one_channel_and_channels_last_bytes(classifier):
    image = CAT.resize((10, 8))
    grey = apply(classifier(inputs=[[1, 1, 8, 10]]), image)
    assert np.array_equal(grey, transforms.ToTensor()(image.convert("L")))
    raw = apply(classifier(inputs=[{"shape": [1, 8, 10, 3], "dtype": "uint8"}]), image)
    assert raw.dtype == np.uint8 and np.array_equal(raw, image)


def test_unknown_preprocessing_is_pointed_out(classifier):
    assert "model.preprocess" in image_preprocessing(classifier()).notes[0]
    assert "border" in image_preprocessing(classifier(preprocess={"resize": 6})).notes[0]
    assert not image_preprocessing(classifier(preprocess={"mean": 0.5})).notes


def test_a_function_of_the_user(classifier, tmp_path):
    (tmp_path / "prepare.py").write_text(
        "import numpy as np\n"
        "def size(image): return np.array(image.size, float)\n"
        "def fails(image): return image.nothing\n"
    )
    assert apply(classifier(inputs=[[1, 2]], preprocess="prepare.py:size")).tolist() == [451, 300]
    with pytest.raises(InputError, match=r"cat\.png has samples of the shape \[2\].*takes \[4\]"):
        apply(classifier(inputs=[[1, 4]], preprocess="prepare.py:size"))
    with pytest.raises(InputError, match=r"fails failed on cat\.png: AttributeError"):
        apply(classifier(preprocess="prepare.py:fails"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": [[1, 10]]}, "images need one input"),
        ({"preprocess": {"crop": 9}}, r"crops to \[9, 9\]"),
        ({"inputs": [[1, 1, 8, 8]], "preprocess": {"mean": [1, 2, 3]}}, "mean has 3 values"),
    ],
)
def test_settings_that_do_not_fit_the_model(classifier, keys, message):
    with pytest.raises(InputError, match=message):
        apply(classifier(**keys))
