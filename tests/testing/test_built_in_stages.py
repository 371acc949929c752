"""The built-in stages are held to the checks that a stranger's are."""

import pytest

from modelpress.host.declarations import Stage
from modelpress.host.registry import registry
from modelpress.testing import SMALL_MODELS, assert_stage_conforms

IMPORTED = ["torchscript", "simplify"]
INT8 = {"after": [*IMPORTED, "quantize"], "tolerance": 0.05}
SYMMETRIC = {"after": [*IMPORTED, {"uses": "quantize", "scheme": "ncnn"}], "tolerance": 0.05}
LITERT = {"after": [*IMPORTED, {"uses": "quantize", "scheme": "litert"}], "tolerance": 0.05}
PRUNED = {"after": [*IMPORTED, {"uses": "prune", "macs": 0.6}], "tolerance": 0.1}
TRIALS = [{"choose": [None, "quantize"]}, "onnx"]

CASES = [
    *((name, {}, {"model": m}) for name in ("torchscript", "torch-export") for m in SMALL_MODELS),
    *(("simplify", {}, {"model": m, "after": ["torchscript"]}) for m in SMALL_MODELS),
    *(("quantize", {}, {"model": m, "tolerance": 0.05}) for m in SMALL_MODELS),
    ("quantize", {"scheme": "weights"}, {"model": "mlp", "tolerance": 0.05}),
    ("prune", {"macs": 0.6}, {"tolerance": 0.1}),
    # Labels and `kl` move the scores in ways that keep their order, which max_error would count.
    ("distill", {"epochs": 2, "loss": "mse", "label_weight": 0}, PRUNED),
    ("onnx", {}, {"model": "transformer"}),
    ("onnx", {}, INT8),
    ("pnnx", {}, {"model": "transformer"}),
    ("ncnn", {}, {"model": "mlp"}),
    ("ncnn", {}, SYMMETRIC),
    ("openvino", {}, {"model": "mlp"}),
    ("mkldnn", {}, INT8),
    ("litert", {}, {"model": "transformer"}),
    ("litert", {"channels_last": True}, LITERT),
    ("search", {"stages": TRIALS, "minimize": "size_mb"}, {"tolerance": 0.05}),
    ("validate", {}, {}),
    ("evaluate", {}, {}),
    ("benchmark", {"rounds": 1, "threads": 1}, {}),
]


@pytest.mark.parametrize(
    ("name", "options", "settings"),
    CASES,
    ids=[f"{name}-{settings.get('model', 'convnet')}" for name, _, settings in CASES],
)
def test_a_built_in_stage_conforms(name, options, settings):
    assert_stage_conforms(name, options, **{"tolerance": 1e-5} | settings)


def test_no_built_in_stage_is_left_out():
    """Those two need models of their own, and are held to the checks beside their other tests."""
    plugins = [plugin for plugin in registry().plugins if plugin.distribution == "modelpress"]
    stages = {d.name for plugin in plugins for d in plugin.declarations if isinstance(d, Stage)}
    assert stages == {"merge-tokens", "onnx-import", *(name for name, _, _ in CASES)}
