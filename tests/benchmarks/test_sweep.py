"""The sweep must be able to say "wrong", or its table proves nothing."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.sweep import timm_families
from benchmarks.sweep.__main__ import main
from benchmarks.sweep.architectures import picture
from benchmarks.sweep.judging import Judge, sweep
from benchmarks.sweep.repeats import drop_repeated_blocks
from benchmarks.sweep.sets import SETS
from benchmarks.sweep.subject import Subject
from benchmarks.sweep.weights import enliven
from modelpress.testing import model_of

SHAPE = [1, 3, 8, 8]


def faded():
    """Like a fresh residual branch, whose last normalization starts at zero."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1))
    nn.init.zeros_(module[1].weight)
    return module.eval()


def subject_of(module):
    trials = [[picture(SHAPE, seed).numpy()] for seed in (1, 2)]
    return Subject.of(model_of(module, [SHAPE]), trials, "torchscript")


def test_a_model_that_ignores_its_input_is_not_counted_right():
    result = subject_of(faded()).judge("graph")
    assert result["outcome"] == "failed" and "a fault would hide" in result["reason"]


@pytest.mark.parametrize("fault", [1.05, np.nan])
def test_a_planted_fault_is_wrong(fault):
    enliven(module := faded(), torch.randn(4, *SHAPE[1:]))
    subject = subject_of(module)
    assert subject.judge("onnx")["outcome"] == "right"
    weight = subject.graph.nodes[0]["weight"]
    weight.data = weight.data * np.float32(fault)
    assert subject.judge("onnx")["outcome"] == "wrong"


def test_a_failure_does_not_end_the_sweep_and_resuming_skips_what_is_right(tmp_path, capsys):
    path, results = tmp_path / "results.json", {}
    sweep([("no_such_model", "graph"), ("squeezenet1_1", "graph")], results, path, "torchscript")
    outcomes = {name: row["graph"]["outcome"] for name, row in json.loads(path.read_text()).items()}
    assert outcomes == {"no_such_model": "failed", "squeezenet1_1": "right"}
    capsys.readouterr()
    arguments = f"--models squeezenet1_1 --targets graph --resume --results {path}".split()
    assert main(arguments) == 0
    printed = capsys.readouterr()
    assert printed.err == "" and "| **right** | 1 |" in printed.out


def test_a_kept_graph_is_judged_without_its_model(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.sweep.judging.TIME_LIMIT", 0)  # No alarm in this process.
    enliven(module := faded(), torch.randn(4, *SHAPE[1:]))
    subject = subject_of(module)
    subject.save(tmp_path / "torchscript" / "kept")
    result = Judge("torchscript", tmp_path).judge("kept", "graph")
    assert result["outcome"] == "right" and result == subject.judge("graph")


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["--models", "transformers/brt"])
    assert "no architecture 'transformers/brt'" in capsys.readouterr().err


def test_every_timm_family_is_swept_by_a_member_of_its_own(monkeypatch):
    import timm

    monkeypatch.delitem(timm_families.MEMBERS, "vgg")  # As if a later timm had added it.
    members = SETS["timm"]()
    assert list(members) == [f"timm/{family}" for family in timm.list_modules()]
    for name, member in members.items():
        assert member.name in timm.list_models(module=name.removeprefix("timm/"))


def block(channels=3, dilation=1):
    return nn.Sequential(nn.Conv2d(3, channels, 3, padding="same", dilation=dilation), nn.ReLU())


def test_one_block_of_each_kind_is_kept():
    blocks = [block(), block(), block(dilation=2), block(), block(dilation=2), block(channels=5)]
    module = nn.Sequential(*blocks)
    drop_repeated_blocks(module, picture(SHAPE, 0))
    assert list(module) == [blocks[0], blocks[2], blocks[5]]


def test_parallel_branches_are_no_repeats():
    class Branches(nn.ModuleList):
        def forward(self, x):
            return sum(branch(x) for branch in self)

    drop_repeated_blocks(module := Branches([block(), block()]), picture(SHAPE, 0))
    assert len(module) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/swin_transformer", "transformers/t5", "transformers/llava"])
def test_a_model_of_each_library_is_right(name, tmp_path):
    assert main(f"--models {name} --targets onnx --results {tmp_path}/results.json".split()) == 0
    assert json.loads((tmp_path / "results.json").read_text())[name]["onnx"]["outcome"] == "right"
