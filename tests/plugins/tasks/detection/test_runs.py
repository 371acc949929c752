"""Whole runs: right builds pass, ruined ones miss, and one measure drives every stage."""

from pathlib import Path

import pytest
import torch

import modelpress
from modelpress.api import Context, InputError, Manifest, Model, Split, execute, task_of
from modelpress.testing import import_graph, run_stage
from tests.plugins.tasks.detection import detectors

DATA = {"uses": "coco", "path": "instances.json", "calibration": 20}
VALIDATE = {"uses": "validate", "samples": 4}

RUIN = """
from modelpress.api import Stage, hookimpl

def run(graph, options, context):
    graph.lossy = True
    for value in graph.constants():
        if (value.parameter or "").endswith(("box.bias", "pred.bias", "list.0.1.bias")):
            value.data = value.data + 3
    return graph

@hookimpl
def modelpress_stages():
    return [Stage(name="ruin", takes="graph", gives="graph", run="ruin:run")]
"""


def run(project, name, weights, stages, **keys):
    detectors.write_coco(project.folder, 32)
    project.add_plugin("ruin", RUIN)
    model = detectors.model_entry(name, weights)
    project.write_recipe(["torchscript", "simplify", *stages], model=model, data=DATA, **keys)
    return project.run()


def assert_judged_rightly(project, name, weights, targets):
    def builds(precision):
        return [{"uses": target, "id": f"{target}-{precision}"} for target in targets]

    ruin = {"uses": "ruin", "from": "simplify"}
    stages = [*builds("fp32"), "quantize", *builds("int8"), ruin, *builds("ruined")]
    manifest = run(project, name, weights, [*stages, VALIDATE, "evaluate"])
    assert manifest["source"]["metrics"]["map50"] > 90
    for id, found in manifest["builds"].items():
        if id.endswith("ruined"):
            assert found["verdict"] == "missed" and "no longer" in found["misses"][0]
        else:
            assert (found["verdict"], found["misses"]) == ("passed", [])
            assert found["metrics"]["box_agreement"] > 95 and found["metrics"]["map_drop"] < 5
    shown = Manifest.read(Path(manifest["directory"])).examples.builds
    assert all(f"{target}-int8" in shown and f"{target}-fp32" not in shown for target in targets)
    (facts,) = [stage["facts"] for stage in manifest["stages"] if stage["uses"] == "quantize"]
    assert facts["budget"].startswith("box_agreement at least")
    assert not any("mode: script" in warning for warning in manifest["warnings"])
    photo, target = detectors.picture(1, (120, 100))
    served = modelpress.load(f"{manifest['directory']}/{targets[0]}-int8")
    found = sorted(served.predict(photo, threshold=0.5), key=lambda each: each["box"]["xmin"])
    for each, index in ((found[0], 0), (found[-1], 1)):
        assert each["label"] == detectors.NAMES[target["labels"][index]]
        assert [*each["box"].values()] == pytest.approx(target["boxes"][index], abs=10)


@pytest.mark.parametrize(("name", "target"), [("Yolo", "openvino"), ("Decoded", "onnx")])
def test_right_builds_pass_and_ruined_ones_miss(project, yolo_weights, name, target):
    assert_judged_rightly(project, name, yolo_weights, [target])


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["Yolo", "ssd_lite", "faster_r_cnn"])
def test_each_kind_of_detector_is_judged_rightly_on_both_runtimes(project, name):
    weights = project.folder / "weights.pt"
    torch.save(detectors.train(getattr(detectors, name), 200).state_dict(), weights)
    assert_judged_rightly(project, name, weights, ["onnx", "openvino"])


def test_box_agreement_alone_fails_a_build_and_steers_a_search(project, yolo_weights):
    search = {
        "uses": "search",
        "stages": [{"uses": "quantize", "scheme": "weights"}, "onnx"],
        "minimize": "size_mb",
        "subject_to": [{"metric": "box_agreement", "min": 90}],
        "validate": {"samples": 2},
    }
    stages = [search, "ruin", "onnx", VALIDATE | {"max_spread_error": None}]
    builds = run(project, "Yolo", yolo_weights, stages)["builds"]
    assert builds["search"]["verdict"] == "passed"
    assert "its box_agreement is" in builds["onnx"]["misses"][0]


def test_distill_restores_the_boxes(detector, samples, tmp_path):
    model = detector()
    data = samples("python", model, factory=f"{detectors.__file__}:pictures", args={"count": 40})
    context = Context(tmp_path, model, {"train": Split(data, range(32), 1)})
    graph = import_graph(model)
    (weight,) = [value for value in graph.constants() if value.parameter == "box.weight"]
    weight.data = weight.data * 0.3
    trained = run_stage("distill", graph, context, epochs=8, batch_size=8, learning_rate=0.05)
    task, batch = task_of(model), data.batch([35])
    source = model.run(batch.inputs)
    loss, _ = task.losses(source, None, None, print)

    def loss_of(outputs):
        return float(loss([torch.tensor(outputs[0])], [torch.tensor(source[0])])[0])

    assert loss_of(source) == 0
    assert loss_of(execute(trained, batch.inputs)) < 0.7 * loss_of(execute(graph, batch.inputs))
    with pytest.raises(InputError, match="no gradient"):
        task_of(detector("Decoded")).losses(source, None, None, print)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_the_loss_of_queries_leads_to_the_sources(activation):
    torch.manual_seed(0)
    task = {"uses": "object-detection", "layout": "detr", "activation": activation}
    source = [torch.randn(2, 5, 6) * 3, torch.rand(2, 5, 4) * 0.5 + 0.2]
    loss, _ = task_of(Model(None, task=task)).losses([x.numpy() for x in source], None, None, print)
    student = [(x + 0.1 * x.std() * torch.randn_like(x)).requires_grad_() for x in source]
    sum(loss(student, source).values()).backward()
    assert sum(loss(source, source).values()) == 0
    assert all((x.grad * (x - y)).sum() > 0 for x, y in zip(student, source, strict=True))
