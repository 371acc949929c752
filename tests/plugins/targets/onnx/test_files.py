import shutil

import onnx
import pytest

import modelpress
from modelpress.api import StageError
from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import RESNET, in_this_process  # noqa: F401
from tests.zoo import CASES, assert_matches


def test_loading_imports_only_onnxruntime(tmp_path):
    assert checks.packages_loaded_by(build("onnx", RESNET.graph(), tmp_path)) == {"onnxruntime"}


@pytest.mark.usefixtures("in_this_process")
class TestModelFile:
    def test_has_the_chosen_opset_and_the_sources_names(self, tmp_path):
        graph = CASES["dict_output"].graph()
        model = onnx.load(build("onnx", graph, tmp_path, opset=15).folder / "model.onnx")
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 15)]
        assert [value.name for value in model.graph.output] == graph.output_names

    def test_names_its_dynamic_dimensions(self, tmp_path):
        built = build("onnx", CASES["dynamic_text"].graph(), tmp_path)
        shape = onnx.load(built.folder / "model.onnx").graph.input[0].type.tensor_type.shape
        assert [dim.dim_param for dim in shape.dim] == ["batch", "length"]

    @pytest.mark.parametrize("name", ["residual_network", "loop_appends", "grid_sample"])
    def test_is_the_same_every_time(self, name, tmp_path):
        first, second = (build("onnx", CASES[name].graph(), tmp_path / run) for run in "ab")
        assert checks.contents(first) == checks.contents(second)
        assert b"site-packages" not in checks.contents(first)["model.onnx"]

    def test_leaves_too_many_weights_to_a_file_beside_it(self, tmp_path, monkeypatch):
        monkeypatch.setattr("modelpress_plugins.targets.onnx.writing.EMBEDDED_LIMIT", 1000)
        built = build("onnx", RESNET.graph(), tmp_path)
        assert (built.folder / "model.onnx.data").stat().st_size > 8000
        assert max(checks.probed_errors(built, RESNET).values()) < 1e-5
        assert_matches(modelpress.load(shutil.move(built.folder, tmp_path / "moved")), RESNET)

    def test_if_damaged_is_an_input_error(self, tmp_path):
        path = build("onnx", RESNET.graph(), tmp_path).folder / "model.onnx"
        path.write_bytes(path.read_bytes()[:2000])
        with pytest.raises(modelpress.InputError, match="Build it again"):
            modelpress.load(path.parent, verify=False)


def test_a_graph_quantized_for_ncnn_is_refused(tmp_path):
    with pytest.raises(StageError, match=r"`scheme: ncnn`: it needs.*`scheme: affine`"):
        build("onnx", checks.quantized(RESNET, tmp_path, scheme="ncnn"), tmp_path)
