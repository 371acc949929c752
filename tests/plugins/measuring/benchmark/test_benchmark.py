import pytest
from torch import nn

import modelpress
from modelpress.api import BuildFindings, Context, Findings
from modelpress.testing import build, import_graph, model_of
from modelpress_plugins.measuring.benchmark.stage import warn_of_slow_builds


def test_each_batch_size_is_timed_beside_the_source(project):
    project.write_recipe(
        ["torchscript", "onnx", {"uses": "benchmark", "batch_sizes": [1, 4], "rounds": 1}]
    )
    with pytest.raises(modelpress.InputError, match="batch is fixed at 1"):
        project.run()
    manifest = project.run("model.inputs=[[batch, 3, 8, 8]]", "stages.benchmark.threads=1")
    built, source = manifest["builds"]["onnx"], manifest["source"]["metrics"]
    for suffix in ("", "/batch1", "/batch4"):
        latency, tail, speedup = (
            built["metrics"][m + suffix] for m in ("latency_ms", "latency_p95_ms", "speedup")
        )
        assert speedup == pytest.approx(source[f"latency_ms{suffix}"] / latency)
        assert tail >= latency
    assert built["metrics"]["latency_ms"] == built["metrics"]["latency_ms/batch1"]
    assert {"stem.0", "body"} <= set(built["layers"]["time_ms"])


@pytest.mark.parametrize(("milliseconds", "warnings"), [(1.9, 0), (2.0, 1)])
def test_a_compressed_build_that_gains_nothing_is_pointed_out(tmp_path, milliseconds, warnings):
    graph = import_graph(model_of(nn.Linear(4, 4), [[1, 4]]))
    builds = [build("ncnn", graph, tmp_path / name, precision=name) for name in ("fp32", "fp16")]
    times = {"fp32": 2.0, "fp16": milliseconds}
    findings = Findings(
        builds={id: BuildFindings(metrics={"latency_ms": t}) for id, t in times.items()}
    )
    context = Context(None)
    warn_of_slow_builds(builds, findings, context)
    assert ["no faster than 'fp32'" in text for text in context.warnings] == [True] * warnings
