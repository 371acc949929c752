"""Schemes that plugins declare, and weights with zero points, on every target."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import (
    Builder,
    Context,
    Graph,
    GridSpec,
    InputError,
    Options,
    QuantizedWeight,
    Scheme,
    Stage,
    StageError,
    TensorType,
    UnsupportedOp,
    Written,
    execute,
    load_graph,
    save_graph,
    simulated,
)
from modelpress.runner.stages.calling import call_stage
from modelpress.testing import build, run_stage, split_of
from modelpress_plugins.compression.quantize.rounding import (
    feedback_of,
    round_in_groups,
    round_with_feedback,
)
from tests.plugins.targets.onnx import checks
from tests.plugins.targets.pnnx.builds import plugin_rules
from tests.projects import forget_plugins
from tests.zoo import Case

PLUGIN = """
from modelpress.api import GridSpec, Scheme, hookimpl

@hookimpl
def modelpress_schemes():
    return [{!r}]
"""
UINT8 = GridSpec(symmetric=False)
STATIC = {"activations": UINT8, "static": True, "rounds_results": True}
CASE = Case(
    "small",
    "int8",
    lambda: nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 16)),
    [[1, 4, 6, 6]],
)


@pytest.fixture
def quantize(project):
    """Installs an asymmetric scheme, quantizes `CASE` with it, and uninstalls it."""

    def quantize(bits=6, group_size=None, options=(), **fields):
        weights = GridSpec(bits=bits, symmetric=False, group_size=group_size)
        project.add_plugin("mine", PLUGIN.format(Scheme(name="mine", weights=weights, **fields)))
        graph = checks.quantized(CASE, project.folder, scheme="mine", **dict(options))
        (project.folder / "site/mine-1.0.dist-info/entry_points.txt").unlink()
        forget_plugins()
        save_graph(graph, project.folder / "saved")
        return load_graph(project.folder / "saved")

    return quantize


@pytest.mark.usefixtures("write")
@pytest.mark.parametrize("target", ["onnx", "openvino"])
@pytest.mark.parametrize(
    ("form", "precision", "loss", "gap"),
    [
        ({"bits": 8}, "int8", 0.01, 1e-6),
        ({"bits": 5, "group_size": 32}, "int8", 0.05, 1e-6),
        ({"bits": 4, "group_size": 32}, "int4", 0.1, 1e-5),
        ({"bits": 3}, "int4", 0.3, 1e-5),
        ({"activations": UINT8}, "int8", 0.03, 1e-5),
        (STATIC, "int8", 0.05, 0.005),
    ],
)
def test_runtimes_compute_with_zero_points(form, precision, loss, gap, target, quantize, tmp_path):
    built = build(target, quantize(**form), tmp_path / "built")
    real, _, distance = checks.errors(built, CASE)
    assert built.info.precision == precision
    assert 1e-4 < real < loss and distance < gap


@pytest.mark.parametrize("target", ["ncnn", "mkldnn"])
def test_other_int8_targets_refuse_zero_points(target, quantize, write):
    with pytest.raises((InputError, StageError), match=rf"(?s){target} cannot.*symmetric weights"):
        write(target, quantize(**STATIC))


def test_int8_kernels_refuse_zero_points_that_need_a_ninth_bit(quantize, write):
    with pytest.raises(ValueError, match="Add `portable: false`"):
        quantize(bits=8, **STATIC)
    with pytest.raises(UnsupportedOp, match="take no zero points"):
        write("onnx", quantize(bits=8, options={"portable": False}, **STATIC))


def old_target(graph, options, context):
    return Written("theirs", "int8")


def old_stage(graph, options, context):
    for value in graph.constants():
        if value.quantized:
            value.quantized = QuantizedWeight(value.quantized.integers, value.quantized.scale)
    return graph


def test_plugins_that_know_no_zero_points_cannot_drop_them(quantize, write, tmp_path):
    graph = quantize()
    target = Stage(name="theirs", takes="graph", gives="build", run=f"{__name__}:old_target")
    with pytest.raises(UnsupportedOp, match=r"theirs .*\(layer '0'\).*zero points"):
        call_stage(target, graph, Options(), Context(tmp_path))
    stage = replace(target, gives="graph", run=f"{__name__}:old_stage")
    with pytest.raises(StageError, match=r"dropped the zero points of '0\.weight'"):
        call_stage(stage, graph, Options(), Context(tmp_path))
    rules = plugin_rules("onnx", {"linear": lambda onnx, node: node["input"]})
    with rules, pytest.raises(UnsupportedOp, match="rule takes no zero points"):
        write("onnx", graph)


def test_distill_trains_the_integers_and_keeps_the_grid(quantize, tmp_path):
    graph, source = quantize(bits=3), checks.source_of(CASE)
    x = np.concatenate([source.random_inputs(seed)[0] for seed in range(32)])
    splits = dict.fromkeys(("train", "tuning"), split_of(x, fixed_batch=1))
    context = Context(tmp_path, source, splits=splits)
    trained = run_stage("distill", graph, context, epochs=30, batch_size=8, learning_rate=0.01)

    def error(graph):
        pairs = [(execute(simulated(graph), [row])[0], source.run([row])[0]) for row in x[:, None]]
        return sum((actual - expected).var() for actual, expected in pairs)

    assert error(trained) < error(graph) / 2
    for old, new in zip(graph.constants(), trained.constants(), strict=True):
        if old.quantized:
            assert np.array_equal(old.quantized.zero_point, new.quantized.zero_point)
            assert -4 <= new.quantized.integers.min() < new.quantized.integers.max() <= 3


@pytest.mark.parametrize("bits", range(2, 9))
def test_asymmetric_rounding_is_torchs_and_compensation_improves_it(bits):
    rng = np.random.default_rng(bits)
    weight = rng.normal(rng.normal(size=(8, 1)), size=(8, 32)).astype(np.float32)
    nearest = round_in_groups(weight, GridSpec(bits=bits, symmetric=False))
    ends = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    grid = torch.tensor(nearest.scale), torch.tensor(nearest.zero_point).int()
    expected = torch.fake_quantize_per_channel_affine(torch.tensor(weight), *grid, 0, *ends)
    np.testing.assert_array_equal(nearest.dequantize(), expected)
    spans = weight.max(1).clip(min=0) - weight.min(1).clip(max=0)
    assert (np.abs(nearest.dequantize() - weight).max(1) <= 0.501 * spans / (2**bits - 1)).all()

    x = (rng.normal(size=(200, 4)) @ rng.normal(size=(4, 32))).astype(np.float32)
    refined = round_with_feedback(weight, nearest, feedback_of(torch.tensor(x.T @ x)[None]))
    before, after = (np.linalg.norm(x @ (w.dequantize() - weight).T) for w in (nearest, refined))
    assert after < 0.6 * before
    assert ends[0] <= refined.integers.min() and refined.integers.max() <= ends[1]


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"bits": 2, "symmetric": False, "group_size": None}, [[-2, 0, 2, 4]]),
        ({"bits": 3, "symmetric": True, "group_size": 2}, [[-2, 2 / 3, 4 / 3, 4]]),
    ],
)
def test_dynamic_rounding_gives_what_was_worked_out_on_paper(spec, expected, backend):
    graph = Graph()
    x = graph.add_input("x", TensorType("float32", (None, 4)))
    graph.outputs = [Builder(graph).op("fake_quantize_dynamic", input=x, **spec)]
    array = np.float32([[-2, 0.6, 1.2, 4]])
    np.testing.assert_allclose(execute(graph, [array], backend=backend)[0], expected, rtol=1e-6)
    assert execute(graph, [array[:0]], backend=backend)[0].shape == (0, 4)


def test_a_graphs_scheme_is_still_its_name():
    graph = Graph()
    assert graph.scheme is None
    graph.scheme = "affine"
    for scheme in (graph.scheme, graph.copy().scheme, pickle.loads(pickle.dumps(graph.scheme))):
        assert {"affine": 1}[scheme] and json.dumps(scheme) == '"affine"'
        assert scheme == "affine" and scheme.static and scheme.activations == UINT8


def test_a_name_that_nothing_declares_is_simulated_but_not_built(quantize, write):
    graph = quantize(**STATIC)
    graph.scheme = "theirs"
    assert not any(node.op == "fake_quantize" for node in simulated(graph).nodes)
    with pytest.raises(StageError, match="no installed plugin declares"):
        write("onnx", graph)


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("weights=GridSpec(bits=9)", "from 2 to 8, not 9"),
        ("weights=GridSpec(group_size=0)", "positive integer"),
        ("weights=6", "needs a GridSpec"),
        ("static=True", "needs `activations`"),
        ("activations=GridSpec(), rounds_results=True", "Set `static`"),
        ("activations=GridSpec(), folds_zero_points=True", "needs static symmetric int8"),
        ("activations=GridSpec(), integer_only=True", "needs static asymmetric int8"),
    ],
)
def test_a_faulty_declaration_is_explained(declaration, cause, project):
    project.add_plugin("mine", PLUGIN.replace("{!r}", f"Scheme(name='mine', {declaration})"))
    project.write_recipe(["torchscript", {"uses": "quantize", "scheme": "mine"}, "onnx"])
    with pytest.raises(modelpress.InputError, match=f"(?s)failed to load.*{cause}"):
        project.run()
