"""The `distill` stage, on float and quantized graphs."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import InputError, StageError
from modelpress.testing import build, import_graph, model_of, run_stage
from modelpress_plugins.compression.distill import augmentation, training
from modelpress_plugins.compression.distill.batching import one_by_one, vectorized
from modelpress_plugins.compression.distill.student import Student
from tests.plugins.compression.prune.nets import (
    IMAGE,
    Net,
    context_of,
    conv,
    images,
    imported_resnet,
    outputs_of,
    weights_of,
)

TRAIN, TUNING, UNSEEN = images(160), images(32, seed=1), images(32, seed=2)
QUICK = {"epochs": 3, "batch_size": 16, "precision": "fp32"}


@functools.cache
def pruned():
    return run_stage("prune", imported_resnet()[1], macs=0.3, multiple=4)


@functools.cache
def quantized(**options):
    context = context_of(Path(), calibration=TRAIN[:20])
    plain = {"rounding": "nearest", "ranges": "minmax", "smoothing": False}
    return run_stage("quantize", pruned(), context, **plain, **options)


def lessons(folder, train=TRAIN, tuning=TUNING):
    splits = {"train": train} | ({} if tuning is None else {"tuning": tuning})
    return context_of(folder, imported_resnet()[0], **splits)


def error(graph):
    """Of the scores against PyTorch's, but for a shift of all of them, which changes no class."""
    expected = imported_resnet()[0].module(torch.tensor(UNSEEN)).detach().numpy()
    return (outputs_of(graph, UNSEEN) - expected).var(1).mean()


def damaged(graph):
    graph, rng = graph.copy(), np.random.default_rng(0)
    for value in graph.constants():
        if value.parameter:
            value.data = value.data * rng.uniform(0.7, 1.3, value.shape).astype(np.float32)
    return graph


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "kl", "precision": "auto"}, {"augment": ["flip", "shift", "crop", "mix"]}],
)
def test_it_wins_back_most_of_the_error_without_labels(options, tmp_path):
    context = lessons(tmp_path, tuning=None)
    trained = run_stage("distill", pruned(), context, **QUICK | {"learning_rate": 0.05} | options)
    steps, losses = zip(*context.curves["held_out_loss"], strict=True)
    assert steps == (0, 9, 18, 27), "144 samples are 9 batches of 16, though the graph takes 1"
    assert losses[-1] < losses[0] / 2 and error(trained) < error(pruned()) / 2
    assert len(context.curves["train_loss"]) == 27
    assert any("set loss to kl" in text for text in context.warnings) == ("loss" not in options)


def test_labels_teach_what_the_source_does_not_know(tmp_path):
    def labelled(samples):
        return samples, (samples[:, 0].mean((1, 2)) > 0).astype(np.int64)

    context = lessons(tmp_path, labelled(TRAIN), labelled(TUNING))
    trained = run_stage("distill", pruned(), context, label_weight=1, learning_rate=0.1, **QUICK)
    before, after = (
        np.mean(outputs_of(graph, UNSEEN).argmax(1) == labelled(UNSEEN)[1])
        for graph in (pruned(), trained)
    )
    assert before < 0.6 and after > 0.85


@pytest.mark.parametrize("label", ["cat", {"boxes": [[0, 0, 2, 2]]}], ids=["string", "mapping"])
@pytest.mark.parametrize("weight", [0.25, 0])
def test_labels_that_are_no_numbers_are_not_dropped_in_silence(label, weight, tmp_path):
    context = lessons(tmp_path, (TRAIN[:8], np.array([label] * 8)), None)
    run_stage("distill", pruned(), context, epochs=1, precision="fp32", label_weight=weight)
    assert "without labels" in context.facts["training"]
    assert any("strings or mappings" in text for text in context.warnings) == bool(weight)


def test_training_that_does_harm_is_thrown_away(tmp_path):
    context, graph = lessons(tmp_path), imported_resnet()[1]
    for rate in (1.0, 1e12):
        trained = run_stage("distill", graph, context, learning_rate=rate, **QUICK)
        assert weights_of(trained) == weights_of(graph) and not trained.lossy
        assert "weights are unchanged" in context.warnings[-1]
    assert "diverged" in context.warnings[-2]


@pytest.mark.parametrize(("graph", "steps"), [(pruned, 14), (quantized, 20)])
def test_an_interrupted_run_resumes_to_the_same_weights(graph, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    options = QUICK | {"augment": ["flip", "mix"], "learning_rate": 0.02}
    whole = lessons(tmp_path)
    expected = run_stage("distill", graph(), whole, **options)

    def interrupted(items, *_):
        yield from itertools.islice(items, steps)
        raise KeyboardInterrupt

    first, second = lessons(tmp_path), lessons(tmp_path)
    first.checkpoints = second.checkpoints = tmp_path / "checkpoints"
    first.progress = interrupted
    with pytest.raises(KeyboardInterrupt):
        run_stage("distill", graph(), first, **options)
    resumed = run_stage("distill", graph(), second, **options)

    assert second.facts["resumed_at_step"] == steps
    assert weights_of(resumed) == weights_of(expected) != weights_of(graph())
    assert second.curves == whole.curves


def test_a_damaged_checkpoint_is_reported_and_not_used(tmp_path):
    context = lessons(tmp_path)
    context.checkpoints = tmp_path
    expected = run_stage("distill", pruned(), context, epochs=1)
    (checkpoint,) = tmp_path.iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert weights_of(run_stage("distill", pruned(), context, epochs=1)) == weights_of(expected)
    assert any("damaged" in warning for warning in context.warnings)


def largest_pairs(graph):
    """For each layer, the largest magnitude that two neighbouring input channels can sum to."""
    weights = [np.abs(v.quantized.integers.astype(int)) for v in graph.constants() if v.quantized]
    return [(2 * w if w.shape[1] % 2 else w[:, 0::2] + w[:, 1::2]).max() for w in weights]


def test_quantization_aware_training_gives_a_closer_pair_safe_build(tmp_path):
    trained = run_stage("distill", quantized(), lessons(tmp_path), learning_rate=0.05, **QUICK)

    assert max(largest_pairs(trained)) == 128, "training pushes against the limit, and no further"
    expected = imported_resnet()[0].module(torch.tensor(UNSEEN)).detach().numpy()
    errors = []
    for name, graph in (("before", quantized()), ("after", trained)):
        run = modelpress.load(build("onnx", graph, tmp_path / name).folder)
        errors.append(np.square([run(x[None])[0][0] for x in UNSEEN] - expected).sum())
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize(
    ("options", "bounds", "pair_safe"),
    [
        ({"portable": False}, (-127, 127), False),
        ({"scheme": "ncnn"}, (-127, 127), False),
        ({"scheme": "dynamic"}, (-127, 127), True),
        ({"scheme": "weights", "bits": 4, "group_size": 4}, (-8, 7), True),
    ],
)
def test_every_scheme_keeps_its_grid(options, bounds, pair_safe, tmp_path):
    graph = quantized(**options)
    trained = run_stage("distill", graph, lessons(tmp_path), learning_rate=0.05, **QUICK)
    assert error(trained) < error(graph) / 2
    assert (max(largest_pairs(trained)) <= 128) == pair_safe
    for old, new in zip(graph.constants(), trained.constants(), strict=True):
        if old.quantized:
            assert np.array_equal(old.quantized.scale, new.quantized.scale)
            assert (
                bounds[0]
                <= new.quantized.integers.min()
                <= new.quantized.integers.max()
                <= bounds[1]
            )


def test_a_vectorized_batch_trains_every_layer_behind_a_quantizer():
    student = Student(quantized(), torch.device("cpu"))

    def gradients(way):
        constants = student.constants()
        [output] = way(lambda inputs: student(inputs, constants), [torch.tensor(TRAIN[:4])], 1)
        return torch.autograd.grad(output.square().sum(), list(student.parameters()))

    for found, expected in zip(gradients(vectorized), gradients(one_by_one), strict=True):
        assert (found - expected).norm() < 0.01 * expected.norm()


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = conv(3, 4), conv(3, 4)

    def forward(self, x):
        return self.a(x) if bool(x.sum() > 0) else self.b(x)


def one_sample_only(m, x):
    """On a larger batch this runs, and is wrong."""
    return m.a(x - x.mean())


KINDS = {
    "control flow": (lambda: torch.jit.script(Branching().eval()), IMAGE),
    "mixes a batch": (lambda: Net(one_sample_only, a=conv(3, 4)), IMAGE),
    "fixed batch of 3": (lambda: Net(lambda m, x: m.a(x).view(3, -1), a=conv(3, 4)), [3, 3, 8, 8]),
    "dynamic batch": (lambda: nn.Sequential(conv(3, 4), nn.ReLU()), ["batch", 3, 8, 8]),
    "probabilities and indices": (
        lambda: Net(
            lambda m, x: (y := m.a(x.mean((2, 3))).softmax(1), y.argmax(1)), a=nn.Linear(3, 4)
        ),
        IMAGE,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_weights_are_restored_in_any_kind_of_model(kind, tmp_path):
    torch.manual_seed(0)
    factory, shape = KINDS[kind]
    model = model_of(factory().eval(), [shape], {"batch": 2} if shape[0] == "batch" else None)
    fixed_batch = None if shape[0] == "batch" else shape[0]
    context = context_of(tmp_path, model, fixed_batch, train=TRAIN, tuning=TUNING)
    loss = "kl" if kind.startswith("probabilities") else "auto"
    run_stage(
        "distill", damaged(import_graph(model)), context, learning_rate=0.05, loss=loss, **QUICK
    )
    losses = [loss for _, loss in context.curves["held_out_loss"]]
    assert losses[-1] < losses[0] / 5


def test_a_flip_mirrors_some_images_and_a_shift_moves_whole_pixels():
    pictures = torch.tensor(TRAIN[:16, :, :6])
    flipped = augmentation.moved(pictures, ["flip"], np.random.default_rng(0))
    same, mirrored = (
        (flipped - x).abs().amax((1, 2, 3)) < 1e-5 for x in (pictures, pictures.flip(3))
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()
    shifted = augmentation.moved(pictures, ["shift"], np.random.default_rng(0))
    for old, new in zip(pictures, shifted, strict=True):
        moves = [old.roll(move, (1, 2)) for move in itertools.product((-1, 0, 1), repeat=2)]
        assert any((new - moved)[:, 1:-1, 1:-1].abs().max() < 1e-5 for moved in moves)


@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_an_absent_device_is_an_error(device, tmp_path):
    with pytest.raises(InputError, match=f"device is '{device}', and torch finds only cpu"):
        run_stage("distill", pruned(), lessons(tmp_path), device=device)


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"tuning": TUNING}, r"Set data\.train"),
        ({"train": (TRAIN, np.full(160, 5))}, "the label 5, and the model has the classes 0 to 4"),
        ({"train": TRAIN * np.nan}, "NaN"),
    ],
)
def test_unusable_samples_are_an_error(splits, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_stage("distill", pruned(), context_of(tmp_path, imported_resnet()[0], **splits))


def test_a_model_that_returns_only_indices_is_an_error(tmp_path):
    model = model_of(Net(lambda m, x: m.a(x).argmax(1), a=conv(3, 4)).eval(), [IMAGE])
    with pytest.raises(StageError, match="nothing to train"):
        run_stage("distill", import_graph(model), context_of(tmp_path, model, train=TRAIN))
