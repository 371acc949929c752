"""`deploy compare`, `sync` and `ui`."""

import json
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from modelpress.cli.compare import compare
from modelpress.errors import InputError
from modelpress_plugins.mlflow.commands import ui
from tests.runs import free_port, make_manifest, save_run, wait_until_serving

DEPLOY = str(Path(sys.executable).with_name("deploy"))


def printed(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_compare_shows_the_metrics_and_what_differed(tmp_path, capsys):
    save_run(tmp_path, make_manifest(1))
    second = make_manifest(2)
    second.recipe["stages"][1]["threads"] = "[bold]4"
    second.builds["int8"].metrics["top1"] = 78.0
    second.data["calibration"].digest = "c" * 64
    second.environment.packages["torch"] = "2.15.0"
    del second.builds["fp32"]
    save_run(tmp_path, second)
    compare("run-1", "run-2", tmp_path)
    assert {
        "top1 79.50% 78.00% -1.50 worse",
        "fp32 verdict passed (none)",
        "recipe stages.benchmark.threads: 2 -> [bold]4",
        "libraries torch: 2.14.1 -> 2.15.0",
        "The same in both: weights, machine.",
    } <= set(lines := printed(capsys))
    assert any(line.startswith("data calibration") for line in lines)


def test_compare_does_not_judge_speed_across_cpus(tmp_path, capsys):
    second = make_manifest(2, source={"weights": "d" * 64})
    second.environment.cpu, second.builds["int8"].metrics["speedup"] = "Other", 1.0
    compare(save_run(tmp_path, make_manifest(1)).directory, save_run(tmp_path, second).directory)
    lines = printed(capsys)
    assert "machine CPU: Some CPU (avx2) -> Other" in lines
    assert f"weights hash: {'a' * 12} -> {'d' * 12}" in lines
    assert not any("worse" in line for line in lines)


@pytest.mark.parametrize(
    "reference",
    ["run-1", "f00d", "tiny", "latest", "tiny/latest", "artifacts/tiny/run-1/manifest.json"],
)
def test_a_run_goes_by_many_names(reference, tmp_path, capsys):
    save_run(tmp_path / "artifacts", make_manifest(mlflow={"run_id": "f00d"}))
    Path("artifacts/tiny/latest").symlink_to("run-1")
    compare(reference, reference)
    assert printed(capsys)[0] == "A: tiny run-1, passed"


def test_what_is_not_there_is_an_input_error(tmp_path, artifacts, silent_port):
    with pytest.raises(InputError, match="there is no run 'it's not'"):
        compare("it's not", "either", artifacts)
    with pytest.raises(InputError, match=r"cannot read .*manifest\.json"):
        compare(str(tmp_path), str(tmp_path))
    with pytest.raises(InputError, match="no run has been logged"):
        ui(tmp_path / "empty")
    with pytest.raises(InputError, match="--port"):
        ui(artifacts, silent_port)


def test_ui_serves_what_sync_logged(artifacts):
    run = save_run(artifacts, make_manifest())
    subprocess.run([DEPLOY, "sync"], check=True)
    run_id = json.loads(Path(run.directory, "manifest.json").read_text())["mlflow"]["run_id"]
    port = free_port()
    with subprocess.Popen([DEPLOY, "ui", "--port", str(port)]) as process:
        try:
            wait_until_serving(process, port)
            url = f"http://127.0.0.1:{port}/get-artifact?run_uuid={run_id}&path=report.html"
            with urllib.request.urlopen(url) as response:
                assert response.read() == Path(run.directory, "report.html").read_bytes()
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
