import copy
import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from modelpress.api import Context, InputError, TensorSpec, real_positions
from modelpress.testing import build, import_graph, model_of, run_stage, split_of


@pytest.mark.parametrize(("batch", "last"), [(4, nn.Identity()), ("batch", nn.Softmax(1))])
def test_metrics_equal_pytorchs_whatever_fills_the_last_batch(tmp_path, batch, last):
    torch.manual_seed(0)
    source, other = nn.Linear(6, 9).requires_grad_(False), nn.Linear(6, 9).requires_grad_(False)
    other.weight += source.weight
    inputs, labels = torch.randn(37, 6) * 3, torch.randint(9, (37,))
    model, stand_in = (
        model_of(nn.Sequential(layer, last), [[batch, 6]]) for layer in (source, other)
    )
    split = split_of(inputs.numpy(), labels=labels.numpy(), fixed_batch=4 if batch == 4 else None)
    built = build("onnx", import_graph(stand_in), tmp_path)
    findings = run_stage("evaluate", [built], Context(None, model, {"evaluation": split}))

    def top(k, scores, truth=labels):
        return 100 * (scores.topk(k).indices == truth[:, None]).sum().item() / 37

    p, q = source(inputs).log_softmax(1), other(inputs).log_softmax(1)
    assert findings.source == pytest.approx({"top1": top(1, p), "top5": top(5, p)})
    assert findings.builds[built.id].metrics == pytest.approx(
        {
            "top1": top(1, q),
            "top5": top(5, q),
            "top1_drop": top(1, p) - top(1, q),
            "top5_drop": top(5, p) - top(5, q),
            "agreement": top(1, q, p.argmax(1)),
            "kl": functional.kl_div(q, p, log_target=True, reduction="batchmean").item(),
        },
        rel=1e-4,
    )


def test_a_map_has_no_accuracy_unless_its_class_axis_is_given(tmp_path):
    model = model_of(nn.Conv2d(2, 3, 1), [[1, 2, 4, 4]])
    inputs = np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype("f4")
    split = split_of(inputs, labels=model.run([inputs])[0].argmax(1))
    built, context = (
        build("onnx", import_graph(model), tmp_path),
        Context(None, model, {"evaluation": split}),
    )
    assert run_stage("evaluate", [built], context).builds[built.id].metrics == {}
    assert "class_axis" in context.warnings[0]
    assert (
        run_stage("evaluate", [built], context, class_axis=1).builds[built.id].metrics["top1"]
        == 100
    )


def test_an_own_metric_sees_every_sample_and_can_be_gated(project):
    project.write("mine.py", "def seen(outputs, labels):\n    return len(outputs[0]) + len(labels)")
    evaluate = {"uses": "evaluate", "metrics": ["mine.py:seen"]}
    project.write_recipe(["torchscript", "onnx", evaluate], gates=[{"metric": "seen", "max": 59}])
    manifest = project.run()
    assert (manifest["status"], manifest["gates"][0]["value"]) == ("missed", 60)
    project.write("mine.py", "def seen(outputs):\n    return float('nan')")
    manifest = project.run()
    assert (manifest["status"], manifest["builds"]["onnx"]["misses"]) == (
        "missed",
        ["seen is nan."],
    )


def test_a_name_that_no_plugin_measures_is_refused(project):
    project.write_recipe(["torchscript", "onnx", {"uses": "evaluate", "metrics": ["agrement"]}])
    with pytest.raises(InputError, match="Did you mean 'agreement'"):
        project.run()


def evaluated(folder, source, inputs, labels=None, names=None, stand_in=None, **options):
    """The findings on a build of `stand_in`, by default the source with noisy weights."""
    if stand_in is None:
        stand_in = copy.deepcopy(source)
        for weight in stand_in.parameters():
            weight.data += torch.randn_like(weight)
    specs = [
        {"name": name, "shape": ["batch", *array.shape[1:]], "dtype": array.dtype.name}
        for name, array in inputs.items()
    ]
    model = dataclasses.replace(model_of(source, specs), labels=names)
    built = build("onnx", import_graph(model_of(stand_in, specs)), folder)
    split = split_of(*inputs.values(), labels=labels, fixed_batch=None)
    context = Context(None, model, {"evaluation": split})
    found = run_stage("evaluate", [built], context, **options).builds[built.id]
    return found, " ".join(context.warnings)


def test_a_plugins_metric_gets_the_plain_output_where_there_are_no_classes(project):
    plugin = """
        from modelpress.api import Metric, hookimpl

        def gap(rows):
            return abs(rows.output[:, 0] - rows.labels)

        @hookimpl
        def modelpress_metrics():
            return [Metric(name="gap", better="lower", needs_labels=True, measure="gaps:gap")]
        """
    project.add_plugin("gaps", plugin)
    net, inputs, labels = nn.Linear(4, 1), noise(20, 4), np.arange(20) * 3
    found, _ = evaluated(
        project.folder, net, {"x": inputs}, labels, stand_in=net, metrics="gap_drop"
    )
    gap = functional.l1_loss(net(torch.tensor(inputs))[:, 0], torch.tensor(labels)).item()
    assert found.metrics == pytest.approx({"gap": gap, "gap_drop": 0}, abs=1e-5)


@pytest.mark.parametrize(("name", "warned"), [("spread_error", True), ("rows", False)])
def test_an_own_metric_with_an_installed_ones_name_is_warned_of(tmp_path, name, warned):
    (tmp_path / "mine.py").write_text("def count(outputs):\n    return len(outputs[0])")
    metrics = {name: f"{tmp_path / 'mine.py'}:count"}
    found, warnings = evaluated(tmp_path, nn.Linear(4, 3), {"x": noise(20, 4)}, metrics=metrics)
    assert found.metrics[name] == 20
    assert (f"the name of the installed metric '{name}'" in warnings) == warned


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


class Unit(nn.Module):
    def forward(self, x):
        return functional.normalize(x)


NO_CLASSES = {
    "a mask": ([nn.Conv2d(4, 1, 1)], (4, 3, 3), {"class_axis": 1}, "has one channel"),
    "a mask, unasked": ([nn.Conv2d(4, 1, 1)], (4, 3, 3), {}, "has one channel"),
    "a 1-D mask": ([nn.Conv1d(4, 1, 1), nn.Sigmoid()], (4, 9), {}, "has one channel"),
    "a reranker": ([nn.Linear(4, 1)], (4,), {"class_axis": -1}, "has one channel"),
    "unit vectors": ([nn.Linear(4, 8), Unit()], (4,), {}, "embedding of unit length"),
    "a class token": ([nn.Linear(4, 8), nn.LayerNorm(8)], (4,), {}, "looks like an embedding"),
    "pooled features": (
        [nn.Conv2d(4, 8, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()],
        (4, 3, 3),
        {"labels": np.arange(20) % 3},
        "looks like an embedding",
    ),
    "token embeddings": (
        [nn.Linear(4, 8), nn.LayerNorm(8)],
        (3, 4),
        {"class_axis": -1},
        "looks like an embedding",
    ),
    "counts": ([nn.Linear(4, 2)], (4,), {"labels": np.arange(40).reshape(20, 2)}, "regression's"),
    "a regression": ([nn.Linear(4, 3)], (4,), {"labels": noise(20, 3)}, "regression's result"),
}


@pytest.mark.parametrize("name", NO_CLASSES)
def test_what_is_no_score_per_class_gets_no_class_metric_and_a_reason(tmp_path, name):
    layers, shape, options, reason = NO_CLASSES[name]
    inputs = {"x": noise(20, *shape)}
    found, warnings = evaluated(tmp_path, nn.Sequential(*layers), inputs, **options)
    assert found.metrics == {} and reason in warnings
    assert "class_axis" not in warnings


@pytest.mark.parametrize("evidence", ["labels", "names", "class_axis"])
def test_rectified_class_scores_are_known_by_their_labels_or_axis(tmp_path, evidence):
    torch.manual_seed(0)
    net, inputs = nn.Sequential(nn.Linear(4, 3), nn.ReLU()), noise(20, 4)
    known = {"labels": net(torch.tensor(inputs)).argmax(1).numpy(), "names": "abc", "class_axis": 1}
    found, _ = evaluated(tmp_path, net, {"x": inputs}, **{evidence: known[evidence]})
    assert found.metrics["agreement"] < 100 and found.metrics["kl"] > 0


def test_an_unlabelled_output_is_taken_for_classes_aloud_unless_told_otherwise(tmp_path):
    net, inputs = nn.Linear(4, 3), {"x": noise(20, 4)}
    found, warnings = evaluated(tmp_path / "taken", net, inputs)
    assert "kl" in found.metrics and "is taken for the scores of 3 classes" in warnings
    found, warnings = evaluated(tmp_path / "told", net, inputs, output=None)
    assert (found.metrics, warnings) == ({}, "")


@pytest.mark.parametrize("confidence", [0.1, 30])
def test_sigmoid_scores_have_a_top_class_and_no_kl(tmp_path, confidence):
    net, labels = nn.Sequential(nn.Linear(5, 5, bias=False), nn.Sigmoid()), np.arange(20) % 5
    net[0].weight.data = confidence * (2 * torch.eye(5) - 1)
    found, warnings = evaluated(tmp_path, net, {"x": np.eye(5, dtype="f4")[labels]}, labels)
    assert set(found.metrics) == {"top1", "top5", "top1_drop", "top5_drop", "agreement"}
    assert "kl is not measured" in warnings


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.tags = nn.Embedding(9, 4)

    def forward(self, ids, mask):
        return self.tags(ids) * mask[..., None]


def test_padding_is_not_counted_and_errors_are_between_samples(tmp_path):
    torch.manual_seed(0)
    source, other = Tagger().requires_grad_(False), Tagger().requires_grad_(False)
    ids, mask = torch.randint(9, (11, 30)), (torch.arange(30) < torch.randint(1, 6, (11, 1))).long()
    labels = torch.randint(4, (11, 30)).masked_fill(mask == 0, -100)
    inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    agrees = (source(ids, mask).argmax(2) == other(ids, mask).argmax(2)) * mask
    rate = agrees.sum() / mask.sum()
    error = (agrees.sum(1) - rate * mask.sum(1)).std() / mask.sum(1).float().mean() / 11**0.5
    for name, given in (("unlabelled", None), ("labelled", labels.numpy())):
        found, _ = evaluated(tmp_path / name, source, inputs, given, stand_in=other, class_axis=-1)
        assert found.metrics["agreement"] == pytest.approx(100 * rate.item())
        assert found.standard_errors["agreement"] == pytest.approx(100 * error.item())


@pytest.mark.parametrize(
    ("name", "mask", "real"),
    [
        ("attention_mask", [[0, 1, 1], [1, 1, 1]], 5),
        ("mask", [[1, 0, 0], [1, 1, 0]], 3),
        ("mask", [[0, 1, 1], [0, 0, 0]], 4),
        ("src_key_padding_mask", [[0, 0, 1], [0, 1, 1]], 3),
        ("input_1", [[1, 1, 0], [1, 0, 0]], 3),
        ("input_1", [[0, 0, 1], [0, 1, 1]], None),
        ("token_type_ids", [[1, 1, 0], [1, 0, 0]], None),
    ],
)
def test_padding_is_known_from_a_mask_of_either_sense(name, mask, real):
    specs = [TensorSpec(name=each, shape=["batch", "length"]) for each in ("ids", name)]
    inputs = [np.full((2, 3), 7), np.array(mask)]
    found = real_positions(specs, inputs, ["batch", 5, "length"], np.zeros((2, 5, 3)))
    assert found is None if real is None else (found.shape, found.sum()) == ((2, 1, 3), real)


def test_a_drop_has_the_standard_error_of_its_paired_differences(tmp_path):
    torch.manual_seed(0)
    source, other, inputs = nn.Linear(4, 3), nn.Linear(4, 3), noise(50, 4)
    labels = np.arange(50) % 3
    found, _ = evaluated(tmp_path, source, {"x": inputs}, labels, stand_in=other)
    right = [
        100.0 * (net(torch.tensor(inputs)).argmax(1).numpy() == labels) for net in (source, other)
    ]
    assert found.standard_errors["top1_drop"] == pytest.approx(stats.sem(right[0] - right[1]))
