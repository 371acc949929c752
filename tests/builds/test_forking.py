import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch import nn

from modelpress.testing import import_graph, model_of

SERVER = Path(__file__).with_name("forking_server.py")


@pytest.mark.parametrize(
    "threads",
    [
        {"onnx": [2], "openvino": [None, 1], "ncnn": [None], "litert": [2]},
        {"mkldnn": [2], "pnnx": [2]},
    ],
    ids=["without-torch", "with-torch"],
)
def test_a_build_works_in_a_forked_child_and_lets_it_exit(threads, write):
    module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Softmax(1))
    graph = import_graph(model_of(module.eval(), [[1, 3, "height", 64]], {"height": 64}))
    folders = {target: str(write(target, graph)) for target in threads}
    cases = [(folders[target], count) for target in threads for count in threads[target]]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-P", SERVER, json.dumps(cases)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
