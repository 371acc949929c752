"""Whole builds on kept primitives and reused memory, used as a server would use them."""

import gc
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from modelpress_plugins.targets.mkldnn.runtime.primitives.arena import Arena
from tests.zoo import CASES, max_error

pytestmark = pytest.mark.filterwarnings("ignore:this CPU has no bf16")

SHAPE = [1, 3, 16, 16]


@pytest.fixture
def resnet(make):
    return lambda **options: make(CASES["residual_network"].module(), SHAPE, **options)


def perceptron():
    return nn.Sequential(
        nn.Linear(6, 40), nn.ReLU(), nn.Linear(40, 40), nn.GELU(), nn.Linear(40, 3)
    )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_residual_network_calls_no_kernel_of_torchs(precision, resnet, noise):
    made, x = resnet(precision=precision), noise(*SHAPE)
    made.run(x)
    with torch.profiler.profile() as profiler:
        made.run(x)
    names = [event.name for event in profiler.events()]
    assert names.count("aten::empty_strided") == 1
    assert not [name for name in names if any(part in name for part in ("conv", "pool", "linear"))]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_calls_at_the_same_time_do_not_mix(precision, resnet, noise):
    run, inputs = resnet(precision=precision).run, [noise(*SHAPE) for _ in range(20)]
    expected = [run(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(run, inputs * 20)), expected * 20)


def test_builds_that_share_memory_take_turns_while_it_grows(make, resnet, noise):
    small, x = resnet(), noise(*SHAPE)
    growing = make(perceptron(), ["rows", 6], dims={"rows": 2})
    for rows in [1, 5, 0, 3000, 5, 20000, *range(2, 80)]:
        given = noise(rows, 6)
        np.testing.assert_allclose(growing.run(given)[0], growing.eager(given)[0], atol=1e-5)
        assert max_error(small.run(x)[0], small.eager(x)[0]) < 1e-5


def test_the_thread_count_may_change_between_calls(resnet, noise):
    made, x, before = resnet(), noise(*SHAPE), torch.get_num_threads()
    try:
        for threads in (1, 4, 2, 1):
            torch.set_num_threads(threads)
            assert max_error(made.run(x)[0], made.eager(x)[0]) < 1e-5
    finally:
        torch.set_num_threads(before)


def test_memory_is_freed_with_the_last_build(resnet, noise):
    folder = resnet().build.folder

    def use():
        run = modelpress.load(folder)
        run(noise(*SHAPE))
        held = Arena.current().reserve(0)
        del run
        gc.collect()
        return held, Arena.current().reserve(0)

    with ThreadPoolExecutor(1) as fresh_thread:
        held, left = fresh_thread.submit(use).result()
    assert held and not left


def in_a_new_process(script, made, x, **environment):
    """The `y` that the script computes from `folder` and `x`."""
    scratch = made.build.folder.parent
    np.save(scratch / "x.npy", x)
    script = "\n".join(
        [
            "import os, sys, threading, time, numpy, torch, modelpress",
            "folder, x = sys.argv[1], numpy.load('x.npy')",
            textwrap.dedent(script),
            "numpy.save('y.npy', y)",
        ]
    )
    command = [sys.executable, "-c", script, made.build.folder]
    subprocess.run(command, env=os.environ | environment, cwd=scratch, check=True)
    return np.load(scratch / "y.npy")


def test_fp32_stays_fp32_whatever_onednn_is_told(resnet, noise):
    made, x = resnet(), noise(*SHAPE)
    script = "(y,) = modelpress.load(folder)(x)"
    y = in_a_new_process(script, made, x, ONEDNN_DEFAULT_FPMATH_MODE="BF16")
    assert max_error(y, made.eager(x)[0]) < 1e-5


def test_the_first_loads_of_a_process_may_be_at_the_same_time(resnet, noise):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import modelpress_plugins.targets.mkldnn.runtime.primitive_selection
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            y = [run(x)[0] for run in pool.map(modelpress.load, [folder] * 4)]
    """
    made, x = resnet(), noise(*SHAPE)
    assert max_error(in_a_new_process(script, made, x), np.stack(made.eager(x) * 4)) < 1e-5


def test_a_fork_while_another_thread_plans_leaves_the_child_working(resnet, noise):
    script = """
        import signal
        from modelpress_plugins.targets.mkldnn.runtime.primitives.library import creation_lock
        run, planning = modelpress.load(folder), threading.Event()
        def plan():
            with creation_lock:
                planning.set()
                time.sleep(0.3)
        threading.Thread(target=plan).start()
        planning.wait()
        if os.fork():
            os._exit(bool(os.wait()[1]))
        signal.alarm(30)
        (y,) = run(x)
    """
    made, x = resnet(), noise(*SHAPE)
    # GNU OpenMP's threads do not survive a fork.
    y = in_a_new_process(script, made, x, OMP_NUM_THREADS="1")
    assert max_error(y, made.eager(x)[0]) < 1e-5


@pytest.mark.parametrize(
    ("layer", "error"), [(nn.Identity, 0), (partial(nn.Conv2d, 3, 3, 1), 1e-5)]
)
def test_an_infinite_mask_survives_pooling(layer, error, make, noise):
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer()

        def forward(self, x, mask):
            return nn.functional.max_pool2d(self.layer(x) + mask, 2)

    made, x = make(Masked(), SHAPE, SHAPE), noise(*SHAPE)
    mask = np.where(x < 1, -np.inf, 0).astype(np.float32)
    np.testing.assert_allclose(made.run(x, mask), made.eager(x, mask), rtol=0, atol=error)
    assert np.isinf(made.run(x, mask)).any()
