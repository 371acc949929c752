"""Real workers, and the forks that stand in for them in other tests, must behave alike."""

import os
import signal
import time

import psutil
import pytest

from modelpress.api import StageError, Worker
from modelpress.builds.kept_workers import KeptWorkers
from tests.fork_server import can_fork

SERVED = """
import os, sys

class Served:
    def where(self):
        return os.getcwd(), os.environ["GITHUB_STEP_SUMMARY"], os.getpgid(0)

    def tidy(self):
        pass

    def leave(self, code):
        print("last words", flush=True)
        sys.exit(code)
"""


@pytest.fixture(params=["fresh", "forked"])
def worker(request, project, monkeypatch):
    if request.param == "fresh":
        request.getfixturevalue("fresh_processes")
    project.write("site/served.py", SERVED)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "set just now")
    with Worker("it", "served:Served") as worker:
        assert (psutil.Process(worker.pid).ppid() != os.getpid()) == can_fork(os.environ)
        yield worker


def test_it_has_our_folder_environment_and_path_but_a_process_group_of_its_own(worker, project):
    assert worker.call("where") == (str(project.folder.resolve()), "set just now", worker.pid)


def test_it_can_be_paused_and_is_gone_once_closed(worker):
    worker.pause()
    deadline = time.monotonic() + 20
    while psutil.Process(worker.pid).status() != psutil.STATUS_STOPPED:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    worker.resume()
    assert worker.call("where")
    worker.close()
    assert not psutil.pid_exists(worker.pid)


def test_an_exit_is_an_error_with_the_code_and_what_was_printed(worker):
    with pytest.raises(StageError, match=r"it crashed \(exit code 7\). last words"):
        worker.call("leave", 7)


def test_a_signal_is_an_error_that_names_it(worker):
    os.kill(worker.pid, signal.SIGKILL)
    with pytest.raises(StageError, match=r"it crashed \(signal 9"):
        worker.call("where")


def test_what_libraries_read_as_they_load_needs_a_new_interpreter(project):
    assert not can_fork(os.environ | {"ONEDNN_MAX_CPU_ISA": "SSE41"})
    project.write("site/modelpress/__init__.py", "")
    assert not can_fork(os.environ)


def test_a_kept_worker_that_was_killed_is_replaced(worker, tmp_path):
    def start(threads):
        return Worker("it", "served:Served")

    kept = KeptWorkers()
    kept.keeps = True
    with kept.take(tmp_path, 1, lambda threads: worker):
        pass
    os.kill(worker.pid, signal.SIGKILL)
    while worker.is_alive:
        time.sleep(0.01)
    with kept.take(tmp_path, 1, start) as other:
        assert other.call("where")[2] != worker.pid
    kept.close()
