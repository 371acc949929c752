import io
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from modelpress.api import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


@pytest.fixture
def put(tmp_path):
    def put(name, image=None, **settings):
        path = tmp_path / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            (image or Image.fromarray(PIXELS)).save(path, **settings)
        return path

    return put


def encoded(format):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(PIXELS)), {"exif": exif}


FORMS = {
    "grey.PNG": (Image.fromarray(GREY), {}, GREY[..., None]),
    "deep.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY[..., None]),
    "deep.pgm": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY[..., None]),
    "float.tif": (Image.fromarray(GREY / np.float32(255)), {}, GREY[..., None]),
    "alpha.png": (Image.fromarray(PIXELS).convert("RGBA"), {}, PIXELS),
    "palette.png": (Image.fromarray(GREY).convert("P"), {"transparency": b"\x80"}, GREY[..., None]),
    "print.Tiff": (Image.fromarray(PIXELS).convert("CMYK"), {}, PIXELS),
    "turned.png": (*turned(), PIXELS),
    "turned.tif": (*turned(), PIXELS),
    "misnamed.jpg": (Image.fromarray(PIXELS), {"format": "PNG"}, PIXELS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_gives_the_same_pixels(load, classifier, put, name):
    image, settings, expected = FORMS[name]
    put(name, image, **settings)
    (pixels,) = load("images", classifier(), path="photos").batch([0]).inputs
    assert pixels.shape == (1, 3, 8, 8) and pixels.dtype == np.float32
    assert np.abs(pixels[0].transpose(1, 2, 0) * 255 - expected).max() < 1e-3


def test_stray_files_are_not_samples(load, classifier, put, tmp_path):
    for name in ("2/b.JPG", "0/deeper/a.png", "cover.png"):
        put(name)
    for name in (".DS_Store", "0/._a.png", "0/Thumbs.db", "__MACOSX/0/a.png", "2/c.HEIC"):
        put(name, b"stray")
    put("notes/README.txt", b"stray")
    (tmp_path / "photos" / "0" / "loop").symlink_to(tmp_path / "photos")
    samples = load("images", classifier(preprocess={}), path="photos")
    assert (len(samples), samples.batch([0, 1]).labels.tolist()) == (2, [0, 2])
    assert ["c.HEIC" in samples.notes[0], "cover.png" in samples.notes[1]] == [True, True]


def test_a_flat_folder_is_unlabelled(load, classifier, put):
    put("a.png")
    samples = load("images", classifier(preprocess={}), path="photos")
    assert not samples.labelled and samples.batch([0]).labels is None
    assert "accuracy needs labelled images" in samples.notes[0]


@pytest.mark.parametrize(
    "content", [b"", b"<html>", encoded("JPEG")[:-900], encoded("PNG")[:-900]], ids=len
)
def test_a_corrupt_image_is_named_and_skipped_only_on_request(load, classifier, put, content):
    put("0/good.png"), put("0/bad.jpg", content), put("1/good.png")
    with pytest.raises(InputError, match=r"bad\.jpg.*data\.skip_corrupt"):
        load("images", classifier(), path="photos")
    samples = load("images", classifier(preprocess={}), path="photos", skip_corrupt=True)
    assert (len(samples), samples.batch([0, 1]).labels.tolist()) == (2, [0, 1])
    assert "skipped 1 corrupt image (0/bad.jpg)" in samples.notes[0]


def test_damage_in_the_middle_is_found_when_the_image_is_read(load, classifier, put):
    whole = encoded("PNG")
    put("bad.png", whole[:200] + whole[5000:]), put("good.png")
    with pytest.raises(InputError, match=r"bad\.png"):
        load("images", classifier(), path="photos").batch([0])
    assert len(load("images", classifier(), path="photos", skip_corrupt=True)) == 1


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(load, classifier, put, side):
    whole = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    put("huge.png", whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    with pytest.raises(InputError, match=r"huge\.png.*limit of 120,000,000 pixels"):
        load("images", classifier(), path="photos")


def test_a_folder_without_images(load, classifier, put, tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(InputError, match=r"no images in .*photos: it is empty"):
        load("images", classifier(), path="photos")
    put("notes.txt", b"none")
    with pytest.raises(InputError, match=r"notes\.txt"):
        load("images", classifier(), path="photos")
    with pytest.raises(InputError, match="must be a folder"):
        load("images", classifier(), path="photos/notes.txt")


def test_the_digest_follows_content_label_and_preprocessing_but_not_names(load, classifier, put):
    def hashes(**keys):
        samples = load("images", classifier(**keys), path="photos")
        return samples.digest(0), samples.identity(0)

    path = put("0/a.bmp")
    digest, identity = hashes()
    assert hashes(preprocess={"mean": 0.5})[0] != digest
    path = path.rename(path.with_name("b.bmp"))
    assert hashes() == (digest, identity)
    before = path.stat()
    put("0/b.bmp", Image.fromarray(255 - PIXELS))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashes()[0] != digest
    path.unlink(), put("1/a.bmp")
    assert hashes()[0] != digest and hashes()[1] == identity


def test_reading_keeps_only_the_first_pixels(load, classifier, put, monkeypatch):
    monkeypatch.setattr("modelpress_plugins.sources.data.preprocessing.KEPT_BYTES", 1)
    for index in range(40):
        put(f"{index}.png")
    samples = load("images", classifier(inputs=[[1, 3, 128, 128]]), path="photos")
    tracemalloc.start()
    size = sum(samples.batch([index]).inputs[0].nbytes for index in range(40))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 5
    first = samples.batch([0]).inputs[0]
    expected, first[:] = first.copy(), -1
    samples.raw[0].unlink()
    assert np.array_equal(samples.batch([0]).inputs[0], expected)


def test_without_a_path_there_are_distinct_repeatable_crops(load, classifier):
    samples, again = (load("images", classifier(preprocess={})) for _ in range(2))
    (pixels,) = samples.batch(range(len(samples))).inputs
    assert len({sample.tobytes() for sample in pixels}) == len(samples) == 300
    assert len({samples.digest(index) for index in range(300)}) == 300
    assert np.array_equal(again.batch([299]).inputs[0][0], pixels[299])
    assert not samples.labelled and "accuracy needs labelled images" in samples.notes[0]
