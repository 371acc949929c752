import pytest

from modelpress.api import Context
from modelpress.testing import build, run_stage
from tests.plugins.targets.onnx.checks import in_this_process  # noqa: F401


@pytest.fixture
def write(tmp_path_factory, in_this_process):  # noqa: F811
    return lambda graph, **options: build(
        "litert", graph, tmp_path_factory.mktemp("litert"), **options
    )


@pytest.fixture
def facts(tmp_path_factory, in_this_process):  # noqa: F811

    def facts(graph, **options):
        context = Context(tmp_path_factory.mktemp("litert"))
        run_stage("litert", graph, context, **options)
        return context.facts

    return facts
