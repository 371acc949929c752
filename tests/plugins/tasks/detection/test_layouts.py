"""Reading outputs, against torchvision's NMS and boxes worked out on paper."""

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from modelpress.api import InputError, Model, Preprocess, TensorSpec, task_of

PHOTO = Image.new("RGB", (200, 100), "white")
SQUARE = Image.new("RGB", (64, 64))
BOXES = np.array([[8, 24, 32, 40], [0, 0, 64, 32]], np.float32)
SCORES, LABELS = np.array([0.6, 0.9], np.float32), np.array([1, 0])


def handler(layout, labels=None, preprocess=None, shape=(1, 3, 64, 64), **options):
    task = {"uses": "object-detection", "layout": layout, **options}
    return task_of(Model(None, [TensorSpec(shape=shape)], {}, preprocess, labels, task=task))


def table(result):
    return [(x["label"], round(x["score"], 4), *np.round([*x["box"].values()], 2)) for x in result]


@pytest.mark.parametrize("form", ["v8", "transposed", "v5"])
@pytest.mark.parametrize("count", [5, 400])
def test_yolo_gives_what_torchvisions_nms_keeps(form, count):
    torch.manual_seed(0)
    rows = torch.cat([torch.rand(count, 4) * 20 + 20, torch.rand(count, 4)], 1)
    scores, labels = (rows[:, 5:] * rows[:, 4:5] if form == "v5" else rows[:, 4:]).max(1)
    boxes = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(boxes, scores, labels, 0.45)
    kept = kept[scores[kept] > 0.25]
    names = list("abc" if form == "v5" else "abcd")
    output = (rows.T if form == "v8" else rows)[None].numpy()
    (found,) = handler("yolo", names, nms_iou=0.45).decode([output], [SQUARE])
    assert found and [x["label"] for x in found] == [names[i] for i in labels[kept]]
    np.testing.assert_allclose([[*x["box"].values()] for x in found], boxes[kept], atol=1e-4)


def test_a_letterbox_is_grey_and_its_boxes_return_to_the_photo():
    task = handler("yolo")
    (pixels,) = task.prepare([PHOTO])
    assert (pixels[..., 16:48, :] == 1).all()
    np.testing.assert_allclose(np.delete(pixels, range(16, 48), 2), 114 / 255)
    output = np.zeros((1, 6, 9), np.float32)
    output[0, :, :2] = np.transpose([[20, 32, 24, 16, 0, 0.8], [60, 16, 16, 16, 0.7, 0]])
    assert table(task.decode([output], [PHOTO])[0]) == [
        ("LABEL_1", 0.8, 25, 25, 100, 75),
        ("LABEL_0", 0.7, 162.5, 0, 200, 25),
    ]


@pytest.mark.parametrize(
    "outputs",
    [
        [BOXES, SCORES, LABELS],
        [LABELS, BOXES, SCORES],
        [LABELS.astype(np.float32), SCORES, BOXES],
        [BOXES, LABELS, SCORES, np.zeros((2, 1, 5, 5), np.float32)],
        [BOXES[None], SCORES[None], LABELS[None]],
        [np.column_stack([BOXES, SCORES, LABELS])[None]],
    ],
)
def test_decoded_outputs_may_come_in_any_order(outputs):
    assert table(handler("boxes", ["cat", "dog"]).decode(outputs, [PHOTO])[0]) == [
        ("cat", 0.9, 0, 0, 200, 50),
        ("dog", 0.6, 25, 37.5, 100, 62.5),
    ]


def test_each_image_may_have_outputs_of_its_own():
    outputs = [BOXES[:0], LABELS[:0], SCORES[:0], BOXES, LABELS, SCORES]
    results = handler("boxes", shape=(2, 3, 64, 64)).decode(outputs, [PHOTO, SQUARE])
    assert results[0] == [] and table(results[1])[0] == ("LABEL_0", 0.9, 0, 0, 64, 32)


@pytest.mark.parametrize(
    ("layout", "labels", "outputs", "message"),
    [
        (None, None, [BOXES], "layout: yolo"),
        ("yolo", None, [np.zeros((1, 30, 8))], "or an objectness and 3"),
        ("yolo", ["a"], [np.zeros((1, 8, 30))], "model.labels has 1 names"),
        ("yolo", None, [np.full((1, 8, 30), -4.0)], "apply its sigmoid"),
        ("detr", None, [BOXES], r"gives float32\[2, 4\]"),
        ("detr", ["a"], [np.zeros((1, 9, 7)), np.zeros((1, 9, 4))], "7 logits"),
        ("boxes", None, [BOXES, SCORES], "model.outputs"),
        ("boxes", None, [BOXES, SCORES, LABELS] * 2, "Fix the batch at 2"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(layout, labels, outputs, message):
    with pytest.raises(InputError, match=message):
        handler(layout, labels).check_outputs(outputs)


def test_only_a_crop_that_is_asked_for_is_made_and_it_is_warned_of():
    outputs = [BOXES, SCORES, LABELS]
    assert not handler("boxes", preprocess=Preprocess(resize=64)).check_outputs(outputs)
    (warning,) = handler("boxes", preprocess=Preprocess(crop=64)).check_outputs(outputs)
    assert "edges are lost" in warning


def test_what_the_labels_imply_is_kept_for_stages_without_them(detector):
    model = detector(labels=["a", "b"])
    assert (model.task.options.objectness, model.task.options.channels_last) == (True, False)
    assert (model.preprocess.fit, model.preprocess.padding) == ("contain", 114)
