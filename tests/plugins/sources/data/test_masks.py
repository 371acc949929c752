"""Masks as labels: from folders, from arrays and from a user's function."""

import dataclasses

import numpy as np
import pytest
from PIL import Image
from torch import nn

from modelpress.api import InputError
from modelpress.testing import model_of

MASK = np.arange(60, dtype=np.uint8).reshape(6, 10) % 3
VOID = np.where(MASK == 2, 255, MASK).astype(np.uint8)
BINARY = (MASK == 1).astype(np.uint8)
COLOURS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 255]], np.uint8)


def segmenter(channels=3, labels=None, **options):
    model = model_of(nn.Conv2d(3, channels, 1), [["batch", 3, 8, 8]])
    return dataclasses.replace(model, labels=labels, task={"uses": "image-segmentation", **options})


def paletted(mask):
    image = Image.fromarray(mask)
    image.putpalette([*COLOURS.ravel().tolist(), *[224] * 759])
    return image


@pytest.fixture
def save(tmp_path):
    def save(name, content=None, **options):
        content = np.zeros((6, 10, 3), np.uint8) if content is None else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image = content if isinstance(content, Image.Image) else Image.fromarray(content)
        image.save(tmp_path / name, **options)

    return save


@pytest.fixture
def masks(load):
    def masks(model=None, path="images", masks="masks", **options):
        return load("masks", model or segmenter(), path=path, masks=masks, **options)

    return masks


SAVED = {
    "grey": (VOID, {}, {}, VOID),
    "palette": (paletted(VOID), {}, {}, VOID),
    "grey with alpha": (Image.fromarray(MASK).convert("LA"), {}, {}, MASK),
    "grey as RGB": (Image.fromarray(MASK).convert("RGBA"), {}, {}, MASK),
    "16 bits": (MASK * np.uint16(200), {"channels": 401}, {}, MASK * np.uint16(200)),
    "0 and 255": (BINARY * 255, {"channels": 1}, {}, BINARY),
    "0 and 65535": (BINARY * np.uint16(65535), {"channels": 2}, {}, BINARY),
    "one bit": (BINARY > 0, {"channels": 2}, {}, BINARY),
    "255 said to be void": (BINARY * 255, {"channels": 2, "ignore_label": 255}, {}, BINARY * 255),
    "soft edges": (MASK * 100, {"channels": 1}, {"threshold": 127}, MASK == 2),
    "ADE20K": (MASK, {"channels": 2}, {"reduce_labels": True}, np.array([-100, 0, 1])[MASK]),
    "values": (MASK * 7, {}, {"classes": {0: None, 7: 2, 14: 0}}, np.array([-100, 2, 0])[MASK]),
    "colours": (
        COLOURS[MASK],
        {"labels": ["sky", "car", "road"]},
        {"classes": {"#000000": 0, "128, 0, 0": "car", "#0080FF": 2}},
        MASK,
    ),
    "a palette's colours": (
        paletted(MASK),
        {},
        {"classes": [[0, 128, 255], [128, 0, 0], [0, 0, 0]]},
        2 - MASK,
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_gives_its_classes_however_it_was_saved(save, masks, name):
    content, model, options, expected = SAVED[name]
    save("images/a.jpg")
    save("masks/a.png", content)
    np.testing.assert_array_equal(
        masks(segmenter(**model), **options).batch([0]).labels, [expected]
    )


FAULTS = {
    "size": (MASK[:5], {}, {}, r"a.png is 10x5 pixels, and its image .*a.jpg is 10x6"),
    "stray": (MASK * 4, {}, {}, r"a.png has the labels 4, 8, but the model's classes are 0 to 2"),
    "from one": (MASK + 1, {}, {}, "set data.reduce_labels"),
    "255 not void": (VOID, {"ignore_label": None}, {}, "has the label 255"),
    "soft": (np.arange(60, dtype="u1").reshape(6, 10), {"channels": 1}, {}, "data.threshold"),
    "colours": (COLOURS[MASK], {}, {}, "has colours, such as #800000"),
    "new colour": (COLOURS[MASK], {}, {"classes": {"#000000": 0}}, "#0080ff, which has no class"),
    "which class": (BINARY * 255, {}, {}, "black and white, and the model has 3 classes"),
    "all void": (0 * MASK, {"ignore_label": 0}, {}, "every pixel"),
    "no colour": (MASK, {}, {"classes": {"red": 1}}, "'red' in data.classes is not"),
    "no class": (MASK, {}, {"classes": {0: 7}}, "data.classes has the label 7"),
    "no name": (MASK, {"labels": ["a", "b", "c"]}, {"classes": {0: "d"}}, "no class of the model"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_mask_is_refused_when_the_source_opens(save, masks, name):
    content, model, options, message = FAULTS[name]
    save("images/a.jpg")
    save("masks/a.png", content)
    with pytest.raises(InputError, match=message):
        masks(segmenter(**model), **options)


def test_a_jpeg_a_cut_file_and_a_model_without_the_task_are_refused(tmp_path, save, masks):
    save("images/a.jpg")
    save("masks/a.jpg", MASK)
    with pytest.raises(InputError, match="is a JPEG"):
        masks()
    with pytest.raises(InputError, match=r"Set model\.task to image-segmentation"):
        masks(dataclasses.replace(segmenter(), task=None))
    save("cut/a.png", MASK)
    (tmp_path / "cut/a.png").write_bytes((tmp_path / "cut/a.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"cannot read the image .*a\.png"):
        masks(masks="cut")


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("images/A 1.JPG", "masks/a 1.PNG", {}),
        ("images/a.1.jpg", "masks/a.1.jpg.png", {}),
        ("images/a.jpg", "masks/a_mask.gif", {}),
        ("images/a.tif", "masks/a-Segmentation.tif", {}),
        ("images/val/a.jpg", "masks/a.bmp", {}),
        ("images/x/a_leftImg8bit.png", "masks/x/a_gtFine_labelTrainIds.png", {}),
        ("images/a.jpg", "masks/a_manual1.png", {"suffix": "_manual1"}),
        ("images/a.jpg", "images/truth/a.png", {"masks": "images/truth"}),
        ("images/a.png", "images/a_mask.png", {"masks": "images"}),
        ("images/a.jpg", "images/a.png", {"masks": "images"}),
    ],
)
def test_a_mask_is_found_by_its_images_name(tmp_path, save, masks, image, mask, options):
    save(image)
    save(mask, MASK)
    samples = masks(**options)
    assert len(samples) == 1 and samples.batch([0]).raw[0].name == str(tmp_path / image)
    np.testing.assert_array_equal(samples.batch([0]).labels, [MASK])


def test_subfolders_tell_equal_names_apart_and_sizes_may_differ(save, masks):
    for name, mask in (("x", MASK), ("y", MASK.T)):
        save(f"images/{name}/a.png", mask)
        save(f"masks/{name}/a.png", mask)
    first, second = masks().batch([0, 1]).labels
    assert np.array_equal(first, MASK) and np.array_equal(second, MASK.T)
    with pytest.raises(InputError, match="could be the mask of both"):
        masks(masks="masks/x")
    save("masks/x/a.bmp", MASK)
    with pytest.raises(InputError, match=r"both .*a\.bmp and .*a\.png could be the mask"):
        masks()


def test_a_missing_mask_is_an_error_unless_it_may_be_skipped(save, masks):
    for name in ("images/a.jpg", "images/b.jpg", "masks/a.png", "masks/c.png"):
        save(name, MASK)
    with pytest.raises(InputError, match=r"1 of 2 images have no mask .*b\.jpg.*c\.png"):
        masks()
    samples = masks(skip_missing=True)
    assert len(samples) == 1 and "b.jpg" in samples.notes[-2] and "c.png" in samples.notes[-1]


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_mask_belongs_to_the_upright_photo(save, masks, name):
    exif = Image.Exif()
    exif[274] = 6
    save(f"images/{name}", exif=exif)
    save("masks/a.png", MASK)
    with pytest.raises(InputError, match="is 6x10"):
        masks()
    save("masks/a.png", MASK.T)
    batch = masks().batch([0])
    assert batch.raw[0].size[::-1] == batch.labels[0].shape == (10, 6)


def test_a_changed_mask_changes_the_digest_and_not_the_identity(save, masks):
    save("images/a.jpg")
    found = []
    for mask in (MASK, VOID):
        save("masks/a.png", mask)
        found.append((masks().digest(0), masks().identity(0)))
    assert found[0][0] != found[1][0] and found[0][1] == found[1][1]


def test_a_folder_of_images_has_no_masks_whatever_its_subfolders(save, load):
    save("images/cats/a.jpg")
    assert not load("images", segmenter(), path="images").labelled


@pytest.mark.parametrize(
    ("key", "labels", "message"),
    [
        ("labels", VOID, None),
        ("masks", VOID[None].astype("f4"), None),
        ("labels", MASK + 1, "sample 0 of 'labels' .* has the label 3"),
        ("labels", MASK / 2, "fractions"),
        ("labels", np.array(1), r"Give a mask of the shape \[height, width\]"),
    ],
)
def test_arrays(tmp_path, load, key, labels, message):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 3, 8, 8), "f4"), **{key: [labels] * 2})
    if message:
        with pytest.raises(InputError, match=message):
            load("arrays", segmenter(), path="a.npz")
    else:
        labels = load("arrays", segmenter(), path="a.npz").batch([1]).labels
        assert labels.dtype.kind in "iu" and np.array_equal(labels, [VOID])


def test_255_in_arrays_for_two_classes_is_not_guessed(tmp_path, load):
    np.savez(tmp_path / "a.npz", input=np.zeros((1, 3, 8, 8), "f4"), labels=[BINARY * 255])
    with pytest.raises(InputError, match="only the labels 0 and 255"):
        load("arrays", segmenter(1), path="a.npz")
    assert load("arrays", segmenter(1, ignore_label=255), path="a.npz").labelled


DATA_SETS = """
import numpy as np
from PIL import Image

MASKS = [np.eye(6, 10, dtype="u1"), 2 * np.eye(7, 4, dtype="u1")]
PHOTOS = [Image.new("RGB", mask.shape[::-1]) for mask in MASKS]

def pairs():
    return [(photo, Image.fromarray(mask).convert("P")) for photo, mask in zip(PHOTOS, MASKS)]

def mappings():
    return ({"image": photo, "annotation": mask} for photo, mask in zip(PHOTOS, MASKS))

def tensors():
    return [(np.zeros((3, 8, 8), "f4"), mask[None]) for mask in MASKS]

def crossed():
    return list(zip(PHOTOS, MASKS[::-1]))
"""


@pytest.mark.parametrize("function", ["pairs", "mappings", "tensors"])
def test_a_function_gives_masks_of_any_sizes(tmp_path, load, function):
    (tmp_path / "sets.py").write_text(DATA_SETS)
    first, second = load("python", segmenter(), factory=f"sets.py:{function}").batch([0, 1]).labels
    assert np.array_equal(first, np.eye(6, 10)) and np.array_equal(second, 2 * np.eye(7, 4))


def test_a_functions_mask_must_have_its_photos_size(tmp_path, load):
    (tmp_path / "sets.py").write_text(DATA_SETS)
    with pytest.raises(InputError, match=r"sample 0 .* mask of 4x7 pixels, and an image of 10x6"):
        load("python", segmenter(), factory="sets.py:crossed")
