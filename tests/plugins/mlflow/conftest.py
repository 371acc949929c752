import os
import shutil
import socket
import subprocess
import sys

import pytest

from modelpress_plugins.mlflow.store import FOLDER, Store
from tests.runs import free_port, wait_until_serving


@pytest.fixture(autouse=True)
def no_ambient_mlflow(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("MLFLOW_") and "TELEMETRY" not in name:
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from modelpress_plugins.mlflow.sqlite_store import open_client

    folder = tmp_path_factory.mktemp("empty") / FOLDER
    open_client(Store(f"sqlite:///{folder}/mlflow.db", folder))
    return folder


@pytest.fixture
def artifacts(tmp_path, empty_store):
    """An artifacts folder with a store in it: copying one is seconds quicker than making one."""
    shutil.copytree(empty_store, tmp_path / "artifacts" / FOLDER)
    return tmp_path / "artifacts"


@pytest.fixture(scope="session")
def server(tmp_path_factory, empty_store):
    """The URI of a real `mlflow server`."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    shutil.copy(empty_store / "mlflow.db", folder)
    options = f"--backend-store-uri sqlite:///mlflow.db --workers 1 --host 127.0.0.1 --port {port}"
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options.split()],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    )
    try:
        wait_until_serving(process, port)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
def silent_port():
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
