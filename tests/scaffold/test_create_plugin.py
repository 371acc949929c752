import json
import tomllib
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from modelpress import InputError
from modelpress.scaffold import create_plugin
from tests.scaffold.installing import install, python


def test_a_new_plugin_installs_is_listed_runs_its_recipe_and_passes_its_tests(project):
    folder = create_plugin("My-first_Stage", project.folder)
    assert folder == project.folder / "My-first_Stage"
    install(folder, project)

    plugins = json.loads(project.deploy("plugins", "list", "--json").stdout)
    (ours,) = [plugin for plugin in plugins if plugin["name"] == "My-first_Stage"]
    assert [(item["name"], item["problem"]) for item in ours["provides"]] == [(folder.name, None)]

    done = project.deploy("run", folder / "recipe.yaml", "--json")
    assert done.returncode == 0, done.stderr
    stages = {stage["id"]: stage for stage in json.loads(done.stdout)["stages"]}
    assert stages[folder.name]["facts"] == {"flushed_weights": 3 * 3 * 3}

    assert "7 passed" in python("-m", "pytest", "-q", cwd=folder)


@pytest.mark.parametrize("name", ["flush", "Flush2", "a-b_c", "a--b", "null", "True", "e1"])
def test_every_file_is_well_formed_and_names_the_stage(name, tmp_path):
    folder = create_plugin(name, tmp_path)
    for path in folder.rglob("*.py"):
        compile(path.read_text(), path, "exec")
    package = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    module = package["entry-points"]["modelpress.plugins.v1"][name]
    assert module.isidentifier() and (folder / "src" / module / "stage.py").is_file()
    assert {"uses": name} in YAML(typ="safe").load(folder / "recipe.yaml")["stages"]


def test_pip_is_never_sent_to_an_index_for_modelpress(tmp_path):
    package = tomllib.loads((create_plugin("flush", tmp_path) / "pyproject.toml").read_text())
    wanted = [package["build-system"]["requires"], package["project"]["dependencies"]]
    assert "modelpress" not in str([*wanted, package["project"]["optional-dependencies"]])


UNSAFE = ["", ".", "..", "../up", "a/b", "/root", "a b", "a.b", "-a", "a-", "_a", "2fast", "é"]
TAKEN = {
    "onnx": "an installed stage",
    "Torch_Export": "an installed stage",
    "class": "a keyword",
    "JSON": "standard library",
    "winreg": "standard library",
    "modelpress": "an installed distribution",
    "scikit_image": "an installed distribution",
    "skimage": "a module",
    "modelpress-plugins": "a module",
}


@pytest.mark.parametrize(
    ("name", "cause"),
    [*((name, "cannot name a plugin") for name in [*UNSAFE, "a\n", "a" * 65]), *TAKEN.items()],
)
def test_an_unsafe_or_taken_name_is_refused_and_nothing_is_written(name, cause, tmp_path):
    (tmp_path / "parent").mkdir()
    with pytest.raises(InputError, match=cause):
        create_plugin(name, tmp_path / "parent")
    assert list(tmp_path.rglob("*")) == [tmp_path / "parent"]


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("gone")])
def test_what_exists_is_left_alone(make, tmp_path):
    make(tmp_path / "flush")
    with pytest.raises(InputError, match="exists already"):
        create_plugin("flush", tmp_path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "flush"]


def test_a_parent_that_cannot_be_written_to_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot create .*gone/flush: No such file"):
        create_plugin("flush", tmp_path / "gone")
