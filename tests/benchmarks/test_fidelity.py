"""The table's figures, on a network small enough to work them out beside it."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import modelpress
from benchmarks import fidelity
from modelpress.api import Batch, kl_divergence
from modelpress.testing import model_of, split_of


def test_kept_builds_are_scored_and_then_timed(tmp_path, capsys):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(2304, 40)
    photos = np.random.default_rng(0).standard_normal((24, 3, 8, 8), "float32")
    model = model_of(nn.Sequential(*layers).eval(), [photos[:1]])
    source = model.run([photos[16:]])[0]
    labels = source.argmax(1)
    labels[:2] += 1
    batches = [Batch([photos[[16 + i]]], labels[[i]]) for i in range(8)]
    folder = fidelity.folder_of(tmp_path, "small")
    folder.mkdir()
    record = {"rows": fidelity.build_ours(model, split_of(photos[:16]), ["onnx"], folder)}
    fidelity.measure_accuracy(model, batches, record, folder, 1)

    run, row = modelpress.load(folder / "onnx-int8" / "build"), record["rows"]["onnx"]
    scores = np.concatenate([run(*batch.inputs)[0] for batch in batches])
    assert record["top1"] == 75
    assert row["top1_drop"] == 75 - 100 * (scores.argmax(1) == labels).mean()
    assert row["kl"] == pytest.approx(kl_divergence(source, scores).mean(), rel=0.05)
    assert 0.25 < row["size"] < 0.35

    np.savez(folder / fidelity.EXAMPLE, photos[:1])
    (folder / fidelity.RECORD).write_text(json.dumps(record))
    fidelity.main(["small", "--keep", str(tmp_path), "--only", "latency", "--rounds", "1"])
    _, headings, _, cells = (
        line.split("|") for line in capsys.readouterr().out.split("\n") if line
    )
    shown = {heading.strip(): cell.strip() for heading, cell in zip(headings, cells, strict=True)}
    assert shown["Model (top-1)"] == "small (75.0)" and float(shown["Latency / fp32"]) > 0
    assert shown["Latency / NNCF"] == ""


def test_latency_alone_needs_kept_builds(tmp_path, capsys):
    with pytest.raises(SystemExit):
        fidelity.main(["resnet18", "--keep", str(tmp_path), "--only", "latency"])
    assert "no builds of resnet18" in capsys.readouterr().err
