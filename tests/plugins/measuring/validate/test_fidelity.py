"""Builds that match their simulation, and have lost the model's job all the same."""

import dataclasses
import re

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from torch import nn

import modelpress
from modelpress.api import Context
from modelpress.testing import build, import_graph, model_of, run_stage, split_of

CENTRES = np.random.default_rng(0).normal(size=(5, 12)).astype("f4") * 2


def clusters(count, seed):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(0, 5, count)] + rng.normal(size=(count, 12)).astype("f4") / 2


def noise(count, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype("f4")


def classifier(last):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 5), last)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net[:3](torch.tensor(CENTRES)), torch.arange(5)).backward()
        optimizer.step()
    return net.eval()


class Run:
    """Quantize without the defaults that would mend the model, build and validate."""

    def __init__(self, module, calibration, evaluation, folder, target="onnx", **options):
        self.model = model_of(module.eval(), [array[:1] for array in evaluation])
        splits = {"calibration": split_of(*calibration), "evaluation": split_of(*evaluation)}
        self.context = Context(None, self.model, splits)
        options = {"budget": None, "smoothing": False} | options
        graph = run_stage("quantize", import_graph(self.model), self.context, **options)
        self.build = build(target, graph, folder)
        self.found = self.validate()
        self.error, self.miss = self.found.metrics["spread_error"], " ".join(self.found.misses)
        self.warnings = " ".join(self.context.warnings)

    def validate(self, **options):
        return run_stage("validate", [self.build], self.context, **options).builds[self.build.id]


def test_the_measure_is_the_rms_error_over_the_spread_between_samples(tmp_path):
    net, inputs = classifier(nn.LogSoftmax(1)), clusters(40, 2)
    run = Run(net, [clusters(50, 1)], [inputs], tmp_path)
    loaded, expected = modelpress.load(run.build.folder), net(torch.tensor(inputs)).detach()
    actual = torch.tensor(np.concatenate([loaded(row[None])[0] for row in inputs]))
    wanted = ((actual - expected).square().mean() / expected.var(0).mean()).sqrt()
    assert run.error == pytest.approx(wanted.item(), rel=1e-3)
    assert (run.miss, run.warnings) == ("", "")


@pytest.mark.parametrize(
    ("factor", "last", "advice"),
    [
        (0, nn.LogSoftmax(1), "far outside its calibrated range"),
        (1 / 255, nn.Softmax(1), "far outside its calibrated range"),
        (255, nn.Identity(), "a sliver of its calibrated range"),
    ],
)
def test_calibration_on_the_wrong_inputs_misses_and_is_named(tmp_path, factor, last, advice):
    run = Run(classifier(last), [clusters(50, 1) * np.float32(factor)], [clusters(40, 2)], tmp_path)
    assert "no longer follows the source" in run.miss and run.error > 0.8
    assert advice in run.miss and advice in run.warnings
    assert ("all alike" in run.warnings) == (factor == 0)


def test_the_bound_can_be_moved_or_lifted(tmp_path):
    run = Run(classifier(nn.Identity()), [clusters(50, 1) * 0], [clusters(40, 2)], tmp_path)
    for bound in (None, run.error + 0.1):
        found = run.validate(max_spread_error=bound)
        assert (found.misses, found.metrics["spread_error"]) == ([], run.error)


class ArgMax(nn.Module):
    def forward(self, x):
        return x.argmax(1)


@pytest.mark.parametrize(("factor", "ruined"), [(1, 0), (255, 1)])
def test_a_chosen_class_is_judged_by_how_often_it_differs(tmp_path, factor, ruined):
    run = Run(classifier(ArgMax()), [clusters(50, 1) * factor], [clusters(40, 2)], tmp_path)
    assert (run.error, bool(run.miss)) == (pytest.approx(ruined, abs=0.15), ruined)


class Detector(nn.Module):
    """Objects are bright spots. Its boxes depend on the background, and its scores on the spots."""

    def __init__(self, pixels, layout):
        super().__init__()
        self.box, self.score = nn.Conv2d(2, 4, 1), nn.Conv2d(1, 40, 1)
        self.pixels, self.layout = pixels, layout
        nn.init.uniform_(self.score.weight, 0.5, 1.5), nn.init.constant_(self.score.bias, -9)

    def forward(self, x):
        boxes, scores = self.box(x[:, :2]).flatten(2), self.score(x[:, 2:]).flatten(2)
        return torch.cat([self.pixels * (boxes + 2), scores.sigmoid()], 1).permute(self.layout)


def frames(count, seed, objects):
    images = noise(count, 3, 6, 6, seed=seed) / 2
    images[::2, 2, 3, 3] += 8 * objects
    return [images]


@pytest.mark.parametrize(("pixels", "layout"), [(320, (0, 1, 2)), (0.25, (0, 2, 1))])
def test_scores_are_judged_apart_from_the_boxes_beside_them(tmp_path, pixels, layout):
    torch.manual_seed(0)
    net, evaluation = Detector(pixels, layout), frames(24, 2, True)
    blind = Run(net, frames(30, 1, False), evaluation, tmp_path / "blind", "openvino")
    assert f"[4:44] of axis {layout.index(1)} of 'output'" in blind.miss
    assert "each with its error alone: 'score' (" in blind.miss and "'box'" not in blind.miss
    assert Run(net, frames(30, 1, True), evaluation, tmp_path / "sound", "openvino").miss == ""


class Heads(nn.Module):
    """Scores that are far from zero only for an object, beside boxes that vary everywhere."""

    def __init__(self, last):
        super().__init__()
        self.box, self.score, self.last = nn.Conv2d(2, 4, 1), nn.Conv2d(1, 3, 1), last
        nn.init.constant_(self.score.weight, 1.5), nn.init.constant_(self.score.bias, -9)

    def forward(self, x):
        return torch.cat([self.last(8 * self.box(x[:, :2])), self.last(self.score(x[:, 2:]))], 1)


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Identity()], ids=["fractions", "logits"])
@pytest.mark.parametrize("moving", [False, True])
def test_a_few_lost_detections_are_not_drowned_by_the_background(tmp_path, last, moving):
    def scenes(seed, brightness):
        images = noise(16, 3, 16, 16, seed=seed) / 2
        images[np.arange(16), 2, np.arange(16) * moving, 3] += brightness
        return [images]

    torch.manual_seed(0)
    net = Heads(last)
    assert (
        "[4:7] of axis 1"
        in Run(net, scenes(1, 0), scenes(2, 8), tmp_path / "blind", "openvino").miss
    )
    assert Run(net, scenes(1, 8), scenes(2, 8), tmp_path / "sound", "openvino").miss == ""


class RuleOut(nn.Module):
    def forward(self, x):
        return x.masked_fill(torch.arange(5) == 4, -1e9)


class Best(nn.Module):
    def forward(self, x):
        return x.topk(3).indices


@pytest.mark.parametrize("last", [RuleOut(), Best()], ids=["masked", "topk"])
def test_masked_scores_and_bare_indices_hide_no_ruin(tmp_path, last):
    run = Run(classifier(last), [clusters(50, 1) * 255], [clusters(40, 2)], tmp_path)
    assert run.error > 0.8


@pytest.fixture
def rounded_outputs(monkeypatch):
    """Makes `onnx` round the last layer's result too, as a plugin's target might."""
    for module in ("modelpress.passes.placement", "modelpress_plugins.targets.onnx.float_layers"):
        monkeypatch.setattr(f"{module}.leaving_values", lambda graph: set())


@pytest.mark.parametrize(
    "scales", [[1] + [3000] * 39, [3**k for k in range(8)]], ids=["one in forty", "no gap"]
)
def test_a_quiet_channel_of_one_layer_is_judged_on_its_own_scale(tmp_path, scales, rounded_outputs):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(4, len(scales), 1, bias=False)).requires_grad_(False)
    net[0].weight.copy_(
        nn.functional.normalize(net[0].weight) * torch.tensor(scales)[:, None, None]
    )
    run = Run(net, [noise(30, 4, 5)], [noise(20, 4, 5, seed=1)], tmp_path)
    assert run.found.metrics["max_error"] < 0.3 and re.search(r"\[0(:\d)?\] of axis 1", run.miss)


def test_a_large_offset_hides_no_error(tmp_path, rounded_outputs):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(4, 3, 1))
    nn.init.constant_(net[0].bias, 500)
    run = Run(net, [noise(30, 4, 5)], [noise(20, 4, 5, seed=1)], tmp_path)
    assert run.found.metrics["max_error"] < 0.01 and "no longer follows" in run.miss


class Spotter(nn.Module):
    """A keyword spotter that computes its own log-mel features."""

    def __init__(self):
        super().__init__()
        distances = (torch.arange(33)[:, None] - torch.linspace(2, 30, 8)).abs()
        self.register_buffer("window", torch.hann_window(64))
        self.register_buffer("bands", (1 - distances / 4).clamp(min=0))
        self.net = nn.Sequential(nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Conv1d(16, 4, 3))

    def forward(self, wave):
        spectrum = torch.stft(wave, 64, 32, window=self.window, return_complex=True)
        mel = spectrum.abs().square().transpose(1, 2) @ self.bands
        return self.net((mel + 1e-6).log().transpose(1, 2))


def sounds(count, seed):
    loudness = 10 ** (-2 * np.random.default_rng(seed).random((count, 1), "f4"))
    return [loudness * noise(count, 512, seed=seed)]


class BoxAwareHead(nn.Module):
    """Image features joined with a box in pixels and with ratios, which all matter equally."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.ReLU(), nn.Flatten())
        self.hidden, self.out = nn.Linear(32, 32), nn.Linear(32, 4)
        self.hidden.weight.data[:, 24:28] /= 640

    def forward(self, image, box, ratios):
        return self.out(self.hidden(torch.cat([self.features(image), box, ratios], 1)).relu())


def boxed_images(count, seed):
    box, ratios = np.random.default_rng(seed).random((2, count, 4), "f4")
    return [noise(count, 3, 8, 8, seed=seed), 640 * box, ratios]


@pytest.mark.parametrize(
    ("net", "samples", "culprit", "target"),
    [
        (Spotter, sounds, "linear", "onnx"),  # ncnn has a range for each frame, which suffices.
        (BoxAwareHead, boxed_images, "hidden", "onnx"),
        (BoxAwareHead, boxed_images, "hidden", "ncnn"),
    ],
)
def test_the_advice_names_the_layer_and_mends_the_build(tmp_path, net, samples, culprit, target):
    torch.manual_seed(0)
    given = net(), samples(30, 1), samples(20, 2)
    options = {"target": target, "scheme": "ncnn" if target == "ncnn" else "affine"}
    run = Run(*given, tmp_path / "ruined", **options)
    advised = YAML(typ="safe").load(re.search("`(exclude: .*?)`", run.miss)[1])["exclude"]
    assert culprit in advised and "no longer follows" in run.miss
    assert Run(*given, tmp_path / "mended", exclude=advised, **options).error < 0.1


DISTANCE_TASK = """
from modelpress.api import Metric, Task, hookimpl

def gap(rows):
    return abs(rows.output - rows.source).mean(1)

@hookimpl
def modelpress_metrics():
    return [Metric(name="gap", better="lower", perfect=0, measure="distances:gap")]

@hookimpl
def modelpress_tasks():
    handler = "modelpress.api:TaskHandler"
    return [Task(name="distance", handler=handler, label="number", fidelity="gap")]
"""


def test_the_advised_bound_is_on_a_measure_that_the_task_and_output_have(project):
    project.add_plugin("distances", DISTANCE_TASK)
    torch.manual_seed(0)
    net, samples = BoxAwareHead(), (boxed_images(30, 1), boxed_images(20, 2))
    run = Run(net, *samples, project.folder / "scores")
    assert "`budget` on `kl`" in run.miss
    run.context = Context(None, dataclasses.replace(run.model, task="distance"), run.context.splits)
    (miss,) = run.validate().misses
    assert "`budget` on `gap`" in miss
    net.out = nn.Linear(32, 1)
    miss = Run(net, *samples, project.folder / "number").miss
    assert "`exclude: " in miss and "`budget` on `spread_error`" in miss


def test_a_graph_that_is_meant_to_differ_may_not_lose_its_job(tmp_path):
    model = model_of(classifier(nn.Identity()), [[1, 12]])
    splits = {"calibration": split_of(clusters(30, 1)), "evaluation": split_of(clusters(30, 2))}
    context, graph = Context(None, model, splits), import_graph(model)
    first = next(node for node in graph.nodes if node.op == "linear")
    first["bias"].data = first["bias"].data - 20
    graph.lossy = True
    built = build("onnx", graph, tmp_path)
    (miss,) = run_stage("validate", [built], context).builds[built.id].misses
    assert "no longer follows" in miss and "Remove less" in miss


def test_a_ruined_build_fails_the_run_and_leaves_latest(project):
    np.savez(project.folder / "zeros.npz", input=np.zeros((10, 3, 8, 8), "f4"))
    project.write_recipe(["torchscript", "quantize", "onnx", "validate"])
    manifest = project.run(f"data.calibration={{path: {project.folder / 'zeros.npz'}}}")
    assert (manifest["status"], manifest["builds"]["onnx"]["verdict"]) == ("missed", "missed")
    assert manifest["builds"]["onnx"]["metrics"]["spread_error"] > 0.5
    assert not (project.artifacts / "tiny" / "latest").exists()
