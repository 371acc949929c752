"""The zoo and a small GPT-2 on ARM, in each phone runtime with its default options."""

import pytest

from modelpress.api import UnsupportedOp
from tests.arm.builds import GPT2, build_with_data, error_of, job_of, samples_of
from tests.arm.running import run_jobs
from tests.zoo import CASES

pytestmark = pytest.mark.slow

MODELS = {**CASES, "gpt2": GPT2}
BUILDS = {
    "ncnn": ("ncnn", {"precision": "fp16"}, True, 0.02),
    "ncnn without data": ("ncnn", {}, False, 1e-4),
    "litert": ("litert", {}, False, 1e-3),
}
"""The target, its options, whether it has samples, and the largest `max_error`."""


@pytest.fixture(scope="module")
def jobs(request, tmp_path_factory):
    """For the selected tests. A target's own tests say which cases it may refuse."""
    tests = [item.callspec.params for item in request.session.items if item.path == request.path]
    jobs = {}
    for kind, name in dict.fromkeys((params["kind"], params["name"]) for params in tests):
        case, (target, options, has_data, _) = MODELS[name], BUILDS[kind]
        samples, folder = samples_of(case) if has_data else None, tmp_path_factory.mktemp(name)
        if any(node.op == "topk" for node in case.graph().walk()):
            options = {}  # Weights in fp16 would reorder near ties, on any CPU.
        try:
            built = build_with_data(target, case.graph(), samples, folder, **options)
        except UnsupportedOp:
            assert target != "ncnn" or (case.kind != "fp16" and case is not GPT2)
        else:
            jobs[kind, name] = job_of(case, built)
    return jobs


@pytest.fixture(scope="module")
def results(arm_python, jobs):
    return run_jobs(arm_python, jobs)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", BUILDS)
def test_the_build_follows_the_source(kind, name, results):
    if (kind, name) not in results:
        pytest.skip("the target refuses this case")
    assert error_of(MODELS[name], results[kind, name]) <= BUILDS[kind][-1]
