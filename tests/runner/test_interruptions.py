"""Runs that are killed, interrupted, out of disk, or not alone."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from modelpress.files.hashes import folder_digests
from tests.fork_server import run_python
from tests.projects import MODEL, ran

STAGES = ["torchscript", "simplify", "onnx", "validate"]

# Each point: the audit event, the end of a path in it, and the stages that are cached by then.
POINTS = [
    *(("os.mkdir", f"/{id}", STAGES[:done]) for done, id in enumerate(STAGES)),
    ("open", "/simplify/notes.json", STAGES[:1]),
    ("open", "/onnx/build/build.json", STAGES[:2]),
    ("os.rename", "/onnx", STAGES[:2]),
    ("shutil.copyfile", ".partial/onnx/model.onnx", STAGES),
    ("os.rename", ".partial/manifest.json", STAGES),
    ("os.rename", ".partial", STAGES),
    ("os.rename", "/tiny/latest", STAGES),
]


RUN_UNTIL = """
import errno, os, signal, sys, modelpress

recipe, artifacts, event, ending, fault = sys.argv[1:]

def watch(name, arguments):
    paths = [os.fspath(a) for a in arguments[:2] if isinstance(a, str | os.PathLike)]
    if name == event and any(artifacts in p and p.endswith(ending) for p in paths):
        if fault == "full disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
sys.exit({"passed": 0, "failed": 3}[modelpress.run(recipe, artifacts=artifacts)["status"]])
"""


def cut_short(project, event, ending, fault):
    arguments = (project.recipe, project.artifacts, event, ending, fault)
    return run_python("-c", RUN_UNTIL, *arguments, cwd=project.folder).returncode


def test_a_kill_at_any_point_leaves_latest_whole_and_the_next_run_resumes(project):
    project.run()
    latest = project.artifacts / "tiny/latest"
    for gain, (event, ending, finished) in enumerate(POINTS, 11):
        project.write("model.py", MODEL.replace("* 10", f"* {gain}"))
        target, files = latest.resolve(), folder_digests(latest)
        assert cut_short(project, event, ending, "kill") == -signal.SIGKILL, ending
        assert (latest.resolve(), folder_digests(latest)) == (target, files)
        manifest = project.run()
        assert (manifest["status"], ran(manifest)) == ("passed", STAGES[len(finished) :]), ending
        assert manifest["builds"]["onnx"]["metrics"]["max_error"] < 1e-5
        assert latest.resolve() == Path(manifest["directory"])
        leftovers = [
            *project.artifacts.glob("tiny/.*"),
            *project.artifacts.glob(".cache/scratch/*"),
        ]
        assert leftovers == []


@pytest.mark.parametrize(("event", "ending", "finished"), [POINTS[5], POINTS[7]])
def test_a_full_disk_fails_the_run_and_loses_nothing(project, event, ending, finished):
    files = folder_digests(Path(project.run()["directory"]))
    project.write("model.py", MODEL.replace("* 10", "* 11"))
    assert cut_short(project, event, ending, "full disk") == 3
    assert folder_digests(project.artifacts / "tiny/latest") == files
    assert ran(project.run()) == STAGES[len(finished) :]


SLEEPER = """
import pathlib, time
from modelpress.api import Stage, hookimpl

def run(graph, options, context):
    pathlib.Path("asleep").touch()
    time.sleep(600)

@hookimpl
def modelpress_stages():
    return [Stage(name="sleep", takes="graph", gives="graph", run="sleeper:run")]
"""


def test_two_runs_share_a_folder_and_ctrl_c_marks_the_mlflow_run(tracked_project):
    import mlflow

    project = tracked_project
    arguments = ["run", "recipe.yaml", "--json"]
    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(project.deploy, *arguments) for _ in range(2)]
    manifests = [json.loads(run.result().stdout) for run in both]
    assert [manifest["status"] for manifest in manifests] == ["passed", "passed"]
    assert str((project.artifacts / "tiny/latest").resolve()) in {m["directory"] for m in manifests}

    project.add_plugin("sleeper", SLEEPER)
    project.write_recipe(["torchscript", "sleep"])
    client = mlflow.MlflowClient(manifests[0]["mlflow"]["tracking_uri"])

    def statuses():
        runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        return sorted(run.info.status for run in runs if "mlflow.parentRunId" not in run.data.tags)

    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "modelpress", *arguments],
        cwd=project.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not ((project.folder / "asleep").exists() and "RUNNING" in statuses()):
        assert process.poll() is None
        time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    printed, complaints = process.communicate(timeout=120)
    assert (process.returncode, printed) == (130, "")
    assert "Traceback" not in complaints
    assert statuses() == ["FINISHED", "FINISHED", "KILLED"]
