import argparse
import os

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from modelpress.api import InputError

FACTORIES = """
import torch
from torch import nn

def net(width=3):
    return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout())

def parallel():
    return nn.DataParallel(net())

def tied():
    pair = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    pair[1].weight = pair[0].weight
    return pair

def traced_in_training():
    return torch.jit.trace(net(), torch.ones(2, 4), check_trace=False)

def state():
    return net().state_dict()

def fails():
    raise KeyError("width")
"""


@pytest.fixture
def build(load, tmp_path):
    (tmp_path / "model.py").write_text(FACTORIES)
    return lambda name, **more: load("python", factory=f"model.py:{name}", inputs=[2, 4], **more)


def trained(seed=7):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())
    module(torch.randn(8, 4))
    return module.eval()


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def assert_is(model, module):
    (x,) = model.random_inputs()
    assert np.array_equal(model.run([x])[0], module(torch.tensor(x)).detach())


WRAPPINGS = {
    "bare": lambda state: state,
    "data parallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: prefixed("_orig_mod.module.", state),
    "lightning": lambda state: {"state_dict": prefixed("net.", state) | {"loss.w": torch.ones(1)}},
    "training script": lambda state: {
        "model_state_dict": state,
        "optimizer": {"state": {0: {"exp_avg": torch.ones(3, 4)}}},
        "args": argparse.Namespace(lr=0.1),
        "best": np.float64(0.9),
    },
    "same weights twice": lambda state: {"model": state, "best": dict(state)},
    "contains itself": lambda state: (whole := {"model": state}).update(a=whole, b=whole) or whole,
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_checkpoints_as_people_save_them(build, tmp_path, wrapping):
    torch.save(WRAPPINGS[wrapping](trained().state_dict()), tmp_path / "w.pth")
    assert_is(build("net", weights="w.pth"), trained())


def test_the_format_is_told_by_content(build, tmp_path):
    safetensors.torch.save_file(trained().state_dict(), tmp_path / "a.bin")
    torch.save(trained().state_dict(), tmp_path / "b.bin", _use_new_zipfile_serialization=False)
    assert_is(build("net", weights="a.bin"), trained())
    assert_is(build("parallel", weights="b.bin"), trained())


def test_tied_weights_need_only_one_name(build, tmp_path):
    module = build("tied").module
    nn.init.constant_(module[0].weight, 2)
    safetensors.torch.save_model(module, tmp_path / "w.safetensors")
    assert (build("tied", weights="w.safetensors").module[1].weight == 2).all()


def test_two_sets_of_weights_need_a_choice(build, tmp_path):
    sets = {"model": trained(1).state_dict(), "ema": trained(2).state_dict()}
    torch.save(sets, tmp_path / "w.pth")
    with pytest.raises(InputError, match=r"model, ema\. Choose one with model\.weights_key"):
        build("net", weights="w.pth")
    with pytest.raises(InputError, match="Did you mean 'ema'"):
        build("net", weights="w.pth", weights_key="emma")
    assert_is(build("net", weights="w.pth", weights_key="ema"), trained(2))


def test_missing_and_unexpected_keys_are_named(build, tmp_path):
    state = trained().state_dict()
    state["head.bias"] = state.pop("0.bias")
    torch.save({"model": state}, tmp_path / "w.pth")
    with pytest.raises(
        InputError, match=r"missing from the file: 0\.bias; unexpected .*head\.bias"
    ):
        build("net", weights="w.pth")


def test_pickled_code_is_not_run(build, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for payload in ({"0.weight": MakesAFolder()}, trained()):
        torch.save(payload, tmp_path / "w.pth")
        with pytest.raises(InputError, match=r"pickled Python objects.*state_dict"):
            build("net", weights="w.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_truncated_weights(build, tmp_path, save, kept):
    path = tmp_path / "w.bin"
    save(trained().state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"w\.bin is .*(empty|damaged)"):
        build("net", weights="w.bin")


def test_arguments_reach_the_factory(build):
    model = build("net", args={"width": 5})
    assert model.run(model.random_inputs())[0].shape == (2, 5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("state", "returned a state_dict"),
        ("fails", "fails failed: KeyError"),
        ("traced_in_training", "training mode"),
    ],
)
def test_a_factory_that_gives_no_usable_module(build, name, message):
    with pytest.raises(InputError, match=message):
        build(name)
