import json

import pytest

from modelpress import InputError
from modelpress.runner.planning.plan import make_plan

STAGE = """
from modelpress.api import Stage, hookimpl

@hookimpl
def modelpress_stages():
    return [Stage(name="mine", takes="graph", gives="graph", run="mine:run")]
"""

BROKEN = {
    "raising": ("raise RuntimeError('no licence')", "RuntimeError: no licence"),
    "exiting": ("import sys; sys.exit(0)", "SystemExit"),
    "misspelt": (
        STAGE.replace("def modelpress_stages", "def modelpress_stage"),
        "modelpress_stage",
    ),
    "mistyped": (STAGE.replace("[Stage(", "[dict("), "must return a list of Stage"),
    "backwards": (STAGE.replace('gives="graph"', 'gives="metrics"'), "must lead from"),
}


def test_broken_plugins_are_listed_by_distribution_and_break_only_their_own_recipes(project):
    for name, (code, _) in BROKEN.items():
        project.add_plugin(name, code)
    project.add_plugin("future", STAGE, group="modelpress.plugins.v2")
    project.add_plugin("noisy", "print('hello')")
    listed = {
        p["distribution"]: p for p in json.loads(project.deploy("plugins", "list", "--json").stdout)
    }
    for name, (_, cause) in BROKEN.items():
        assert cause in listed[f"{name}-dist"]["error"]
    assert "plugin API v2" in listed["future-dist"]["error"]
    assert "raising-dist 1.0, plugin 'raising': Runtime" in project.deploy("plugins", "list").stdout
    assert project.run()["status"] == "passed"
    project.write_recipe(["torchscript", "mine"])
    with pytest.raises(InputError, match=r"no stage 'mine'(.|\n)*raising-dist 1.0.*no licence"):
        make_plan(project.recipe)


def test_a_name_claimed_twice_names_both_plugins(project):
    project.add_plugin("rival", STAGE.replace('"mine"', '"simplify"'))
    with pytest.raises(
        InputError, match=r"rival-dist 1.0\) and 'simplify' \(modelpress .* both claim"
    ):
        make_plan(project.recipe)
    project.write_recipe(["torchscript", "onnx"])
    assert len(make_plan(project.recipe).steps) == 2


def test_a_missing_package_names_the_pip_install(project):
    project.add_plugin("mine", STAGE.replace('run="', 'packages=("absent-sdk",), run="'))
    project.write_recipe(["torchscript", "mine"])
    with pytest.raises(InputError, match="Run: pip install absent-sdk"):
        make_plan(project.recipe)


OBSERVER = """
from modelpress.api import hookimpl
seen = []

@hookimpl
def modelpress_stage_finished(record):
    seen.append(record["id"])
    raise ConnectionError("chat is down")

@hookimpl
def modelpress_op_traits():
    import absent_sdk

@hookimpl
def modelpress_run_finished(manifest):
    seen.append(manifest["status"])
"""


def test_observers_see_the_run_and_no_hook_can_end_it(project):
    project.add_plugin("observer", OBSERVER)
    project.write_recipe(["torchscript", "simplify"])
    manifest = project.run()
    assert __import__("observer").seen == ["torchscript", "simplify", "passed"]
    assert any("observer-dist" in text and "chat is down" in text for text in manifest["warnings"])
    assert any("observer-dist" in text and "absent_sdk" in text for text in manifest["warnings"])
