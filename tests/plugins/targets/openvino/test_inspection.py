from xml.etree import ElementTree

import numpy as np
import pytest

from modelpress.builds.build import ServedBuild
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import RESNET, in_this_process  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_this_process")


def resnet(precision, folder):
    graph = RESNET.graph() if precision == "fp32" else checks.quantized(RESNET, folder)
    return build("openvino", graph, folder)


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("int8", 0.01)])
def test_probed_values_are_the_simulations(precision, bound, tmp_path):
    distances = checks.probed_errors(resnet(precision, tmp_path), RESNET)
    assert len(distances) >= 12 and max(distances.values()) < bound


def settings_of(tree, kind, name):
    layers = tree.iterfind(f".//layer[@type='{kind}']")
    return next(layer for layer in layers if name(layer.get("name"))).find("data")


def triple(folder, tree, suffix):
    data = settings_of(tree, "Const", lambda name: name.startswith("down.0") and suffix in name)
    numbers = np.memmap(folder / "model.bin", "float32", "r+", int(data.get("offset")), 16)
    numbers *= 3
    numbers.flush()


def wrong_weight(folder, tree):
    triple(folder, tree, "weight")


def wrong_scale(folder, tree):
    triple(folder, tree, "scale")


def wrong_padding(folder, tree):
    data = settings_of(tree, "Convolution", lambda name: name.startswith("down.0/"))
    data.attrib.update(pads_begin="2, 2", pads_end="0, 0")


@pytest.mark.parametrize(
    ("precision", "plant"),
    [("fp32", wrong_weight), ("fp32", wrong_padding), ("int8", wrong_scale)],
)
def test_a_planted_fault_is_found_in_its_layer(precision, plant, tmp_path):
    built = resnet(precision, tmp_path)
    tree = ElementTree.parse(built.folder / "model.xml")
    plant(built.folder, tree)
    tree.write(built.folder / "model.xml")
    assert "The first layer that diverges is 'down.0'" in checks.misses(built, RESNET)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_profile_is_by_module_path(precision, tmp_path):
    inputs = checks.source_of(RESNET).random_inputs(0)
    times = ServedBuild(resnet(precision, tmp_path).folder, 1).profile(inputs)
    assert checks.weighted_layers(RESNET) <= set(times) and sum(times.values()) > 0
