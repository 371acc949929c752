"""Labelled boxes from each format, and the metrics against COCO's evaluator on the same file."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modelpress.api import InputError, Split, Tally, task_of
from tests.plugins.tasks.detection import detectors


@pytest.fixture
def content(tmp_path):
    return detectors.write_coco(tmp_path, 12)


@pytest.fixture
def coco(content, tmp_path, samples):
    def coco(model, **options):
        (tmp_path / "instances.json").write_text(json.dumps(content))
        return samples("coco", model, path="instances.json", **options)

    return coco


def figures(model, samples):
    task = task_of(model)
    tally = Tally(task.metrics.values())
    for batch in Split(samples, range(len(samples)), 1).batches():
        outputs = model.run(batch.inputs)
        tally.add(task.rows(batch, outputs, outputs))
    return tally.values()


def test_map_is_cocos_for_what_is_predicted(detector, coco, content, tmp_path):
    for annotation in content["annotations"][::5]:
        annotation["iscrowd"] = 1
    for annotation in content["annotations"][1::4]:
        annotation["bbox"][0] += 12
    del content["annotations"][-2:]
    model = detector(task={"uses": "object-detection", "layout": "yolo", "threshold": 0.001})
    ours, task, results = figures(model, coco(model)), task_of(model), []
    ids = {category["name"]: category["id"] for category in content["categories"]}
    for image in content["images"]:
        photos = [Image.open(tmp_path / "images" / image["file_name"])]
        for found in task.decode(model.run(task.prepare(photos)), photos)[0]:
            left, top, right, bottom = found["box"].values()
            box = {"bbox": [left, top, right - left, bottom - top], "score": found["score"]}
            results.append({"image_id": image["id"], "category_id": ids[found["label"]], **box})
    truth = COCO(tmp_path / "instances.json")
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    assert [ours["map"], ours["map50"]] == pytest.approx(100 * evaluator.stats[:2], abs=1e-6)
    assert 40 < ours["map50"] < 100 and ours["box_agreement"] == 100


@pytest.mark.parametrize("uses", ["yolo", "coco"])
def test_yolo_files_and_python_targets_give_what_coco_gives(
    detector, coco, content, samples, tmp_path, uses
):
    (tmp_path / "labels").mkdir()
    for image in content["images"]:
        lines = []
        for each in (x for x in content["annotations"] if x["image_id"] == image["id"]):
            corner, size = np.reshape(each["bbox"], (2, 2)) / [image["width"], image["height"]]
            box = [*(corner + size / 2), *size] if lines else [*corner, *corner, *(corner + size)]
            lines.append("\t".join(map(str, [each["category_id"] - 7, *box])))
        text = "\ufeff" + "\r\n\r\n".join(lines)
        (tmp_path / "labels" / f"{image['id']}.txt").write_text(text, encoding="utf-8")
    (tmp_path / "data.yaml").write_text("path: /gone\nval: images\nnames: [Blue, Green, Red]\n")
    model = detector()
    expected = pytest.approx(figures(model, coco(model)))
    assert figures(model, samples(uses, model, path="data.yaml")) == expected
    listed = samples("python", model, factory=f"{detectors.__file__}:pictures", args={"count": 12})
    assert figures(model, listed) == expected


def test_tensors_have_their_boxes_in_the_inputs_pixels(detector, samples):
    model = detector("Decoded")
    tensors = samples("python", model, factory=f"{detectors.__file__}:tensors", args={"count": 8})
    assert figures(model, tensors)["map50"] > 90


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[1\] \(id 2\) has the bbox"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "negative"),
        ("annotations", {"bbox": [1, 2, "wide", 4]}, "no number"),
        ("annotations", {"bbox": [900, 2, 3, 4]}, "outside its image"),
        ("annotations", {"bbox": None}, "has no `bbox`"),
        ("annotations", {"image_id": 99}, "`images` lacks"),
        ("annotations", {"category_id": 1}, "`categories` lacks"),
        ("images", {"id": 1}, "id of an earlier one"),
        ("images", {"file_name": "gone.png"}, r"images\[1\].*gone.png"),
        ("images", {"width": 7}, "is labelled at 7 x"),
        ("categories", {"name": "lime"}, "'lime' is not among the model's labels"),
    ],
)
def test_a_bad_record_is_named(detector, coco, content, key, change, message):
    content[key][1] |= change
    with pytest.raises(InputError, match=f"instances.json.*{message}"):
        coco(detector())


@pytest.mark.parametrize(
    ("line", "message"),
    [("0 .5 .5 .1", "not 5"), ("0 50 50 9 9", "outside"), ("3 .5 .5 .1 .1", "`names` lacks")],
)
def test_a_bad_line_is_named(detector, content, samples, tmp_path, line, message):
    (tmp_path / "images" / "3.txt").write_text(f"\n{line}\n")
    (tmp_path / "data.yaml").write_text("val: images\nnames: {0: red, 1: green, 2: blue}\n")
    with pytest.raises(InputError, match=f"3.txt:2.*{message}"):
        samples("yolo", detector(), path=".")


def test_ids_stand_in_for_names_only_with_a_warning(detector, coco, content):
    unnamed = detector(labels=None)
    with pytest.raises(InputError, match="classes are 0 to 2"):
        coco(unnamed)
    given = coco(unnamed, classes=detectors.NAMES)
    for record in (*content["annotations"], *content["categories"]):
        key = "category_id" if "bbox" in record else "id"
        record[key] = 9 - record[key]
    by_id = coco(unnamed)
    assert not given.notes and "matched by their ids" in by_id.notes[0]
    assert figures(unnamed, by_id) == figures(unnamed, given)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("{'bboxes': []}", "the keys bboxes"),
        ("{'boxes': [[9, 9, 2, 2]], 'labels': [0]}", "ends before it starts"),
        ("{'boxes': [[1, 1, 2, 2]], 'labels': [0, 1]}", "of the shape"),
        ("{'boxes': [[1, 1, 2, 2]], 'labels': [3]}", "the class 3"),
    ],
)
def test_a_bad_target_is_named_when_the_data_opens(detector, samples, tmp_path, target, message):
    (tmp_path / "data.py").write_text(
        "import torch\ndef make():\n"
        f"    return [(torch.zeros(3, 64, 64), x) for x in (dict(boxes=[], labels=[]), {target})]"
    )
    with pytest.raises(InputError, match=f"sample 1 .*{message}"):
        samples("python", detector(), factory="data.py:make")


def test_a_classifiers_batches_still_calibrate(detector, samples, tmp_path):
    (tmp_path / "data.py").write_text(
        "import torch\ndef make():\n    return [(torch.zeros(4, 3, 64, 64), torch.arange(4))]"
    )
    found = samples("python", detector(), factory="data.py:make")
    assert (len(found), found.labelled) == (4, False) and "no use" in found.notes[0]


def test_no_map_is_made_up_behind_a_preprocess_function(detector, coco, tmp_path):
    (tmp_path / "own.py").write_text(
        "from torchvision.transforms.functional import to_tensor\n"
        "def prepare(image):\n    return to_tensor(image.resize((64, 64)))"
    )
    model = detector(preprocess="own.py:prepare")
    assert figures(model, coco(model)) == {"box_agreement": 100}
