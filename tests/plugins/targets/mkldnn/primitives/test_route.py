"""Which route a build takes, and who is told."""

import functools
import html
from pathlib import Path

import pytest
import torch
from torch import nn

import modelpress
from modelpress_plugins.targets.mkldnn.runtime.primitives import library
from tests.zoo import max_error


@pytest.fixture
def load_and_call(make, noise):
    """The route that a build reports, and whether torch's profiler saw it call an operator."""
    made, x = make(nn.Conv2d(3, 4, 3), [1, 3, 6, 6]), noise(1, 3, 6, 6)

    def load_and_call():
        run = modelpress.load(made.build.folder)
        with torch.profiler.profile() as profiler:
            (actual,) = run(x)
        assert max_error(actual, made.eager(x)[0]) < 1e-5
        return run.route, any(event.name.startswith("mkldnn::") for event in profiler.events())

    return load_and_call


def test_a_tested_version_is_called_through_its_c_interface(load_and_call):
    version = library.library().version
    assert load_and_call() == (f"oneDNN's C interface: version {version} is tested", False)


def test_another_patch_release_is_left_to_torchs_operators(load_and_call, monkeypatch):
    version = library.library().version
    monkeypatch.setattr(library, "TESTED_VERSIONS", (f"{version}1",))
    monkeypatch.setattr(library, "_open", functools.cache(library._open.__wrapped__))
    route, on_operators = load_and_call()
    assert on_operators
    assert route.startswith(f"torch's oneDNN operators: oneDNN is {version}, ")
    assert route.endswith(f"tested with {version}1")


def test_the_switch_is_given_as_the_reason(load_and_call, monkeypatch):
    monkeypatch.setenv(library.SWITCH, "0")
    assert load_and_call() == (f"torch's oneDNN operators: {library.SWITCH} is 0", True)


def test_a_run_records_the_route_and_warns_if_its_stages_took_two(project, monkeypatch):
    stages = ["torchscript", "mkldnn", "validate"]
    project.write_recipe(stages)
    validated = project.run()["builds"]["mkldnn"]["route"]
    assert validated.startswith("oneDNN's C interface")

    monkeypatch.setenv(library.SWITCH, "0")
    project.write_recipe([*stages, {"uses": "benchmark", "rounds": 1, "layers": False}])
    manifest = project.run()
    timed = manifest["builds"]["mkldnn"]["route"]
    assert timed == f"torch's oneDNN operators: {library.SWITCH} is 0"
    assert timed in html.unescape(Path(manifest["directory"], "report.html").read_text())
    assert any(validated in warning and timed in warning for warning in manifest["warnings"])
