"""What the marks in an ncnn file rest on, checked in ncnn's own ARM kernels."""

import dataclasses
import itertools
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import modelpress
from modelpress.builds.build import ServedBuild
from modelpress_plugins.targets.ncnn.fp16_hazards import LARGEST_PEAK, LARGEST_WINOGRAD_PEAK
from tests.arm.builds import build_with_data, job_of, samples_of
from tests.arm.running import Job, run_jobs
from tests.plugins.targets.ncnn.test_fp16_marks import in_fp16
from tests.plugins.targets.ncnn.test_precisions import INT8_CASES, quantized
from tests.plugins.targets.pnnx.builds import case_of
from tests.zoo import CASES, max_error
from tests.zoo.case import Function, SideBySide

pytestmark = pytest.mark.slow


def listed_kinds():
    """A layer of each kind that may compute in fp16 and does more than move or add values."""
    return SideBySide(
        [
            *(nn.Conv2d(16, 16, 3, stride=2), nn.Conv2d(16, 16, 3, groups=16)),
            *(nn.ConvTranspose2d(16, 8, 3, 2), nn.Linear(24, 8), nn.BatchNorm2d(16)),
            *(nn.LayerNorm(24), nn.RMSNorm(24), nn.GroupNorm(2, 16), nn.PReLU(16)),
            *(nn.ELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh()),
            *(nn.Hardswish(), nn.Hardsigmoid(), nn.Upsample(scale_factor=2, mode="bicubic")),
            Function(torch.erf),
            Function(lambda x: (x / 256).softmax(3)),
            Function(lambda x: F.avg_pool2d(x.abs(), 8)),
            Function(lambda x: x.abs().mean((2, 3))),
        ]
    )


def long_sums():
    return nn.Sequential(nn.Conv2d(256, 256, 1), nn.ReLU(), nn.Conv2d(256, 16, 3, 2))


class EveryWidth(nn.Module):
    """ncnn has a kernel for each of these windows, with other code for each row's last columns."""

    def __init__(self):
        super().__init__()
        windows = itertools.product((3, 5), (1, 2), (1, 8))
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, k, s, k // 2, groups=g) for k, s, g in windows)

    def forward(self, x):
        return tuple(conv(x[..., :width]) for width in range(9, 17) for conv in self.convs)


def edited(job, folder, edit):
    param = shutil.copytree(job.build, folder) / "model.ncnn.param"
    param.write_text(edit(param.read_text()))
    return dataclasses.replace(job, build=folder)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    def built(case, graph=None, samples=None):
        folder = tmp_path_factory.mktemp("build")
        return build_with_data("ncnn", graph or case.graph(), samples or samples_of(case), folder)

    jobs = {name: job_of(case, built(case, quantized(case))) for name, case in INT8_CASES.items()}
    case = CASES["log_energy"]
    marked, scratch = job_of(case, built(case)), tmp_path_factory.mktemp("edited")
    jobs["unmarked"] = edited(marked, scratch / "a", lambda text: text.replace(" 31=3", ""))
    jobs["not widened"] = edited(marked, scratch / "b", lambda t: t.replace("Dropout", "Noop"))
    case = case_of(EveryWidth, [1, 8, 6, 17])
    jobs["widths"] = Job(built(case).folder, case.trials()[:1])
    jobs["faulty kernel"] = edited(jobs["widths"], scratch / "c", lambda t: t.replace(" 31=3", ""))
    case = case_of(long_sums, [1, 256, 9, 9])
    jobs["long sums"] = job_of(case, built(case))
    case = case_of(listed_kinds, [1, 16, 24, 24])
    large = np.random.default_rng(0).uniform(-1, 1, case.inputs[0]).astype("f4") * LARGEST_PEAK
    jobs["large"] = Job(built(case).folder, [[large]])
    case = case_of(lambda: nn.Sequential(nn.Conv2d(16, 16, 3, padding=1)), [1, 16, 24, 24])
    jobs["winograd"] = Job(built(case).folder, [[large * (LARGEST_WINOGRAD_PEAK / LARGEST_PEAK)]])
    jobs["fp16 winograd"] = edited(
        jobs["winograd"], scratch / "d", lambda t: t.replace(" 31=3", "")
    )
    return jobs


@pytest.fixture(scope="module")
def results(arm_python, jobs):
    return run_jobs(arm_python, jobs)


@pytest.fixture
def needs_fp16(arm_python):
    if "cortex-a53" in arm_python:
        pytest.skip("this core has no fp16 arithmetic")


def errors_of(job, outputs):
    """Of each output of each call, against what `modelpress.load` gives here."""
    run = modelpress.load(job.build, 1, verify=False)
    pairs = zip(outputs, job.calls, strict=True)
    return [error for got, inputs in pairs for error in map(max_error, got, run(*inputs))]


@pytest.mark.parametrize("name", INT8_CASES)
def test_int8_gives_what_it_gives_in_float32(name, jobs, results):
    assert results[name].failure is None
    # Only the layers after the last int8 one may compute in fp16.
    errors = errors_of(jobs[name], results[name].outputs)
    assert min(errors) < 2e-3
    # A float layer's order of summation can move a value that is rounded next by one step.
    assert max(errors) < 1 / 127


@pytest.mark.parametrize("name", ["unmarked", "not widened", "faulty kernel"])
def test_a_file_is_wrong_without_its_marks_or_its_widening_layers(name, jobs, results, needs_fp16):
    assert results[name].failure or max(errors_of(jobs[name], results[name].outputs)) > 0.1


def test_the_listed_kinds_stand_the_largest_values_that_they_are_allowed(jobs, results):
    assert not any("31=" in line for line in (jobs["large"].build / "model.ncnn.param").open())
    assert results["large"].failure is None
    errors = errors_of(jobs["large"], results["large"].outputs)
    assert {index: error for index, error in enumerate(errors) if error > 0.02} == {}


def test_convolutions_are_right_at_every_width(jobs, results):
    assert results["widths"].failure is None
    assert max(errors_of(jobs["widths"], results["widths"].outputs)) < 0.01


def test_a_convolution_that_winograd_would_spoil_is_right(jobs, results):
    assert max(errors_of(jobs["winograd"], results["winograd"].outputs)) < 1e-4


@pytest.mark.parametrize("name", ["long sums", "fp16 winograd"])
def test_the_simulation_foresees_the_error_of_sums(name, jobs, results, needs_fp16):
    job = jobs[name]
    assert in_fp16(job.build)
    simulated = [ServedBuild(job.build, 1).run_in_fp16(inputs) for inputs in job.calls]
    real, foreseen = (max(errors_of(job, x)) for x in (results[name].outputs, simulated))
    assert foreseen / 4 < real < 2 * foreseen
