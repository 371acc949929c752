"""A server that loads builds and then forks. It fails with the first case that ends badly."""

import ctypes
import json
import os
import signal
import sys

import numpy as np

import modelpress

X = np.linspace(-1, 1, 3 * 64 * 64, dtype=np.float32).reshape(1, 3, 64, 64)


def fork(case, work):
    """The child exits as a C program does, which runs the runtimes' static destructors."""
    if os.fork() == 0:
        signal.alarm(20)
        work()
        ctypes.CDLL(None).exit(0)
    if status := os.wait()[1]:
        sys.exit(f"{case}: the child ended with status {status}")


def serve(folder, threads):
    builds = [modelpress.load(folder, threads)]
    case = f"{folder}, threads={threads}"
    (want,) = builds[0](X)

    def load_anew():
        np.testing.assert_allclose(modelpress.load(folder, threads)(X)[0], want, atol=1e-5)

    def call_and_replace():
        np.testing.assert_allclose(builds[0](X)[0], want, atol=1e-5)
        load_anew()
        builds.clear()

    fork(f"{case}, loaded", call_and_replace)
    np.testing.assert_array_equal(builds.pop()(X)[0], want)
    fork(f"{case}, freed", load_anew)


for folder, threads in json.loads(sys.argv[1]):
    serve(folder, threads)
