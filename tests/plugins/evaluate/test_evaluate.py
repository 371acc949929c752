import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from modelpress.api import Context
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
