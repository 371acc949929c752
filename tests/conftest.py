import gc
import os
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests import fork_server
from tests.projects import Project, forget_plugins

# With torch and every runtime imported, collecting garbage would take a tenth of the suite's time.
gc.set_threshold(50_000)
fork_server.fork_workers()


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """The runner collects after each stage, and need not look through what is imported."""
    gc.freeze()


def _restored_environment():
    """A variable that a library leaves behind, as Ray does, would stop every later fork."""
    with mock.patch.dict(os.environ):
        yield


environment_of_module = pytest.fixture(_restored_environment, scope="module", autouse=True)
environment_of_test = pytest.fixture(_restored_environment, autouse=True)


@pytest.fixture
def fresh_processes(monkeypatch):
    """Workers and `deploy` start as they do for a user, and not from the fork server."""
    monkeypatch.setenv("TESTS_FRESH_PROCESSES", "1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Its MLflow server is down, which saves each run seconds: see `tracked_project`."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield Project(tmp_path)
    forget_plugins()


@pytest.fixture
def tracked_project(project, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return project


@pytest.fixture
def photos():
    if not os.environ.get("MODELPRESS_IMAGES"):
        pytest.skip("set MODELPRESS_IMAGES to a folder of ImageNet class folders")
    return os.environ["MODELPRESS_IMAGES"]


@pytest.fixture
def labelled_data():
    if not os.environ.get("MODELPRESS_DATA"):
        pytest.skip("set MODELPRESS_DATA to a folder with coco, uner and xquad")
    return Path(os.environ["MODELPRESS_DATA"])
