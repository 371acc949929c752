"""Masks against PyTorch's resize, and mIoU against scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch.nn import functional

from modelpress.api import (
    Batch,
    Code,
    InputError,
    Model,
    Photo,
    Preprocess,
    StageError,
    Tally,
    TensorSpec,
    task_of,
)
from modelpress_plugins.compression.distill import DistillOptions

SIZES = [(37, 53), (90, 41), (7, 5), (24, 32)]
LETTERBOX = Preprocess(fit="contain")


def handler(shape=(1, 3, 24, 32), preprocess=None, labels=None, **options):
    task = {"uses": "image-segmentation", **options}
    inputs = [TensorSpec(shape=shape)]
    return task_of(Model(None, inputs, preprocess=preprocess, labels=labels, task=task))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def photos(sizes=SIZES):
    return [Photo.of(Image.new("RGB", size[::-1]), "photo") for size in sizes]


def resized(scores, size, mode="bilinear"):
    return functional.interpolate(torch.tensor(scores)[None], size, mode=mode)[0].numpy()


def batch_of(sizes, labels=None, filler=0):
    if labels is not None:
        masks, labels = labels, np.empty(len(labels), object)
        labels[:] = masks
    return Batch([np.zeros((len(sizes), 3, 24, 32), "f4")], labels, filler).with_raw(photos(sizes))


def figures(task, *batches):
    tally = Tally(task.metrics.values())
    for batch, output, source in batches:
        tally.add(task.rows(batch, [output], [source]))
    return tally.values()


def pooled(masks):
    return np.concatenate(masks, axis=None)


@pytest.mark.parametrize("shape", [(5, 24, 32), (21, 6, 8), (8, 6, 8), (300, 7, 9)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_mask_is_the_argmax_of_pytorchs_bilinear_resize(shape, channels_last):
    scores = noise(len(SIZES), *shape)
    output = scores.transpose(0, 2, 3, 1) if channels_last else scores
    for mask, each, size in zip(handler().decode([output], photos()), scores, SIZES, strict=True):
        assert mask.dtype == (np.uint8 if shape[0] <= 255 else np.int32)
        np.testing.assert_array_equal(mask, resized(each, size).argmax(0))


@pytest.mark.parametrize("shape", [(4, 1, 12, 16), (4, 12, 16, 1), (4, 12, 16)])
@pytest.mark.parametrize(
    ("sigmoid", "options", "threshold"),
    [(False, {}, 0), (True, {}, 0.5), (True, {"threshold": 0.3}, 0.3)],
)
def test_one_channel_is_foreground_above_its_threshold(shape, sigmoid, options, threshold):
    scores = noise(4, 1, 12, 16)
    scores = 1 / (1 + np.exp(-scores)) if sigmoid else scores
    masks = handler(**options).decode([scores.reshape(shape)], photos())
    for mask, each, size in zip(masks, scores, SIZES, strict=True):
        np.testing.assert_array_equal(mask, resized(each, size)[0] > threshold)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32"])
def test_indices_are_never_blended(dtype):
    indices = np.random.default_rng(0).choice([0, 4, 9], (1, 12, 16)).astype(dtype)
    (mask,) = handler().decode([indices], photos([(40, 64)]))
    np.testing.assert_array_equal(mask, resized(indices.astype("f4"), (40, 64), "nearest-exact")[0])


def test_a_class_masked_with_infinity_is_never_chosen():
    scores = noise(1, 3, 24, 32)
    scores[:, 0] = -np.inf
    np.testing.assert_array_equal(handler().decode([scores], photos([(24, 32)])), scores.argmax(1))


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        (noise(1, 10), {}, "is not a map of classes"),
        (noise(1, 3, 6, 8), {"layout": "indices"}, "has several channels"),
        (noise(1, 3, 6, 8), {"labels": ["a", "b"]}, "has 2 names, but the model scores 3"),
        (np.full((1, 6, 8), -3), {}, "ranges from -3"),
    ],
)
def test_an_output_that_is_no_map_of_the_classes_is_refused(output, options, message):
    with pytest.raises(InputError, match=message):
        handler(**options).decode([output], photos([(5, 5)]))


def test_a_large_photo_of_many_classes_takes_little_memory():
    scores, raw = resized(noise(150, 2, 2), (96, 128))[None], photos([(1800, 2400)])
    tracemalloc.start()
    (mask,) = handler().decode([scores], raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # The resized scores would take 2.6 GB.
    # The middle row and column of every 75 lie where a 24 x 32 resize samples.
    np.testing.assert_array_equal(mask[37::75, 37::75], resized(scores[0], (24, 32)).argmax(0))


@pytest.mark.parametrize("settings", [None, Preprocess(mean=0.5), LETTERBOX])
def test_the_edges_of_a_photo_reach_the_model(settings):
    pixels = np.zeros((20, 200, 3), np.uint8)
    pixels[:, :20] = pixels[:, -20:] = 255
    (inputs,) = handler(preprocess=settings).prepare([Image.fromarray(pixels)])
    assert inputs[0, 0, 11, 0] == inputs[0, 0, 11, -1] > inputs[0, 0, 11, 16]


@pytest.mark.parametrize("stride", [1, 4])
def test_a_letterboxs_padding_is_in_no_mask_and_no_metric(stride):
    task, source = handler(preprocess=LETTERBOX), noise(1, 4, 24 // stride, 32 // stride)
    inside = np.s_[..., 4 // stride : 20 // stride, :]
    output = 100 * noise(*source.shape, seed=1)
    output[inside] = source[inside]
    truth = resized(source[inside][0], (48, 96)).argmax(0)
    np.testing.assert_array_equal(task.decode([output], photos([(48, 96)]))[0], truth)
    found = figures(task, (batch_of([(48, 96)], [truth]), output, source))
    assert found == {"miou": 100, "miou_drop": 0, "mask_agreement": 100}
    placed = task.training_labels(batch_of([(48, 96)], [truth]))[0]
    np.testing.assert_array_equal(placed[4:20], truth[1::3, 1::3])
    assert (placed[:4] == -100).all() and (placed[20:] == -100).all()


def test_a_crop_that_the_recipe_asks_for_is_said_and_left_without_a_class():
    task, scores = handler(preprocess=Preprocess(resize=24)), noise(1, 4, 24, 32)
    with pytest.warns(RuntimeWarning, match="crops photos"):
        (mask,) = task.decode([scores], photos([(48, 96)]))
    np.testing.assert_array_equal(mask[:, 16:80], resized(scores[0], (48, 64)).argmax(0))
    assert (mask[:, :16] == 255).all() and (mask[:, 80:] == 255).all()
    found, warnings = figures(task, (batch_of([(48, 96)], [mask % 4]), scores, scores)), []
    task.applicable(found, True, warnings.append)
    assert found["miou"] == 100 and "crops photos" in warnings[0]
    assert task.check_outputs([scores]) == warnings


@pytest.mark.parametrize(("options", "ignored"), [({}, 255), ({"ignore_label": 0}, 0)])
def test_the_metrics_equal_scikit_learns_over_the_pooled_pixels(options, ignored):
    source, rng = noise(4, 6, 6, 8), np.random.default_rng(0)
    source[:, 4] -= 99  # Class 4 occurs nowhere, and class 5 is in no label.
    output = source + 0.5 * noise(*source.shape, seed=1)
    labels = [rng.choice([0, 1, 2, 3, ignored], size).astype(np.uint8) for size in SIZES]
    last = [2, 3, 3]
    found = figures(
        handler(**options),
        (batch_of(SIZES[:2], labels[:2]), output[:2], source[:2]),
        (
            batch_of([SIZES[i] for i in last], [labels[i] for i in last], 1),
            output[last],
            source[last],
        ),
    )
    build, before = (
        pooled([resized(each, size).argmax(0) for each, size in zip(side, SIZES, strict=True)])
        for side in (output, source)
    )
    truth = pooled(labels)
    kept = truth != ignored
    after, at_first = (
        jaccard_score(truth[kept], x[kept], average="macro") for x in (build, before)
    )
    assert found == pytest.approx(
        {
            "miou": 100 * after,
            "miou_drop": 100 * (at_first - after),
            "mask_agreement": 100 * jaccard_score(before, build, average="macro"),
        }
    )


def test_255_is_a_class_of_a_model_that_has_that_many():
    scores = np.zeros((1, 300, 6, 8), "f4")
    scores[:, 255] = 1
    batch = batch_of([(6, 8)], [np.full((6, 8), 255)])
    assert figures(handler(), (batch, scores, scores))["miou"] == 100


def test_a_speck_does_not_count_and_small_objects_that_add_up_do():
    task, source = handler((1, 3, 100, 100)), np.zeros((1, 100, 100), np.int64)
    source[:, 50:] = 1
    lost, batch = source.copy(), Batch([np.zeros((1, 3, 100, 100), "f4")])
    source[0, :2, :2] = 2
    assert figures(task, (batch, lost, source))["mask_agreement"] > 99.9
    assert figures(task, *[(batch, lost, source)] * 3)["mask_agreement"] < 67
    alone = np.where(source == 2, 2, 0)
    assert figures(task, (batch, 0 * alone, alone))["mask_agreement"] < 50


def test_a_build_with_another_shape_or_impossible_indices_misses():
    indices = np.ones((1, 6, 8), np.int64)
    for output in (indices[:, :3], -indices):
        with pytest.raises(StageError):
            handler().rows(batch_of([(6, 8)]), [output], [indices])


def test_where_a_function_puts_the_photo_is_not_guessed(tmp_path):
    (tmp_path / "prepare.py").write_text("def prepare(image): ...")
    code, scores = Code(str(tmp_path / "prepare.py"), "prepare", tmp_path), noise(1, 3, 6, 8)
    batch = batch_of([(9, 9)], [resized(scores[0], (9, 9)).argmax(0)])
    task, warnings = handler(preprocess=code), []
    task.applicable(found := figures(task, (batch, scores, scores)), True, warnings.append)
    assert found == {"mask_agreement": 100} and "stretches: true" in warnings[0]
    with pytest.raises(InputError, match="stretches: true"):
        task.decode([scores], batch.raw)
    assert figures(handler(preprocess=code, stretches=True), (batch, scores, scores))["miou"] == 100


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("of_probabilities", [False, True])
def test_the_losses_equal_pytorchs(channels, of_probabilities):
    got, want = (torch.tensor(noise(2, channels, 24, 32, seed=seed)) for seed in (0, 1))
    labels = torch.tensor(np.random.default_rng(0).choice([0, 1, 255], (2, 24, 32)))
    outputs = [got, want]
    if of_probabilities:
        outputs = [x.sigmoid() if channels == 1 else x.softmax(1) for x in outputs]
    options = DistillOptions(temperature=1)
    divergence, entropy = handler().losses([outputs[1].numpy()], labels.numpy(), options, print)
    if channels == 1:
        got, want = (torch.cat([0 * x, x], 1) for x in (got, want))
    kl = functional.kl_div(got.log_softmax(1), want.softmax(1), reduction="sum") / labels.numel()
    torch.testing.assert_close(divergence(outputs[:1], outputs[1:])[0], kl)
    wanted = functional.cross_entropy(got, labels, ignore_index=255)
    torch.testing.assert_close(entropy(outputs[:1], labels), wanted)
    assert entropy(outputs[:1], torch.full_like(labels, 255)) == 0


def test_masks_are_not_trained_on_beside_images_that_have_moved():
    options, warnings = DistillOptions(augment="flip"), []
    losses = handler().losses([noise(1, 3, 6, 8)], np.zeros((1, 24, 32)), options, warnings.append)
    assert losses[1] is None and "not their masks" in warnings[0]
