import io
import os
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from modelpress.api import InputError

IMAGE = torch.linspace(-1, 1, 3 * 3 * 4 * 5).reshape(3, 3, 4, 5)


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.Dropout())


def save_script(module, path):
    torch.jit.script(module).save(path)


def save_trace(module, path):
    torch.jit.trace(module, IMAGE, check_trace=False).save(path)


def save_export(module, path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(module, (IMAGE,)), file)


@pytest.mark.parametrize(
    ("save", "training"), [(save_script, True), (save_trace, False), (save_export, False)]
)
def test_a_saved_model_predicts_as_in_eval_mode(load, tmp_path, save, training):
    save(net().train(training), tmp_path / "model.bin")
    model = load("file", path="model.bin", inputs=list(IMAGE.shape))
    assert np.allclose(model.run([IMAGE.numpy()])[0], net().eval()(IMAGE).detach(), atol=1e-6)


@pytest.mark.parametrize("save", [save_trace, save_export])
def test_training_mode_that_cannot_be_undone_is_refused(load, tmp_path, save):
    save(net(), tmp_path / "model.bin")
    with pytest.raises(InputError, match=r"training mode.*model\.eval\(\)"):
        load("file", path="model.bin", inputs=list(IMAGE.shape))


def test_an_exported_program_knows_its_inputs(load, tmp_path):
    class Masked(nn.Module):
        def forward(self, x, *, mask):
            return x * mask[..., None]

    dims = {0: torch.export.Dim("b"), 1: torch.export.Dim("t", min=4, max=9)}
    program = torch.export.export(
        Masked(),
        (torch.ones(3, 7, 2),),
        {"mask": torch.ones(3, 7, dtype=torch.int64)},
        dynamic_shapes={"x": dims, "mask": dims},
    )
    torch.export.save(program, tmp_path / "model.pt2")
    model = load("file", path="model.pt2")
    assert [(spec.name, spec.shape, spec.dtype) for spec in model.inputs] == [
        ("x", ("batch", "x_dim1", 2), "float32"),
        ("mask", ("batch", "x_dim1"), "int64"),
    ]
    assert model.dims == {"batch": 3, "x_dim1": 7}
    x, mask = model.random_inputs(dims={"batch": 2, "x_dim1": 5})
    assert np.array_equal(model.run([x, mask])[0], x * mask[..., None].astype("float32"))
    assert load("file", path="model.pt2", inputs=[["n", "t", 2], ["n", "t"]]).dims["t"] == 7


def test_a_pickle_inside_an_exported_program_is_not_run(load, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save_export(net().eval(), tmp_path / "good.pt2")
    torch.save(MakesAFolder(), payload := io.BytesIO())
    with (
        zipfile.ZipFile(tmp_path / "good.pt2") as good,
        zipfile.ZipFile(tmp_path / "bad.pt2", "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, payload.getvalue() if "sample_inputs" in name else good.read(name))
    with pytest.raises(InputError, match="pickled"):
        load("file", path="bad.pt2")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [save_script, save_export])
def test_a_truncated_model(load, tmp_path, save):
    save(net().eval(), path := tmp_path / "model.pt")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"model\.pt is truncated"):
        load("file", path="model.pt")


@pytest.mark.parametrize("save", [save_script, save_export])
def test_a_changed_byte_among_the_weights(load, tmp_path, save):
    save(module := net().eval(), path := tmp_path / "model.pt")
    weights = module[0].weight.detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, weights[:-1] + b"\0"))
    with pytest.raises(InputError, match=r"damaged.*CRC"):
        load("file", path="model.pt")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(net().state_dict(), path), "state_dict.*uses: python"),
        (lambda path: torch.save(net(), path), "pickled module"),
        (lambda path: path.write_text("<html>Not found"), "not a PyTorch file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/"), "git lfs pull"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: save_script(net(), path), r"model\.inputs"),
    ],
)
def test_a_file_that_is_not_enough(load, tmp_path, write, message):
    write(tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        load("file", path="model.pt")
