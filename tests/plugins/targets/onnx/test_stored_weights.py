"""Embedding tables, tied weights and transposed convolutions as integers."""

import onnx
import pytest
from torch import nn

from modelpress.testing import build
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.onnx.checks import in_this_process, kernels  # noqa: F401
from tests.zoo import Case

pytestmark = pytest.mark.usefixtures("in_this_process")


def tied():
    table, head = nn.Embedding(2000, 64), nn.Linear(64, 2000, bias=False)
    head.weight = table.weight
    return nn.Sequential(table, nn.LayerNorm(64), head)


def share_of_float(built, case, folder):
    return checks.size(built) / checks.size(build("onnx", case.graph(), folder / "float"))


@pytest.mark.parametrize("shape", [[1, 6], [6]], ids=str)
@pytest.mark.parametrize(
    ("options", "in_int8"),
    [
        ({"scheme": "affine"}, True),
        ({"scheme": "dynamic"}, True),
        ({"scheme": "weights"}, False),
        ({"scheme": "weights", "bits": 4}, False),
    ],
    ids=str,
)
def test_a_tied_table_is_stored_once(options, in_int8, shape, tmp_path):
    case = Case("tied", "int8", tied, [{"shape": shape, "dtype": "int64"}])
    built = build("onnx", checks.quantized(case, tmp_path, **options), tmp_path)
    found = kernels(built)
    assert found["MatMulIntegerToFloat"] + found["QGemm"] == in_int8
    assert checks.errors(built, case)[0] < 0.03 and share_of_float(built, case, tmp_path) < 0.35


def test_a_table_stays_int8_in_memory(tmp_path):
    def network():
        return nn.Sequential(nn.Embedding(2000, 64), nn.Linear(64, 8))

    case = Case("table", "int8", network, [{"shape": [1, 6], "dtype": "int64"}])
    built = build("onnx", checks.quantized(case, tmp_path, scheme="weights"), tmp_path)
    assert kernels(built)["Gather"] == 2
    loaded = onnx.load(built.folder.parent / "fused.onnx").graph.initializer
    assert [t.data_type for t in loaded if t.dims == [2000, 64]] == [onnx.TensorProto.INT8]
    real, _, apart = checks.errors(built, case)
    assert real < 0.02 and apart < 1e-5


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution_is_stored_as_int8(groups, tmp_path):
    def network():
        return nn.Sequential(nn.Conv2d(8, 64, 1), nn.ConvTranspose2d(64, 96, 4, 2, groups=groups))

    case = Case("transposed", "int8", network, [[1, 8, 4, 4]])
    built = build("onnx", checks.quantized(case, tmp_path), tmp_path)
    assert checks.errors(built, case)[0] < 0.02 and share_of_float(built, case, tmp_path) < 0.35
