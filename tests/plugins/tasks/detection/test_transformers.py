"""Detectors from transformers, against its pipeline."""

import numpy as np
import pytest
import torch

import modelpress
from modelpress.api import read_image, task_of
from tests.plugins.tasks.detection import detectors

transformers = pytest.importorskip("transformers")

SIZES = {"size": {"shortest_edge": 64, "longest_edge": 100}}
PHOTOS = [detectors.picture(0, size)[0] for size in ((130, 97), (81, 150), (64, 90), (300, 80))]
TASK = {"uses": "object-detection", "threshold": 0}


def save(folder, kind):
    torch.manual_seed(0)
    widths = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
    small = {"d_model": 16, "num_queries": 6, "id2label": dict(enumerate(detectors.NAMES))}
    for part in ("encoder", "decoder"):
        small |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 16}
    sizes = SIZES
    if kind == "Yolos":
        widths = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        settings = {"image_size": [64, 96], "num_detection_tokens": 6, "intermediate_size": 8}
        config = transformers.YolosConfig(id2label=small["id2label"], **widths, **settings)
    elif kind == "RTDetr":
        backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **widths)
        inner = {"encoder_hidden_dim": 16, "encoder_in_channels": [8, 16, 16]}
        config = transformers.RTDetrConfig(
            backbone_config=backbone, decoder_in_channels=[16] * 3, **inner, **small
        )
        sizes = {"size": {"height": 64, "width": 64}}
    else:
        backbone = transformers.ResNetConfig(out_features=["stage3"], **widths)
        config = getattr(transformers, f"{kind}Config")(backbone_config=backbone, **small)
    module = getattr(transformers, f"{kind}ForObjectDetection")(config)
    for weight in module.parameters():
        if weight.ndim > 1 and weight.numel():
            torch.nn.init.kaiming_uniform_(weight, nonlinearity="linear")
    module.save_pretrained(folder)
    getattr(transformers, f"{kind}ImageProcessor")(**sizes).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save(tmp_path_factory.mktemp("detr"), "Detr")


def assert_like_the_pipeline(results, name, photos=PHOTOS, threshold=0.0, margin=0.0):
    """It cuts off each coordinate's fraction, and its resize rounds a few pixels differently."""
    pipeline = transformers.pipeline("object-detection", name, device="cpu")
    for found, photo in zip(results, photos, strict=True):
        expected = pipeline(photo, threshold=threshold)
        assert margin or len(found) == len(expected) > 0
        for wanted in (x for x in expected if x["score"] > threshold + margin):
            box = pytest.approx(wanted["box"], abs=1 + max(photo.size) / 200)
            assert wanted | {"score": pytest.approx(wanted["score"], abs=0.02), "box": box} in found


def built(project, name, *targets):
    model = {"uses": "transformers", "name": name}
    project.write_recipe(["torchscript", "simplify", *targets], model=model, data=None)
    folder = project.run()["directory"]
    return [modelpress.load(f"{folder}/{target}") for target in targets]


def test_a_build_predicts_what_the_pipeline_does(project, detr):
    for build in built(project, detr, "onnx", "ncnn"):
        assert len(build(np.zeros((1, 3, 64, 64), np.float32))) == 4  # The recipe names no task.
        assert_like_the_pipeline(build.predict(PHOTOS, threshold=0), detr)


@pytest.mark.parametrize("kind", ["ConditionalDetr", "RTDetr", "Yolos"])
def test_other_heads_and_processors_are_followed(opened, tmp_path, kind):
    model = opened("transformers", name=save(tmp_path, kind), task=TASK)
    task = task_of(model)
    assert not model.notes and len(model.run(model.random_inputs())) == 2
    results = [task.decode(model.run(task.prepare([photo])), [photo])[0] for photo in PHOTOS]
    assert_like_the_pipeline(results, str(tmp_path))


def test_a_batch_is_padded_and_masked_as_by_the_processor(opened, detr):
    inputs = [["batch", 3, "height", "width"], ["batch", "height", "width"]]
    model = opened("transformers", name=detr, inputs=inputs, task=TASK)
    task, processor = task_of(model), transformers.AutoImageProcessor.from_pretrained(detr)
    (pixels, mask), expected = task.prepare(PHOTOS), processor(PHOTOS, return_tensors="pt")
    np.testing.assert_array_equal(mask, expected["pixel_mask"])
    np.testing.assert_allclose(pixels, expected["pixel_values"], atol=0.04)
    with torch.no_grad():
        outputs = transformers.DetrForObjectDetection.from_pretrained(detr)(**expected)
    wanted = processor.post_process_object_detection(outputs, 0, [x.size[::-1] for x in PHOTOS])
    results = task.decode([outputs.logits.numpy(), outputs.pred_boxes.numpy()], PHOTOS)
    for found, theirs in zip(results, wanted, strict=True):
        boxes = theirs["boxes"][theirs["scores"].argsort(descending=True)]
        np.testing.assert_allclose([[*x["box"].values()] for x in found], boxes, atol=1e-3)


def test_a_fixed_input_takes_the_whole_photo_and_says_that_it_is_stretched(opened, detr):
    model = opened("transformers", name=detr, inputs=[[1, 3, 64, 64]])
    assert (model.preprocess.fit, model.preprocess.resize) == ("stretch", (64, 64))
    assert "stretched" in model.notes[0]


@pytest.mark.pretrained
def test_detr_predicts_what_the_pipeline_does(project, labelled_data):
    name, paths = "facebook/detr-resnet-50", sorted((labelled_data / "coco").glob("*/*.jpg"))[:3]
    results = built(project, name, "onnx")[0].predict(paths)
    assert_like_the_pipeline(results, name, list(map(read_image, paths)), 0.5, margin=0.3)
