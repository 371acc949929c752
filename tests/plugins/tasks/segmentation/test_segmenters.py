"""Whole recipes: a U-Net that is trained on drawn shapes, and a tiny SegFormer."""

import copy
import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from sklearn.metrics import jaccard_score
from torch.nn import functional

import modelpress
from modelpress.api import Context, ModelSource, Tally, execute, task_of
from modelpress.host.registry import registry
from modelpress.sources.opening import open_model
from modelpress.templates import write_template
from modelpress.templates.segmentation.model import UNet
from modelpress.testing import build, import_graph, model_of, run_stage, split_of

SIDE, COUNT = 32, 48
COLOURS = {1: (200, 70, 60), 2: (70, 190, 80), 3: (80, 80, 210)}
MODEL = {
    "uses": "python",
    "factory": "model.py:build",
    "args": {"classes": 4, "width": 8},
    "weights": "unet.pth",
    "inputs": [["batch", 3, SIDE, SIDE]],
    "preprocess": {"mean": 0},
    "task": "image-segmentation",
}
DATA = {"uses": "masks", "path": "images", "masks": "masks", "calibration": 24}
RUINOUS = {"uses": "prune", "macs": 0.1, "multiple": 1, "refit": False}


def drawn(rng):
    """A photo of a disc, a box and a triangle, and its mask, with 255 along their outlines."""
    size = rng.integers(40, 80, 2)
    image, mask = Image.new("RGB", tuple(size), (110, 110, 110)), Image.new("L", tuple(size))
    for index in rng.permutation(list(COLOURS)).tolist():
        corner = rng.uniform(0, 0.6, 2) * size
        (left, top), (right, bottom) = corner, corner + rng.uniform(0.3, 0.45, 2) * size
        corners = [(left, top), (right, bottom), (left, bottom)]
        for canvas, fill, edge in ((image, COLOURS[index], None), (mask, index, 255)):
            pen = ImageDraw.Draw(canvas)
            shape = {1: pen.ellipse, 2: pen.rectangle, 3: pen.polygon}[index]
            shape(corners if index == 3 else corners[:2], fill, edge)
    pixels = np.asarray(image) + rng.normal(0, 20, (*size[::-1], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), mask


def tensors(pairs):
    images = [image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image, _ in pairs]
    masks = [mask.resize((SIDE, SIDE), Image.Resampling.NEAREST) for _, mask in pairs]
    return np.stack(images).transpose(0, 3, 1, 2) / np.float32(255), np.stack(masks)


def run(folder, model, stages, **keys):
    recipe = {"name": "a", "model": model, "stages": ["torchscript", "simplify", *stages], **keys}
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
        return modelpress.run(folder / "recipe.yaml", artifacts=folder / "artifacts")


@pytest.fixture(scope="module")
def pairs():
    rng = np.random.default_rng(0)
    return [drawn(rng) for _ in range(3 * COUNT)]


@pytest.fixture(scope="module")
def unet(pairs):
    torch.manual_seed(0)
    net, (images, masks) = UNet(4, 8), map(torch.tensor, tensors(pairs[COUNT:]))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for chosen in torch.randint(len(images), (80, 8)):
        optimizer.zero_grad()
        functional.cross_entropy(
            net(images[chosen]), masks[chosen].long(), ignore_index=255
        ).backward()
        optimizer.step()
    return net.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pairs, unet):
    folder = tmp_path_factory.mktemp("shapes")
    write_template("segmentation", folder)
    torch.save(unet.state_dict(), folder / "unet.pth")
    for position, name in enumerate(("images", "masks")):
        (folder / name).mkdir()
        for number, pair in enumerate(pairs[:COUNT]):
            pair[position].save(folder / name / f"{number:02}.png")
    return folder


@pytest.fixture(scope="module")
def source(unet):
    return dataclasses.replace(model_of(unet, MODEL["inputs"]), task=MODEL["task"])


@pytest.fixture(scope="module")
def split(pairs):
    images, masks = tensors(pairs[:COUNT])
    return split_of(images, labels=masks, fixed_batch=None)


@pytest.fixture(scope="module")
def ruined(unet):
    """It has lost the triangles, which are few of the pixels."""
    net = copy.deepcopy(unet)
    net.head.weight[3], net.head.bias[3] = net.head.weight[0], net.head.bias[0] - 0.5
    graph = import_graph(model_of(net, MODEL["inputs"]))
    graph.lossy = True
    return graph


def test_it_passes_in_fp32_and_int8_and_predicts_what_was_evaluated(folder, pairs, unet):
    targets = ("onnx", "openvino")
    fp32, int8 = ([{"uses": t, "id": f"{t}-{p}"} for t in targets] for p in ("fp32", "int8"))
    stages = [*fp32, "quantize", *int8, "validate", "evaluate"]
    manifest = run(folder, MODEL, stages, data=DATA, gates=[{"metric": "miou_drop", "max": 1.0}])
    assert manifest["status"] == "passed" and len(manifest["builds"]) == 4
    facts = next(stage["facts"] for stage in manifest["stages"] if stage["id"] == "quantize")
    assert "mask_agreement" in facts["budget"] and not facts["kept_in_float"]
    evaluated = np.random.RandomState(0).permutation(COUNT)[DATA["calibration"] :]
    truth = np.concatenate([np.asarray(pairs[number][1]) for number in evaluated], axis=None)
    for id, record in manifest["builds"].items():
        loaded = modelpress.load(folder / "artifacts/a/latest" / id)
        masks = loaded.predict([folder / f"images/{number:02}.png" for number in evaluated])
        found = np.concatenate(masks, axis=None)
        miou = 100 * jaccard_score(truth[truth != 255], found[truth != 255], average="macro")
        assert record["metrics"]["miou"] == pytest.approx(miou, abs=0.01) and miou > 85
        assert record["metrics"]["mask_agreement"] > (99.9 if "fp32" in id else 95)

    script = (
        "import sys, modelpress; mask = modelpress.load(sys.argv[1]).predict(sys.argv[2]);"
        "print(*mask.shape, *{'torch', 'transformers', 'sklearn'} & set(sys.modules))"
    )
    paths = folder / "artifacts/a/latest/onnx-int8", folder / "images/00.png"
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert printed.split() == [str(side) for side in pairs[0][0].size[::-1]]


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_a_build_that_has_lost_a_class_misses(tmp_path, source, split, ruined, target):
    built, context = build(target, ruined, tmp_path), Context(None, source, {"evaluation": split})
    found = run_stage("validate", [built], context, max_spread_error=None).builds[built.id]
    assert "its mask_agreement is" in found.misses[0]


def test_a_ruinous_pruning_exits_1(project, folder):
    for name in ("model.py", "unet.pth"):
        shutil.copy(folder / name, project.folder)
    data = {"uses": "images", "path": str(folder / "images"), "calibration": 8}
    stages = ["torchscript", "simplify", RUINOUS, "onnx", "validate"]
    project.write_recipe(stages, model=MODEL, data=data)
    result = project.deploy("run", "recipe.yaml")
    assert result.returncode == 1 and "it no longer" in result.stdout + result.stderr


def test_distill_brings_a_lost_class_back(tmp_path, source, split, ruined):
    (batch,), task = split.batches(COUNT), task_of(source)

    def agreement(graph):
        tally = Tally([task.fidelity])
        tally.add(task.rows(batch, execute(graph, batch.inputs), source.run(batch.inputs)))
        return tally.values()["mask_agreement"]

    context = Context(tmp_path, source, {"train": split})
    options = {"epochs": 6, "batch_size": 4, "learning_rate": 0.05, "precision": "fp32"}
    mended = run_stage("distill", ruined.copy(), context, **options)
    assert context.facts["training"].startswith("mask_agreement, with labels")
    assert agreement(ruined) < 80 < 90 < agreement(mended)


def test_distill_trains_on_masks_of_mixed_sizes_and_search_keeps_to_the_agreement(folder):
    search = {
        "uses": "search",
        "minimize": "macs",
        "subject_to": [{"metric": "mask_agreement", "min": 90}],
        "validate": {"max_spread_error": None, "fidelity_limit": None, "samples": 2},
        "stages": [{"choose": [None, RUINOUS]}, "onnx"],
    }
    stages = [{"uses": "distill", "epochs": 1, "learning_rate": 1e-4}, search, "evaluate"]
    data = DATA | {"calibration": 8, "train": 8, "tuning": 8}
    manifest = run(folder, MODEL, stages, data=data)
    assert manifest["status"] == "passed"
    assert manifest["stages"][2]["facts"]["training"].startswith("mask_agreement, with labels")
    assert manifest["builds"]["search"]["metrics"]["mask_agreement"] > 90


@pytest.mark.parametrize("task", [None, "image-segmentation"])
def test_class_axis_gives_pixel_accuracy_without_255_and_says_so(tmp_path, source, split, task):
    built = build("onnx", import_graph(source), tmp_path)
    context = Context(None, dataclasses.replace(source, task=task), {"evaluation": split})
    found = run_stage("evaluate", [built], context, class_axis=1).builds[built.id].metrics
    ((inputs, labels, _),) = split.batches(COUNT)
    right = source.run(inputs)[0].argmax(1) == labels
    assert found["top1"] == pytest.approx(100 * right[labels != 255].mean(), abs=0.01)
    assert "pixel accuracy" in context.warnings[0] and "image-segmentation" in context.warnings[0]


def save_segformer(folder, processor, **settings):
    torch.manual_seed(0)
    sizes = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 8], "mlp_ratios": [1, 1]}
    sizes |= {"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2]}
    config = transformers.SegformerConfig(
        num_encoder_blocks=2,
        decoder_hidden_size=8,
        initializer_range=0.5,
        id2label=dict(enumerate("abcdefg")),
        **sizes,
        **settings,
    )
    net = transformers.SegformerForSemanticSegmentation(config).eval()
    net.save_pretrained(folder / "net")
    processor.save_pretrained(folder / "net")
    return net


def test_segformer_predicts_as_its_pipeline_does(tmp_path, pairs):
    processor = transformers.SegformerImageProcessorPil(size={"height": 32, "width": 48})
    net = save_segformer(tmp_path, processor)
    run(tmp_path, {"uses": "transformers", "name": "net"}, ["onnx"])
    loaded = modelpress.load(tmp_path / "artifacts/a/latest/onnx")
    pipeline = transformers.pipeline("image-segmentation", net, image_processor=processor)
    images = [image for image, _ in pairs[:5]]
    for image, mask in zip(images, loaded.predict(images), strict=True):
        theirs = {part["label"]: np.asarray(part["mask"]) > 0 for part in pipeline(image)}
        wanted = sum(loaded.info.labels.index(name) * region for name, region in theirs.items())
        # The libraries' resizes may round a pixel differently, which moves a few borders.
        assert len(theirs) > 1 and mask.shape == wanted.shape and (mask == wanted).mean() > 0.995


def test_a_processors_crop_is_not_taken_over_unless_the_recipe_asks(tmp_path):
    sizes = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
    processor = transformers.MobileNetV2ImageProcessorPil(**sizes)
    save_segformer(tmp_path, processor, semantic_loss_ignore_index=0)

    def opened(**keys):
        options = registry().find(ModelSource, "transformers").options
        keys = options.model_validate({"name": "net", **keys}, context={"folder": tmp_path})
        return open_model("transformers", keys)

    whole, cropped = opened(), opened(preprocess={"resize": 36})
    assert task_of(whole).preprocess.resize == (32, 32) and "resized whole" in whole.notes[0]
    assert task_of(cropped).preprocess.resize == 36 and task_of(whole).options.ignore_label == 0
