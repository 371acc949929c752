"""The oldest release of ncnn that a build names, and real old releases."""

import contextlib
import subprocess
import sys

import pytest
import torch
from torch import nn

import modelpress
from modelpress.api import UnsupportedOp
from modelpress.testing import build
from tests.arm.builds import job_of
from tests.arm.running import run_jobs
from tests.plugins.targets.ncnn.test_precisions import INT8_CASES, quantized
from tests.plugins.targets.pnnx.builds import RESNET, case_of
from tests.zoo import CASES, assert_matches, max_error
from tests.zoo.case import Function


class Offset(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("offset", torch.arange(width) % 7 * 0.5)

    def forward(self, x):
        return x + self.offset


def function_case(function, shape=(1, 3, 4, 5), dims=None):
    return case_of(lambda: Function(function), list(shape), dims=dims)


NEEDS = {
    "resnet": (RESNET, 20230816, "not tested"),
    "small constant": (case_of(lambda: Offset(9), [1, 9]), 20230816, "not tested"),
    "large constant": (case_of(lambda: Offset(2**14), [1, 2**14]), 20231027, "MemoryData"),
    "erf": (function_case(torch.erf), 20231027, "Erf"),
    "rms norm": (CASES["rms_norm"], 20240820, "RMSNorm"),
    "sizes": (
        function_case(lambda x: x[:, :, 1:-1], [1, 3, "rows", 5], {"rows": 6}),
        20250428,
        "shape expression",
    ),
    "flip": (function_case(lambda x: x.flip(2)), 20250916, "Flip"),
    "tile": (CASES["repeat_interleave"], 20260114, "Tile"),
}


@pytest.mark.parametrize("name", NEEDS)
def test_the_build_names_the_release_and_the_reason(name, tmp_path):
    case, release, reason = NEEDS[name]
    needed = build("ncnn", case.graph(), tmp_path, precision="fp16").info.oldest_runtime
    assert (needed.package, needed.version) == ("ncnn", f"1.0.{release}")
    assert reason in needed.because


def test_a_large_constant_takes_the_newer_form_only_if_that_is_smaller(tmp_path):
    case = NEEDS["large constant"][0]
    full, half = (build("ncnn", case.graph(), tmp_path / p, precision=p) for p in ("fp32", "fp16"))
    assert full.info.oldest_runtime.version == "1.0.20230816"
    assert half.info.details["bin_bytes"] < 0.51 * full.info.details["bin_bytes"]
    assert_matches(modelpress.load(half.folder, 1), case)


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """By name, a case and its build."""
    cases = {name: (case, case.graph(), "fp32") for name, case in CASES.items()}
    cases |= {f"needs {name}": (case, case.graph(), "fp16") for name, (case, *_) in NEEDS.items()}
    cases |= {f"int8 {name}": (case, quantized(case), "fp32") for name, case in INT8_CASES.items()}
    builds = {}
    for name, (case, graph, precision) in cases.items():
        with contextlib.suppress(UnsupportedOp):
            folder = tmp_path_factory.mktemp("build")
            builds[name] = case, build("ncnn", graph, folder, precision=precision)
    return builds


def is_right(built, job, result):
    """Whether it is what the installed release gives."""
    run = modelpress.load(built.folder, 1)
    return result.failure is None and all(
        max_error(got, want) < 1e-3
        for inputs, outputs in zip(job.calls, result.outputs, strict=True)
        for got, want in zip(outputs, run(*inputs), strict=True)
    )


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the old wheels end at Python 3.11")
@pytest.mark.parametrize("release", [20230816, 20231027, 20240820, 20250428, 20250916])
def test_a_real_release_runs_the_builds_that_it_is_new_enough_for(release, builds, tmp_path):
    version = f"1.0.{release}"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*pip, f"--target={tmp_path}", f"ncnn=={version}"], check=True)
    too_new = {name for name, (_, b) in builds.items() if b.info.oldest_runtime.version > version}
    # Those of NEEDS run either way, to show that the release they name is needed.
    chosen = [name for name in builds if name not in too_new or name.startswith("needs")]
    jobs = {name: job_of(*builds[name]) for name in chosen}
    results = run_jobs(["env", f"PYTHONPATH={tmp_path}", sys.executable], jobs)
    wrong = {name for name in jobs if not is_right(builds[name][1], jobs[name], results[name])}
    assert wrong == too_new.intersection(jobs)
