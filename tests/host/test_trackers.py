"""Trackers and commands from other plugins, beside MLflow and without it."""

import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelpress import InputError
from modelpress.cli.commands import app
from modelpress.results.lookup import find_run
from modelpress.results.manifest import Manifest
from modelpress.runner.planning.plan import make_plan
from tests.projects import forget_plugins

MANUAL = (Path(__file__).parents[2] / "docs/tracking.md").read_text()
JOURNAL = re.search(r"## Another tracker.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]

SPY = """
from modelpress.api import Command, Tracker, hookimpl
calls, faults, known = [], {}, None

@hookimpl
def modelpress_trackers():
    return [Tracker(name="spy", start="spy:Spy", find="spy:absent", registers=True)]

@hookimpl
def modelpress_commands():
    return [Command(name=name, run="spy:absent") for name in ("faulty", "run")]

def note(method, *facts):
    calls.append((method, *facts))
    if method in faults:
        raise faults[method]

class Spy:
    def __init__(self, artifacts, name, run_id, warn):
        note("start", name)
    def baseline(self):
        note("baseline")
        return known
    def register(self, manifest, build, name, alias):
        note("register", build, name, alias)
    def finish(self, manifest):
        note("finish", manifest.status)
    def abort(self, killed, reason):
        note("abort", killed)
"""


@pytest.fixture
def without_mlflow(project, monkeypatch):
    def entry_points(**selection):
        points = (point for dist in metadata.distributions() for point in dist.entry_points)
        others = {(p.group, p.name): p for p in points if p.value != "modelpress_plugins.mlflow"}
        return metadata.EntryPoints(others.values()).select(**selection)

    monkeypatch.setattr(metadata, "entry_points", entry_points)
    forget_plugins()
    return project


@pytest.fixture
def spy(without_mlflow):
    without_mlflow.add_plugin("spy", SPY)
    return __import__("spy")


def test_the_manuals_tracker_works_beside_mlflow(tracked_project):
    project = tracked_project
    project.add_plugin("journal", JOURNAL)
    project.write_recipe(["torchscript"])
    manifest = project.run()
    assert manifest["mlflow"]["run_id"] and manifest["warnings"] == []
    assert "mlflow" in manifest["environment"]["packages"]
    for folder in ("tiny", ".mlflow"):
        shutil.rmtree(project.artifacts / folder)
    assert find_run(manifest["run_id"], project.artifacts).started == manifest["started"]
    listed = CliRunner().invoke(app, ["journal", "--artifacts", str(project.artifacts)])
    assert listed.stdout == f"{manifest['run_id']} passed\n"
    assert re.search(r"journal +List the journal's", CliRunner().invoke(app, ["--help"]).stdout)


def test_without_a_tracker_the_baseline_is_on_disk_and_register_is_refused(without_mlflow):
    project = without_mlflow
    project.write_recipe(["torchscript"])
    first, second = project.run(), project.run()
    assert (first["baseline"], second["baseline"]["run_id"]) == (None, first["run_id"])
    assert second["warnings"] == [] and not any(second["mlflow"].values())
    assert "No such command 'sync'" in CliRunner().invoke(app, ["sync"]).stderr
    with pytest.raises(InputError, match="there is no run 'absent'"):
        find_run("absent", project.artifacts)
    project.write_recipe(register={"build": "onnx"})
    with pytest.raises(InputError, match="no installed tracker can register"):
        make_plan(project.recipe)


def test_a_tracker_gives_the_baseline_and_registers_only_what_passed(project, spy):
    gates = [{"metric": "size_mb", "max_regression": "5%"}]
    project.write_recipe(gates=gates, register={"build": "onnx", "alias": "best"})
    assert project.run()["status"] == "passed"
    registered = ("register", "onnx", "tiny", "best")
    assert spy.calls == [("start", "tiny"), ("baseline",), registered, ("finish", "passed")]
    assert project.run()["baseline"] is None  # The tracker's word counts, not the disk's.
    spy.known = {"run_id": "small", "cpu": "", "builds": {"onnx": {"size_mb": 1e-6}}}
    assert project.run()["status"] == "missed"
    assert spy.calls[-2:] == [("baseline",), ("finish", "missed")]


@pytest.mark.parametrize("method", ["start", "register"])
def test_a_build_that_is_not_registered_fails_the_run(project, spy, method):
    project.write_recipe(register={"build": "onnx"})
    spy.faults[method] = KeyError("quota")
    saved = Manifest.read(Path(project.run()["directory"]))
    assert saved.status == "failed" and "'onnx' was not registered" in saved.stages[-1].error
    assert ("finish", "passed") not in spy.calls
    assert not (project.artifacts / "tiny/latest").exists()


def test_any_other_failure_of_a_tracker_is_a_warning(project, spy):
    project.write_recipe(["torchscript"])
    first = project.run()
    spy.known, spy.faults["finish"] = {"run_id": 7}, SystemExit("gone")
    saved = Manifest.read(Path(project.run()["directory"]))
    assert (saved.status, saved.baseline.run_id) == ("passed", first["run_id"])
    assert saved.warnings[0].startswith("the tracker 'spy' failed in baseline")
    assert saved.warnings[1] == "the tracker 'spy' failed in finish: SystemExit: gone"
    with pytest.raises(InputError, match="The tracker 'spy' cannot supply it: AttributeError"):
        find_run("absent", project.artifacts)


def test_an_interrupted_run_is_aborted(project, spy):
    project.write_recipe(["torchscript"])
    spy.faults["baseline"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        project.run()
    assert spy.calls[-1] == ("abort", True)


def test_a_faulty_command_is_explained_and_spoils_no_other(spy):
    listed = CliRunner().invoke(app, ["--help"])
    assert listed.exit_code == 0 and "cannot replace `deploy run`" in listed.stderr
    with pytest.raises(InputError, match=r"spy-dist .* cannot load its command 'faulty'"):
        CliRunner().invoke(app, ["faulty"], catch_exceptions=False)
