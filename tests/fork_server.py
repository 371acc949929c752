"""Starts the tests' Python processes by forking a server that has imported the large libraries.

A fork takes hundredths of a second where the imports take several. It is still a process of its
own, with the caller's folder and environment. Where it could behave unlike a new interpreter, a
new interpreter starts instead: see `can_fork`.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import os
import pkgutil
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from importlib import metadata
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from modelpress.builds import worker
from modelpress.host.registry import registry

OURS = ["modelpress", "modelpress_plugins"]
"""These are preloaded whole, with the libraries that they import, except for `LEFT_OUT`."""
LEFT_OUT = re.compile(r"__main__|templates|timm|transformers")
IMPORTED_ON_USE = [
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "torch.fx.experimental.symbolic_shapes",
]

# The prefixes of variables whose change a fork honours: they are read at each use, are handled in
# `_become`, or only silence progress bars. Any other may have been read when a library loaded.
FREE_TO_CHANGE = (
    *("PYTHONPATH", "PYTEST_", "GITHUB_STEP_SUMMARY", "MLFLOW_TRACKING_", "MLFLOW_HTTP_"),
    *("MLFLOW_EXPERIMENT_", "TQDM_DISABLE", "HF_HUB_DISABLE_PROGRESS_BARS"),
    # Libraries set these for themselves as they are imported.
    *("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TORCHINDUCTOR_CACHE_DIR"),
)

_ENVIRONMENT = dict(os.environ)
_PATH = list(sys.path)
_starting = threading.Lock()
_server = None
"""The socket that takes requests. Forks are handed it, so their own workers are forks too."""


def run_python(*arguments, cwd, environment=None, fork=True):
    """Run `python [-P] -m MODULE ...` or `python [-P] -c CODE ...`, and capture what it prints."""
    arguments, environment = list(map(str, arguments)), os.environ | (environment or {})
    if not (fork and can_fork(environment)):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = Fork(arguments, cwd, environment, stdout.fileno(), stderr.fileno())
        try:
            code = process.wait()
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def fork_workers():
    """From now on, make this process's `Worker`s forks wherever they can be."""
    start_fresh = worker.Worker._start

    def start(self, connection):
        # That worker is there to find out what importing a plugin loads.
        if self.label == "the plugin" or not can_fork(os.environ):
            return start_fresh(self, connection)
        arguments, output = ["-P", "-c", worker._BOOT], self._output.fileno()
        return Fork(arguments, os.getcwd(), os.environ, output, output, connection)  # noqa: PTH109

    worker.Worker._start = start


def can_fork(environment):
    """Whether the server's imports are those that a new interpreter would make."""
    changed = {name for name, _ in environment.items() ^ _ENVIRONMENT.items()}
    added = {*sys.path, *_python_path(environment)} - set(_PATH)
    # Some libraries add a folder of their own, with copies of others.
    found = pkgutil.iter_modules(entry for entry in added if not entry.startswith(sys.prefix))
    return (
        sys.platform == "linux"
        and not environment.get("TESTS_FRESH_PROCESSES")
        and all(name.startswith(FREE_TO_CHANGE) for name in changed)
        and not any(module.name in _installed() for module in found)
    )


@functools.cache
def _installed():
    return {"sitecustomize", *(module.name for module in pkgutil.iter_modules(_PATH))}


def _python_path(environment):
    return [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry]


class Fork:
    """The part of `subprocess.Popen` that `Worker` uses.

    Descriptors in `passed` are open in the process, and their numbers there end its arguments.
    """

    def __init__(self, arguments, cwd, environment, stdout, stderr, *passed):
        self.returncode = None
        self._reports, theirs = Pipe()
        with theirs:
            server = _connect()
            descriptors = [theirs.fileno(), server.fileno(), stdout, stderr, *passed]
            socket.send_fds(server, [b"+"], descriptors)
        self._reports.send((arguments, os.fspath(cwd), dict(environment), sys.path))
        self.pid = self._reports.recv()

    def wait(self):
        if self.returncode is None:
            self.returncode = self._reports.recv()
            self._reports.close()
        return self.returncode

    def poll(self):
        return None if self.returncode is None and not self._reports.poll() else self.wait()

    def send_signal(self, number):
        if self.returncode is None and not self._reports.poll():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _connect():
    global _server
    with _starting:
        if _server is None:
            _server, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    env=_ENVIRONMENT,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    process_group=0,
                )
            atexit.register(process.wait)
            atexit.register(_server.shutdown, socket.SHUT_RDWR)
    return _server


def _serve(requests):
    """Fork for each request, and report its id and its exit code. Returns only in a fork."""
    running = {}
    while True:
        while running and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with running.pop(ended[0]) as reports, contextlib.suppress(ConnectionError):
                reports.send(os.waitstatus_to_exitcode(ended[1]))
        if not select.select([requests], [], [], 0.005 if running else None)[0]:
            continue
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 8)
        if not descriptors:  # The tests are over.
            for pid in running:
                os.kill(pid, signal.SIGKILL)
            os._exit(0)
        reports = Connection(descriptors.pop(0))
        request = reports.recv()
        if (pid := os.fork()) == 0:
            for inherited in (requests, reports, *running.values()):
                inherited.close()
            return *request, *descriptors
        running[pid] = reports
        with contextlib.suppress(ConnectionError):
            reports.send(pid)
        for descriptor in descriptors:
            os.close(descriptor)


def _become(arguments, cwd, environment, callers_path, server, stdout, stderr, *passed):
    """Do in this fork what `python *arguments` would do, and exit."""
    global _server
    _server = socket.socket(fileno=server)
    _server.set_inheritable(False)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    os.setpgid(0, 0)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = dict.fromkeys([*_python_path(environment), *_PATH])
    if arguments[0] == "-P":
        del arguments[0]
    else:
        sys.path.insert(0, cwd)
    importlib.invalidate_caches()
    if any(metadata.distributions(path=list({*sys.path, *callers_path} - set(_PATH)))):
        registry.cache_clear()
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    fork_workers()
    flag, program, *rest = arguments
    sys.argv[:] = [flag, *rest, *map(str, passed)]
    code = 0
    try:
        if flag == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, {"__name__": "__main__"})
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:  # noqa: BLE001 - as Python does
        code = traceback.format_exc()
    _exit(code)


def _exit(code):
    """Exit as Python does, but without the second that freeing every module takes."""
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)


def _preload(name):
    module = importlib.import_module(name)
    if name.partition(".")[0] in OURS:
        for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
            if not LEFT_OUT.search(inner.name):
                _preload(inner.name)


if __name__ == "__main__":
    gc.disable()
    for name in [*OURS, *IMPORTED_ON_USE]:
        _preload(name)
    registry()
    _installed()
    gc.freeze()
    gc.enable()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
