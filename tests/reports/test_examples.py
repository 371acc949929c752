"""Each shape of result, from what a task decodes to the page."""

import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

from modelpress.api import ClassDrops, Manifest, Photo, example_of
from modelpress.errors import InputError
from modelpress.reports.page import render_page
from tests.reports.test_reports import Page
from tests.runs import MARKUP, make_manifest

PHOTO = Photo.of(Image.new("RGB", (1600, 800), "teal"), "/home/me/photos/cat/1.jpg")


def box(label, *corners, score=0.9):
    keys = ("xmin", "ymin", "xmax", "ymax")
    return {"label": label, "score": score, "box": dict(zip(keys, corners, strict=True))}


def entity(text, word, group):
    start = text.index(word)
    return {"entity_group": group, "score": 0.5, "word": word, "start": start} | {
        "end": start + len(word)
    }


def run_with(*pairs):
    manifest = make_manifest()
    for pair in pairs:
        manifest.examples.add("int8", *pair)
    return manifest


def pixels(picture, mode="RGBA"):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.data))).convert(mode))


def marks(result):
    return [(x.text, x.mark.label, x.mark.differs) for x in result.pieces if x.mark]


def test_boxes_are_matched_as_sets_and_drawn_in_the_photos_frame():
    source = [box("cat", 400, 200, 800, 600), box("dog", 0, 0, 100, 100), box("cow", 0, 0, 9, 9)]
    build = [box("fox", 0, 0, 100, 100), box("cow", -50, 700, 1700, 900)]
    build += [box("cat", 410, 200, 800, 600), box("cat", 400, 200, 800, 600, score=0.6)]
    sample, example = example_of(PHOTO, 0, (source, build))
    assert [x.differs for x in example.source.items] == [False, True, True]
    assert [x.differs for x in example.build.items] == [True, True, False, True]
    assert (sample.name, pixels(sample.photo).shape) == ("cat/1.jpg", (160, 320, 4))
    html = render_page(run_with((sample, example)))
    assert 'class="box" x="80.0" y="40.0" width="80.0" height="80.0"' in html
    assert 'class="box differs" x="0.0" y="140.0" width="320.0" height="20.0"' in html
    assert "Only here: dog 0.90, cow 0.90" in html


def test_masks_share_their_colours_and_a_single_differing_pixel_shows():
    source = np.repeat(np.arange(1600)[None] // 160, 800, 0)
    build = source.copy()
    build[401, 3] = 9
    _, example = example_of(PHOTO, 0, (source, build), names=list("abcdefghij"))
    legend = {entry.label: entry for entry in example.legend}
    assert {*list(legend)[:2]} == {"a", "j"} and len(legend) == 9
    assert legend["other classes"].source == pytest.approx(0.2)
    assert legend["j"].build == pytest.approx(0.1 + 1 / source.size, abs=1e-9)
    for result in (example.source, example.build):
        assert f"#{pixels(result.mask, 'RGB')[0, -1].tobytes().hex()}" == legend["j"].colour
    assert np.argwhere(pixels(example.difference.mask)[..., 3]).tolist() == [[80, 0]]


def test_entities_are_marked_by_characters():
    text = "😀 Zoë left Köln for Oslo"
    source = [entity(text, "Zoë", "PER"), entity(text, "Köln", "LOC")]
    build = [entity(text, "Köln", "ORG"), entity(text, "Zoë", "PER"), entity(text, "Oslo", "LOC")]
    _, example = example_of(text, 0, (source, build))
    assert marks(example.source) == [("Zoë", "PER", False), ("Köln", "LOC", True)]
    assert marks(example.build)[1:] == [("Köln", "ORG", True), ("Oslo", "LOC", True)]
    assert "".join(piece.text for piece in example.build.pieces) == text


def test_a_long_context_is_cut_to_the_parts_around_both_answers():
    context = "a " * 5000 + "first" + " b" * 5000 + " second" + " c" * 5000
    answers = [
        {"answer": word, "score": 0.5, "start": (at := context.index(word)), "end": at + len(word)}
        for word in ("first", "second")
    ]
    sample, example = example_of(("Which?", context), 0, tuple(answers))
    assert (marks(example.source), marks(example.build)) == (
        [("first", "", True)],
        [("second", "", True)],
    )
    shown = ["".join(piece.text for piece in x.pieces) for x in (example.source, example.build)]
    assert shown[0] == shown[1] and len(shown[0]) < 400
    assert "Which?" in render_page(run_with((sample, example)))


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (np.float32(-3.25), "-3.25"),
        (1 / 3, "0.33333"),
        ({"text": "hello"}, "hello"),
        ({"depth": [1.5, None]}, "{'depth': [1.5, None]}"),
        ([{"label": "a", "score": float("nan")}], "[{'label': 'a', 'score': nan}]"),
        ("x" * 9999, "x" * 299 + "…"),
        ([], "nothing found"),
        ([0.5] * 384, None),
        (np.ones((2, 384), "f4"), None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_results_are_short_text_and_an_embedding_is_left_out(result, text):
    _, example = example_of(("query", "passage"), 0, (result, result))
    assert (example.build and example.build.text) == text


def every_shape(text, raw_too=True):
    photo, mask = PHOTO._replace(name=text), np.eye(4, dtype=int)
    spans = [entity(text, text, text)]
    cases = [
        (photo, [box(text, 1, 2, 30, 40)], []),
        (photo, mask, 1 - mask),
        (photo, [{"label": text, "score": 0.5}], [{"label": "other", "score": 7}]),
        (text, spans, []),
        ((text, text), text, 1.0),
        (text, [0.5] * 99, [0.5] * 99),
    ]
    manifest = run_with(
        *(
            example_of(raw if raw_too else None, index, (source, build), [text, "b"], 0)
            for index, (raw, source, build) in enumerate(cases)
        )
    )
    entry = {"label": text, "samples": 9, "source": 90, "build": 80}
    manifest.builds["int8"].class_drops = ClassDrops(metric="top1", min_samples=5, classes=[entry])
    return manifest


@pytest.mark.parametrize("raw_too", [True, False])
def test_users_text_makes_no_markup_and_reads_as_written(raw_too):
    markup = '"><script>alert(1)</script><img src=x> &lt; \' onload="x'
    plain, marked = (Page(render_page(every_shape(x, raw_too))) for x in ("harmless" * 7, markup))
    assert (marked.tags, marked.attributes) == (plain.tags, plain.attributes)
    assert marked.text.count(markup) == plain.text.count("harmless" * 7) > 8
    assert raw_too != ("Sample at index 0" in marked.text)


def test_the_page_holds_each_photo_once_and_fetches_nothing():
    manifest = every_shape("cat")
    manifest.examples.builds["fp32"] = manifest.examples.builds["int8"]
    html = render_page(manifest)
    assert html.count("data:image/jpeg") == 1 and "src" not in Page(html).attributes
    links = re.findall(r'href="([^"]*)"', html)
    assert all(x.startswith("data:image/") or f'id="{x[1:]}"' in html for x in links)


def test_a_name_that_is_no_utf8_can_be_stored_and_a_photos_comment_is_not(tmp_path):
    manifest = every_shape("caf\udce9")
    manifest.builds["int8"].class_drops = None
    manifest.write(tmp_path)
    assert Manifest.read(tmp_path) == manifest
    image = Image.new("RGB", (8, 8))
    image.info["comment"] = b"private"
    sample, _ = example_of(Photo.of(image, "a.jpg"), 0, None)
    assert b"private" not in base64.b64decode(sample.photo.data)


@pytest.mark.parametrize("key", ["data", "colour"])
def test_a_stored_picture_or_colour_that_is_markup_is_refused(tmp_path, key):
    every_shape("cat").write(tmp_path)
    file = tmp_path / "examples.json"
    file.write_text(
        re.sub(f'"{key}":"[^"]*"', lambda _: f'"{key}":{json.dumps(MARKUP)}', file.read_text())
    )
    with pytest.raises(InputError, match=rf"examples\.json is damaged.*{key}"):
        Manifest.read(tmp_path)
