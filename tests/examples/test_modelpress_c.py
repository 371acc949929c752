"""The example plugin is installed and used as a stranger's would be."""

import ast
import json
import re
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.scaffold.installing import install, python

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/modelpress-c"

WITHOUT_TORCH = """
import sys, numpy, modelpress
(scores,) = modelpress.load(sys.argv[1])(numpy.ones((1, 3, 32, 32), "float32"))
print(scores.shape, "torch" in sys.modules)
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="the example needs a C compiler, cc")
def test_it_installs_gets_all_that_a_built_in_target_gets_and_passes_its_tests(tracked_project):
    project = tracked_project
    leftovers = shutil.ignore_patterns("build", "artifacts", "*.egg-info")
    folder = shutil.copytree(EXAMPLE, project.folder / "example", ignore=leftovers)
    install(folder, project)

    done = project.deploy("run", folder / "recipe.yaml", "--json")
    assert done.returncode == 0, done.stderr
    manifest = json.loads(done.stdout)
    for id in ("c", "onnx"):
        metrics = manifest["builds"][id]["metrics"]
        assert metrics["max_error"] < 1e-5 and metrics["agreement"] == 100
        assert min(metrics[name] for name in ("latency_ms", "speedup", "size_mb", "macs")) > 0
    gates = [(gate["metric"], gate["build"], gate["outcome"]) for gate in manifest["gates"]]
    assert gates == [("kl", "c", "passed"), ("kl", "onnx", "passed"), ("size_mb", "c", "passed")]

    client = MlflowClient(manifest["mlflow"]["tracking_uri"])
    experiment = client.get_run(manifest["mlflow"]["run_id"]).info.experiment_id
    (child,) = client.search_runs([experiment], "attributes.run_name = 'c'")
    assert manifest["builds"]["c"]["metrics"].items() <= child.data.metrics.items()

    built = Path(manifest["directory"], "c")
    assert python("-c", WITHOUT_TORCH, built, cwd=project.folder) == "(1, 10) False\n"
    assert "8 passed" in python("-m", "pytest", "-q", cwd=folder)


def test_it_imports_only_the_public_modules():
    imported = set()
    for path in EXAMPLE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    ours = {name for name in imported if re.match(r"modelpress(_plugins)?\b", name)}
    assert ours == {"modelpress", "modelpress.api", "modelpress.testing"}


def test_the_tutorial_shows_the_code_that_is_tested():
    page = (ROOT / "docs/plugins.md").read_text()
    blocks = re.findall(r"^```(?:python|toml|yaml)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    patterns = ("*.toml", "*.yaml", "*.py", "src/*/*.py", "tests/*.py")
    files = [path.read_text() for pattern in patterns for path in EXAMPLE.glob(pattern)]
    assert len(blocks) > 5
    assert [block for block in blocks if not any(block in file for file in files)] == []
