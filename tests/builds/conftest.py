import pytest

from modelpress.testing import build
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401


@pytest.fixture(params=["onnx", "openvino", "ncnn", "mkldnn", "pnnx", "litert"])
def target(request):
    return request.param


@pytest.fixture
def write(tmp_path_factory, in_this_process):  # noqa: F811
    """Builds a graph for a target, and gives the folder."""

    def write(target, graph, **options):
        return build(target, graph, tmp_path_factory.mktemp(target), **options).folder

    return write
