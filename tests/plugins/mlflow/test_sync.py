import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient

from modelpress.errors import InputError
from modelpress.results.lookup import find_run
from modelpress.results.manifest import Manifest
from modelpress.runner.trackers import Trackers
from modelpress_plugins.mlflow.sync import sync_runs
from tests.runs import free_port, make_manifest, save_run, track


def everything_written(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_an_outage_is_a_warning_and_sync_logs_the_run_once(tmp_path, server, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:s3cret%2Fword@127.0.0.1:{port}")
    earlier = save_run(tmp_path, make_manifest(0, name="outage", mlflow={"run_id": "logged"}))
    (tmp_path / "outage" / "latest").symlink_to(earlier.run_id)
    run = save_run(tmp_path, make_manifest(7, name="outage"))
    folder = Path(run.directory)

    (warning,) = track(tmp_path, run)
    assert f"http://127.0.0.1:{port} (Connection refused)" in warning
    assert "deploy sync" in warning
    assert run.baseline.run_id == earlier.run_id
    assert Manifest.read(folder).mlflow.run_id is None

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.replace("//", "//ann:s3cret%2Fword@"))
    assert [result.done for result in sync_runs(tmp_path)] == [True]
    logged = Manifest.read(folder)
    assert logged.mlflow.tracking_uri == server
    assert list(sync_runs(tmp_path)) == []
    assert b"s3cret" not in everything_written(tmp_path)

    # As if that sync had been killed just before it wrote the manifest; and with no URI set.
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run.mlflow.tracking_uri = server
    run.write(folder)
    assert [result.done for result in sync_runs(tmp_path)] == [True]
    assert Manifest.read(folder) == logged
    client = MlflowClient(server)
    runs = client.search_runs([client.get_experiment_by_name("outage").experiment_id])
    assert sorted(each.info.run_name for each in runs) == ["fp32", "int8", "run-7"]
    assert len(client.get_metric_history(logged.mlflow.run_id, "int8.top1")) == 1

    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    assert find_run("run-7", tmp_path / "another machine") == logged


def test_a_server_that_hangs_is_given_up_on(tmp_path, silent_port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent_port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    warnings = []
    trackers = Trackers(tmp_path, "tiny", warnings.append)
    trackers.start("run-1")
    assert trackers.baseline() is None
    assert "no answer within 1 s" in warnings[0]


def test_credentials_reach_the_server_and_nothing_else(tmp_path, monkeypatch, capfd, caplog):
    headers = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            headers.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"bad password p@ss/word in {headers[-1]}".encode())

        def log_message(self, *_):
            pass

    caplog.set_level("DEBUG", "modelpress")
    save_run(tmp_path, make_manifest())
    with HTTPServer(("127.0.0.1", 0), Echo) as echo:
        threading.Thread(target=echo.serve_forever, daemon=True).start()
        uri = f"http://ann:p%40ss%2Fword@127.0.0.1:{echo.server_port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        (result,) = sync_runs(tmp_path)
        echo.shutdown()
    assert base64.b64decode(headers[0].split()[1]) == b"ann:p@ss/word"
    assert not result.done
    assert "bad password *** in Basic ***" in result.text
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_sync_names_a_damaged_manifest_and_a_missing_folder(tmp_path):
    run = save_run(tmp_path, make_manifest())
    Path(run.directory, "manifest.json").write_text("{")
    (result,) = sync_runs(tmp_path)
    assert not result.done
    assert "manifest.json is damaged" in result.text
    with pytest.raises(InputError, match="not a folder"):
        list(sync_runs(tmp_path / "nowhere"))
