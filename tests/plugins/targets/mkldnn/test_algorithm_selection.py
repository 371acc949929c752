import json

import pytest
from torch import nn

import modelpress
from modelpress.api import Context, load_graph
from modelpress.testing import import_graph, model_of, run_stage
from tests.zoo import max_error


@pytest.fixture
def choose(tmp_path):
    """The algorithm of a 1 x 1 convolution, with the cache kept in `tmp_path / "store"`."""

    def choose(size=6, **options):
        graph = import_graph(model_of(nn.Conv2d(8, 8, 1, 2).eval(), [[1, 8, size, size]]))
        context = Context(tmp_path / "build", store=tmp_path / "store")
        run_stage("mkldnn", graph, context, **{"policy": "profile", "threads": 1} | options)
        nodes = load_graph(context.folder).nodes
        return next(node["algorithm"] for node in nodes if node.op == "mkldnn::prepack")

    return choose


def entries(tmp_path):
    return sorted((tmp_path / "store").glob("*"))


def test_the_heuristic_times_nothing(choose, tmp_path):
    assert choose(policy="heuristic") == "direct"
    assert not entries(tmp_path)


def test_every_candidate_is_timed(choose, tmp_path):
    choose()
    (entry,) = entries(tmp_path)
    times = json.loads(entry.read_text())
    assert times.keys() == {"direct", "matmul", "native", "native_plain"}
    assert all(0 < time < float("inf") for time in times.values())


def test_cached_times_decide_and_the_filter_applies_to_them(choose, tmp_path):
    choose()
    (entry,) = entries(tmp_path)
    entry.write_text(json.dumps({"direct": 3, "matmul": 2, "native": 1, "native_plain": 4}))
    assert choose() == "native"
    assert choose(reproducible=True) == "matmul"
    assert choose(policy="heuristic") == "direct"
    entry.write_text(json.dumps({"direct": 3, "matmul": 2.99, "native": 4, "native_plain": 4}))
    assert choose() == "direct"


def test_the_cache_is_keyed_by_shape_threads_and_library(choose, tmp_path, monkeypatch):
    choose()
    choose()
    assert len(entries(tmp_path)) == 1
    choose(size=7)
    choose(threads=2)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX10_2")
    choose()
    assert len(entries(tmp_path)) == 4


def test_a_damaged_entry_is_timed_again(choose, tmp_path):
    choose()
    (entry,) = entries(tmp_path)
    entry.write_text("[1")
    choose()
    assert "direct" in json.loads(entry.read_text())


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_profiled_build_computes_the_same(precision, make, noise):
    module = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)),
        *(nn.Flatten(), nn.Linear(36, 5)),
    )
    made, x = make(module, [1, 3, 9, 9], policy="profile", precision=precision), noise(1, 3, 9, 9)
    (actual,) = modelpress.load(made.build.folder)(x)
    assert max_error(actual, made.simulate(x)[0]) < (1e-5 if precision == "fp32" else 0.01)
