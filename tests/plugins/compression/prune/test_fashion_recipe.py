"""The Fashion-MNIST recipe, on a few made-up images in the same files."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

import modelpress

RECIPE = Path(__file__).parents[4] / "recipes" / "fashion-prune.yaml"
SMALL = {
    "model.args.epochs": 1,
    "data.calibration.count": 10,
    "data.tuning.count": 10,
    "stages.distill.epochs": 2,
    "stages.distill.batch_size": 16,
}


@pytest.fixture
def folder(project, tmp_path, monkeypatch):
    folder, rng = tmp_path / "images", np.random.default_rng(0)
    folder.mkdir()
    for stem, count in (("train", 84), ("t10k", 10)):
        labels = rng.integers(0, 10, count)
        pixels = rng.integers(0, 30, (count, 28, 28)) + 25 * labels[:, None, None]
        for name, array in (("images-idx3", pixels), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (folder / f"{stem}-{name}-ubyte.gz").write_bytes(content)
    monkeypatch.setenv("FASHION_MNIST", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


def test_it_trains_once_and_makes_three_valid_builds(folder, tmp_path):
    stages = YAML(typ="safe").load(RECIPE)["stages"]
    untimed = {"stages": [stage for stage in stages if stage["uses"] != "benchmark"]}
    manifest = modelpress.run(RECIPE, overrides=untimed | SMALL, artifacts=tmp_path / "artifacts")

    assert [stage["error"] for stage in manifest["stages"] if stage["error"]] == []
    assert list(manifest["builds"]) == ["onnx-fp32", "onnx-pruned", "onnx-pruned-int8"]
    outcomes = {(gate["metric"], gate["outcome"]) for gate in manifest["gates"]}
    assert ("macs", "missed") not in outcomes
    assert ("top1", "missed") in outcomes, "one step of training is not enough, and the run says so"
    macs = [build["metrics"]["macs"] for build in manifest["builds"].values()]
    assert macs[0] == 13_932_288 and macs[1] == macs[2] <= macs[0] / 2
    (distill,) = (stage for stage in manifest["stages"] if stage["id"] == "distill")
    assert [step for step, _ in distill["curves"]["held_out_loss"]] == [0, 4, 8]
    assert len(list((tmp_path / "cache").rglob("*.safetensors"))) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "Install Debian's dataset-fashion-mnist"),
        (lambda path: path.write_bytes(path.read_bytes()[:-50]), "cannot read .*train-images"),
        (lambda path: path.write_bytes(gzip.compress(bytes(99))), "not that of Fashion-MNIST"),
    ],
)
def test_missing_or_damaged_images_are_explained(folder, tmp_path, damage, message):
    damage(folder / "train-images-idx3-ubyte.gz")
    with pytest.raises(modelpress.InputError, match=message):
        modelpress.run(RECIPE, overrides=SMALL, artifacts=tmp_path / "artifacts")
