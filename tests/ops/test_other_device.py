import json
from pathlib import Path

import pytest

from modelpress.api import Context, InputError
from modelpress.testing import import_graph, run_stage, small_model, split_of
from tests.fork_server import run_python


def test_stages_compute_on_the_device_and_give_what_the_cpu_gives():
    result = run_python("-m", "tests.ops.other_device", cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout.splitlines()[-1])
    assert all(calls > 10 for _, calls in found.values())
    assert found["source"][0] < 1e-5 and found["prune"][0] < 1e-3 and found["quantize"][0] < 0.02


@pytest.mark.parametrize(("stage", "options"), [("quantize", {}), ("prune", {"macs": 0.5})])
def test_a_device_that_is_not_there_is_refused(stage, options, tmp_path):
    model = small_model()
    context = Context(tmp_path, splits={"calibration": split_of(*model.random_inputs())})
    with pytest.raises(InputError, match="the device is 'cuda:99'"):
        run_stage(stage, import_graph(model), context, device="cuda:99", **options)
