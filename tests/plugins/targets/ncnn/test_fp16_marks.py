"""Which layers a file keeps from fp16, and how `validate` checks the rest. See also tests/arm."""

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import Builder, Graph, TensorType
from modelpress.testing import build
from modelpress_plugins.targets.ncnn.files import read_param
from modelpress_plugins.targets.ncnn.fp16_simulation import rounded_to_fp16
from tests.arm.builds import build_with_data, samples_of
from tests.plugins.targets.ncnn.test_precisions import quantized
from tests.plugins.targets.pnnx.builds import RESNET, case_of, findings, plugin_rules
from tests.zoo import CASES, assert_matches
from tests.zoo.case import Function, SideBySide


def in_fp16(folder):
    """The names of the unmarked layers. It checks that no marked layer can be given fp16."""
    may_be_fp16, names = set(), []
    for line in read_param((folder / "model.ncnn.param").read_text()):
        if int(line.params.get(31, 0)) & 3 == 3:
            assert may_be_fp16.isdisjoint(line.inputs), line
        elif line.type not in ("Input", "MemoryData", "Dropout"):
            may_be_fp16.update(line.outputs)
            names.append(line.name)
    return names


def with_data(case, folder, graph=None, **options):
    return build_with_data("ncnn", graph or case.graph(), samples_of(case), folder, **options)


def between_linears(function):
    return case_of(
        lambda: nn.Sequential(nn.Linear(6, 8), Function(function), nn.Linear(8, 4)), [1, 6]
    )


def unmarked(built):
    param = built.folder / "model.ncnn.param"
    param.write_text(param.read_text().replace(" 31=3", ""))
    return built


def test_an_ordinary_network_has_no_marks_and_validate_simulates_it(tmp_path):
    built = with_data(RESNET, tmp_path)
    assert "31=" not in (built.folder / "model.ncnn.param").read_text()
    found = findings(built, RESNET)
    assert not found.misses and 1e-5 < found.metrics["fp16_error"] < 0.01


def test_without_ranges_or_on_request_every_layer_is_marked(tmp_path):
    for built in (
        build("ncnn", RESNET.graph(), tmp_path / "no data"),
        with_data(RESNET, tmp_path / "none", fp16_layers="none"),
    ):
        assert in_fp16(built.folder) == []
        assert "fp16_error" not in findings(built, RESNET).metrics


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: (x.square() + 0.01).log(), id="logarithm"),
        pytest.param(lambda x: (x * 300) * (x * 300) / 50_000, id="large values"),
        pytest.param(lambda x: (x * 1e-4).abs() * 1e4, id="small values"),
        pytest.param(lambda x: x.topk(8).values, id="top-k"),
        pytest.param(lambda x: (x + (x - 99).relu() * -1e9).softmax(1), id="unused mask"),
    ],
)
def test_only_the_layers_that_cannot_stand_fp16_are_marked(function, tmp_path):
    case = between_linears(function)
    built = with_data(case, tmp_path)
    assert [name for name in in_fp16(built.folder) if "/" not in name] == ["0", "2"]
    assert_matches(modelpress.load(built.folder, 1), case, 1e-4)
    assert not findings(built, case).misses


def test_a_convolution_that_may_use_winograd_has_less_room(tmp_path):
    case = case_of(lambda: SideBySide([nn.Conv2d(3, 4, 3), nn.Conv2d(3, 4, 1)]), [1, 3, 5, 5])
    samples = [[torch.full(case.inputs[0], 300.0).numpy()]]
    built = build_with_data("ncnn", case.graph(), samples, tmp_path)
    assert in_fp16(built.folder) == ["branches.1"]


@pytest.mark.parametrize(("width", "expected"), [(28, []), (16, ["0"])])
def test_a_depthwise_convolution_is_kept_from_ncnns_faulty_kernel(width, expected, tmp_path):
    case = case_of(lambda: nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1, groups=8)), [1, 8, 4, width])
    assert in_fp16(with_data(case, tmp_path).folder) == expected


def test_digits_that_cancel_are_found_by_simulation(tmp_path):
    case = between_linears(lambda x: (x + 900).relu() - 900)
    built = with_data(case, tmp_path)
    assert "2" in in_fp16(built.folder) and not findings(built, case).misses
    (miss,) = findings(unmarked(built), case).misses
    assert "'output' moves by" in miss and "`fp16_layers: none`" in miss


def test_validate_finds_the_nan_that_a_phone_would_give(tmp_path):
    case = CASES["best_scores"]
    (miss,) = findings(unmarked(build("ncnn", case.graph(), tmp_path)), case).misses
    assert "with fp16 simulated" in miss and "NaN or infinity" in miss


def test_validate_finds_integers_that_fp16_would_change(tmp_path):
    case = case_of(lambda: Function(lambda x: x * 2 + 4097), {"shape": [1, 9], "dtype": "int64"})
    built = with_data(case, tmp_path)
    assert in_fp16(built.folder) == []
    assert "elements of 'output' change" in findings(unmarked(built), case).misses[0]


def test_all_that_leads_to_an_int8_layer_is_marked(tmp_path):
    graph = quantized(RESNET, exclude="head.*")
    assert in_fp16(with_data(RESNET, tmp_path, graph).folder)[-2:] == ["head.0", "head.2"]
    assert in_fp16(with_data(RESNET, tmp_path / "all", quantized(RESNET)).folder) == []


def test_a_kind_of_layer_that_is_not_known_is_marked(tmp_path):
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (1, 3)))
    graph.outputs, graph.output_names = [Builder(graph).op("aten::selu", self=x)], ["output"]
    with plugin_rules("ncnn", {"aten::selu": lambda net, self: self.through("SELU")}):
        built = build_with_data("ncnn", graph, [[torch.ones(1, 3).numpy()]], tmp_path)
    assert in_fp16(built.folder) == []


@pytest.mark.parametrize("largest", [4.8, 6])
def test_the_simulation_rounds_as_numpy_does(largest):
    rng = np.random.default_rng(0)
    numbers = (rng.uniform(-1, 1, 50_000) * 10 ** rng.uniform(-9, largest, 50_000)).astype("f")
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    numbers = np.concatenate([numbers, (halves[1:] + halves[:-1]) / 2])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(rounded_to_fp16(numbers), numbers.astype(np.float16))
