"""A plugin from a release's `deploy plugins new` works unchanged."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

import modelpress
from tests.compatibility.interface import deploy
from tests.compatibility.recorded import each_release


@pytest.fixture
def plugin(release, project):
    """Its folder, once it is laid out as pip would install it."""
    folder = shutil.copytree(release / "scaffolded", project.folder / "scaffolded")
    package = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    (group,) = package["entry-points"]
    project.add_plugin("scaffolded", "", group)
    (project.folder / "site/scaffolded.py").unlink()
    shutil.copytree(folder / "src", project.folder / "site", dirs_exist_ok=True)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "scaffolded"]:
        del sys.modules[name]


@each_release
def test_it_loads_and_its_recipe_runs(plugin, project):
    plugins = json.loads(deploy("plugins", "list", "--json"))
    (ours,) = [each for each in plugins if each["name"] == "scaffolded"]
    assert [(item["name"], item["problem"]) for item in ours["provides"]] == [("scaffolded", None)]

    manifest = modelpress.run(plugin / "recipe.yaml", artifacts=project.artifacts)
    facts = {stage["id"]: stage["facts"] for stage in manifest["stages"]}
    assert (manifest["status"], facts["scaffolded"]) == ("passed", {"flushed_weights": 3 * 3 * 3})


@each_release
def test_its_own_tests_pass(plugin):
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=plugin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "7 passed" in done.stdout
