import numpy as np
import onnx
import pytest

from modelpress.builds.build import ServedBuild
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import RESNET, in_this_process  # noqa: F401

pytestmark = pytest.mark.usefixtures("in_this_process")


def resnet(precision, folder):
    graph = RESNET.graph() if precision == "fp32" else checks.quantized(RESNET, folder)
    return build("onnx", graph, folder)


@pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("int8", 0.01)])
def test_probed_values_are_the_simulations(precision, bound, tmp_path):
    distances = checks.probed_errors(resnet(precision, tmp_path), RESNET)
    assert len(distances) >= 12 and max(distances.values()) < bound


def change(graph, name, function):
    tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
    array = np.ascontiguousarray(function(onnx.numpy_helper.to_array(tensor)))
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, name))


def wrong_weight(graph, conv):
    change(graph, conv.input[1], lambda weight: weight[::-1])


def wrong_padding(graph, conv):
    next(item for item in conv.attribute if item.name == "pads").ints[:] = [2, 2, 0, 0]


def wrong_scale(graph, conv):
    dequantize = next(node for node in graph.node if node.output[0] == conv.input[1])
    change(graph, dequantize.input[1], lambda scale: scale * 3)


@pytest.mark.parametrize(
    ("precision", "plant"),
    [("fp32", wrong_weight), ("fp32", wrong_padding), ("int8", wrong_scale)],
)
def test_a_planted_fault_is_found_in_its_layer(precision, plant, tmp_path):
    built = resnet(precision, tmp_path)
    model = onnx.load(built.folder / "model.onnx")
    plant(
        model.graph, next(node for node in model.graph.node if node.name.startswith("down.0/Conv"))
    )
    onnx.save(model, built.folder / "model.onnx")
    assert "The first layer that diverges is 'down.0'" in checks.misses(built, RESNET)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_profile_is_by_module_path(precision, tmp_path):
    inputs = checks.source_of(RESNET).random_inputs(0)
    times = ServedBuild(resnet(precision, tmp_path).folder, 1).profile(inputs)
    assert checks.weighted_layers(RESNET) <= set(times) and sum(times.values()) > 0
