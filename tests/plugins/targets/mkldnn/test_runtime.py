"""A build folder as users hold it: loaded, damaged, looked into, and without oneDNN."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

import modelpress
from modelpress.api import StageError, execute, load_graph
from modelpress_plugins.measuring.validate.layers import locate
from modelpress_plugins.targets.mkldnn.runtime.inspection import probe, profile
from modelpress_plugins.targets.mkldnn.runtime.primitives import library
from tests.zoo import CASES, max_error

pytestmark = pytest.mark.filterwarnings("ignore:this CPU has no bf16")

SHAPE = [1, 3, 16, 16]
PRECISIONS = ["fp32", "bf16", "int8"]


@pytest.fixture
def resnet(make):
    return lambda **options: make(CASES["residual_network"].module(), SHAPE, **options)


def edit_graph(folder, change):
    document = json.loads((folder / "graph.json").read_text())
    change(document)
    (folder / "graph.json").write_text(json.dumps(document))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_same_graph_gives_the_same_bytes(precision, resnet):
    first, second = (resnet(precision=precision).build.folder for _ in range(2))
    for name in ("graph.json", "weights.safetensors", "build.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_without_onednn_a_build_runs_unfused_and_says_so(precision, resnet, noise):
    made, x = resnet(precision=precision), noise(*SHAPE)
    with torch.backends.mkldnn.flags(enabled=False), torch.profiler.profile() as profiler:
        with pytest.warns(RuntimeWarning, match="runs unfused"):
            run = modelpress.load(made.build.folder)
        (actual,) = run(x)
    assert run.route.startswith("torch's own kernels: oneDNN is switched off")
    assert not [e.name for e in profiler.events() if "mkldnn" in e.name or "onednn" in e.name]
    assert max_error(actual, made.simulate(x)[0]) < (1e-5 if precision == "fp32" else 0.01)


@pytest.mark.usefixtures("either_route")
def test_weights_are_prepacked_at_load_and_never_again(resnet, noise, capfd):
    made, x = resnet(), noise(*SHAPE)
    made.run(x)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        made.run(x)
    ran = [line.split(",") for line in capfd.readouterr().out.splitlines() if ",exec,cpu," in line]
    assert sum("convolution" in fields for fields in ran) == 5
    reordered = {fields[-2] for fields in ran if "reorder" in fields}
    assert reordered <= {"x".join(map(str, SHAPE))}
    assert not [fields for fields in ran if "eltwise" in fields]


def test_threads_are_the_builds_own(resnet, noise):
    script = """if True:
        import sys, numpy, torch, modelpress
        torch.set_num_threads(2)
        run = modelpress.load(sys.argv[1], threads=3)
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            run(numpy.ones((1, 3, 16, 16), "float32"))
        print("after:", torch.get_num_threads())
    """
    command = [sys.executable, "-c", script, resnet().build.folder]
    environment = os.environ | {"MKL_DYNAMIC": "FALSE"}
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "nthr:3" in printed.stdout and "after: 2" in printed.stdout


def test_the_callers_autocast_and_arrays_are_left_out_of_it(make, noise):
    class Passing(nn.Module):
        def forward(self, x):
            return x @ x.mT, x[0]

    made, x = make(Passing(), [3, 4]), noise(3, 4)
    x.flags.writeable = False
    with torch.autocast("cpu"):
        product, row = made.run(x)
    assert product.dtype == np.float32 and max_error(product, x @ x.T) < 1e-6
    assert not np.shares_memory(row, x)


def test_a_later_format_is_refused(resnet):
    folder = resnet().build.folder
    info = json.loads((folder / "build.json").read_text())
    (folder / "build.json").write_text(json.dumps(info | {"details": {"format": 3}}))
    with pytest.raises(modelpress.InputError, match="mkldnn format 3"):
        modelpress.load(folder)


def test_truncated_weights_are_refused(resnet):
    path = resnet().build.folder / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(modelpress.InputError, match="Build it again"):
        modelpress.load(path.parent, verify=False)


def test_text_in_a_build_is_never_code(resnet, noise, tmp_path, monkeypatch):
    monkeypatch.setenv(library.SWITCH, "0")  # A primitive would not look at the argument.
    folder, witness = resnet().build.folder, tmp_path / "witness"

    def plant(document):
        node = next(node for node in document["nodes"] if node["op"] == "reshape")
        node["args"][f"a=open({str(witness)!r}, 'w'), b"] = node["args"]["input"]

    edit_graph(folder, plant)
    with pytest.raises(StageError, match=r"reshape \(layer 'head.1'\) failed"):
        modelpress.load(folder, verify=False)(noise(*SHAPE))
    assert not witness.exists()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_probed_values_are_the_simulations(precision, resnet, noise):
    made, inputs = resnet(precision=precision), [noise(*SHAPE)]
    probed, simulated = probe(made.build.folder, made.build.info, inputs), {}

    def observe(value, array):
        simulated[value.name] = array
        return probed.get(value.name)

    execute(load_graph(made.build.simulation_folder), inputs, observe=observe)
    assert len(probed) >= 12
    for name, array in probed.items():
        assert (array.dtype, array.shape) == (simulated[name].dtype, simulated[name].shape)
        assert max_error(array, simulated[name]) < (1e-5 if precision == "fp32" else 0.01), name


def wrong_weight(folder):
    arrays = load_file(folder / "weights.safetensors")
    arrays["same.3.weight"] = arrays["same.3.weight"][::-1].copy()
    save_file(arrays, folder / "weights.safetensors")


def wrong(argument, change):
    def plant(document):
        nodes = [node for node in document["nodes"] if argument in node["args"]]
        node = next(node for node in nodes if node["scope"][-1][0] == "same.3")
        node["args"][argument] = change(node["args"][argument])

    return lambda folder: edit_graph(folder, plant)


@pytest.mark.parametrize(
    ("precision", "plant"),
    [
        *((precision, wrong_weight) for precision in PRECISIONS),
        ("fp32", wrong("padding", lambda _: [0, 0])),
        ("int8", wrong("padding", lambda _: [2, 1])),
        ("int8", wrong("input_scale", lambda scale: 2 * scale)),
    ],
)
def test_a_planted_fault_is_laid_on_its_layer(precision, plant, resnet, noise):
    build, inputs = resnet(precision=precision).build, [noise(*SHAPE)]
    plant(build.folder)
    probed, tolerance = (
        probe(build.folder, build.info, inputs),
        1e-3 if precision == "fp32" else None,
    )
    assert "is 'same.3'" in locate(load_graph(build.simulation_folder), inputs, probed, tolerance)


def test_time_is_given_by_module_path(resnet, noise):
    build = resnet().build
    times = profile(build.folder, build.info, [noise(*SHAPE)], 1)
    assert times.keys() >= {"stem.0", "stem.3", "same.0", "same.3", "shortcut.0", "head.2"}
    assert min(times.values()) > 0


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("outputs", [1, 64])
def test_one_long_row_and_a_residual_on_several_threads(precision, outputs, make, noise):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.shortcut = nn.Linear(3072, outputs), nn.Linear(8, outputs)

        def forward(self, x, y):
            return self.wide(x) + self.shortcut(y).tanh()

    made = make(Residual(), (1, 3072), (1, 8), precision=precision)
    inputs = noise(1, 3072), noise(1, 8)
    expected = (made.eager if precision == "fp32" else made.simulate)(*inputs)[0]
    for threads in (2, 8):
        run = modelpress.load(made.build.folder, threads)
        for _ in range(5):
            np.testing.assert_allclose(
                run(*inputs)[0], expected, atol=1e-4 if precision == "fp32" else 0.03
            )
