"""Finding traits: built in, from plugins, and through the fallbacks."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.ops import nms

from modelpress.api import Builder, Graph, StageError, TensorType, Trait, execute
from modelpress.ops.macs import count_macs
from modelpress.ops.registry import infer, trait, traits
from tests.ops.drawing import assert_close

BACKENDS = pytest.mark.parametrize("backend", ["torch", "numpy"])


def inputs(*types):
    graph = Graph()
    values = [graph.add_input("x", TensorType(dtype, tuple(shape))) for dtype, *shape in types]
    return graph, *values


def test_every_built_in_op_is_documented_and_has_a_type_rule_and_a_reference():
    words = set(re.findall(r"[\w]+", (Path(__file__).parents[2] / "docs/graph.md").read_text()))
    for name, found in traits().items():
        assert name in words and found.infer and found.reference and found.arguments, name


def test_a_misspelt_op_gets_a_suggestion():
    with pytest.raises(StageError, match="Did you mean 'softmax'"):
        trait("softmx")
    with pytest.raises(StageError, match="torch has no operator 'aten::softmx'"):
        trait("aten::softmx")


def test_a_name_cannot_be_registered_twice(install):
    install(Trait("relu", torch.relu))
    with pytest.raises(StageError, match="'relu' has two traits"):
        trait("relu")


def test_a_plugin_trait_replaces_the_fallback(install):
    install(
        Trait(
            "aten::cosh",
            kernel=lambda self: torch.cosh(self),
            reference=lambda self: np.cosh(self),
            infer=lambda self: self.type,
            macs=lambda output, self: 7 * self[0],
        )
    )
    graph, x = inputs(("float32", 2))
    graph.outputs = [Builder(graph).op("aten::cosh", **{"self": x})]
    assert_close(execute(graph, [np.float32([0, 0])], backend="numpy")[0], np.float32([1, 1]))
    assert trait("aten::cosh").reference and count_macs(graph) == 14


@BACKENDS
def test_a_trait_with_only_a_kernel_gets_its_types_and_reference_from_that(install, backend):
    install(Trait("outer", lambda input: input[:, :, None] * input[:, None]))
    graph, x = inputs(("float32", "n", 2))
    graph.outputs = [Builder(graph).op("outer", input=x)]
    assert graph.outputs[0].shape == ("n", 2, 2)
    (result,) = execute(graph, [np.float32([[2, 3]])], backend=backend)
    assert result.tolist() == [[[4, 6], [6, 9]]]
    assert trait("outer").reference is None


@BACKENDS
def test_an_op_without_a_trait_runs_through_torch(backend):
    graph, image, grid = inputs(("float32", "n", 3, "h", 5), ("float32", "n", 4, "w", 2))
    modes = {"interpolation_mode": 0, "padding_mode": 0, "align_corners": True}
    graph.outputs = Builder(graph).ops("aten::grid_sampler", input=image, grid=grid, **modes)
    assert graph.outputs[0].shape == ("n", 3, 4, "w")
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32) for shape in [(2, 3, 6, 5), (2, 4, 7, 2)]]
    expected = functional.grid_sample(*map(torch.tensor, arrays), align_corners=True)
    assert_close(execute(graph, arrays, backend=backend)[0], expected.numpy())


def test_a_size_that_depends_on_the_data_is_unknown():
    graph, boxes, scores = inputs(("float32", 3, 4), ("float32", 3))
    args = {"dets": boxes, "scores": scores, "iou_threshold": 0.5}
    assert infer("torchvision::nms", args) == [TensorType("int64", (None,))]
    graph.outputs = Builder(graph).ops("torchvision::nms", **args)
    arrays = [np.float32([[0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]]), np.float32([1, 3, 2])]
    assert execute(graph, arrays)[0].tolist() == nms(*map(torch.tensor, arrays), 0.5).tolist()


def test_the_fallback_converts_dtypes_and_run_time_numbers_and_gives_several_outputs():
    graph, x, shift = inputs(("float32", 3), ("int64",))
    build = Builder(graph)
    rolled = build.op("aten::roll", **{"self": x, "shifts": [shift], "dims": [0]})
    graph.outputs = [
        build.op("aten::cumprod", **{"self": rolled, "dim": 0, "dtype": "float64"}),
        *build.ops("aten::sort", **{"self": x, "dim": 0, "descending": True}),
    ]
    results = execute(graph, [np.float32([2, 5, 3]), np.int64(1)])
    assert [result.tolist() for result in results] == [[3, 6, 30], [5, 3, 2], [1, 2, 0]]
    assert [value.dtype for value in graph.outputs] == ["float64", "float32", "int64"]


def test_an_op_that_writes_in_place_leaves_its_input_alone():
    graph, x = inputs(("float32", 2))
    graph.outputs = [Builder(graph).op("aten::cosh_", **{"self": x}), x]
    assert np.array_equal(execute(graph, [np.float32([0, 0])]), [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    ("first", "second", "sound"),
    [("n", "n", ["n"]), ("n", "m", [None]), ("n", None, [None]), ("n", 3, [3, None])],
)
def test_probing_does_not_take_a_dimension_that_may_be_one_for_the_other(first, second, sound):
    _, x, y = inputs(("float32", first), ("float32", second))
    (type,) = infer("aten::atan2", {"self": x, "other": y})
    assert type.shape[0] in sound


def test_an_op_whose_rank_depends_on_a_dynamic_size_is_refused():
    _, x = inputs(("float32", "n", 3))
    with pytest.raises(ValueError, match="rank of its outputs depends on a dynamic size"):
        infer("aten::squeeze", {"self": x})
