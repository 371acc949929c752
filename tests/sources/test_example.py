"""`model.example`."""

import numpy as np
import pytest

from modelpress.api import InputError
from tests.projects import ran

MODEL = """
import torch


class Sampler(torch.nn.Module):
    def forward(self, x, order):
        assert x.min() > 0 and order.sum() > 2, "no such input"
        return x.log()[:, order]


def make():
    return Sampler()


def example():
    return torch.rand(2, 4) + 1, torch.tensor([3, 1, 2])
"""
INPUTS = [{"name": "x", "shape": ["batch", 4]}, {"name": "order", "shape": [3], "dtype": "int64"}]


def write(project, **keys):
    project.write("model.py", MODEL)
    project.write_recipe(model={"uses": "python", "factory": "model.py:make", **keys}, data=None)


def test_an_example_stands_for_the_inputs_that_random_ones_cannot(project):
    write(project, inputs=INPUTS)
    with pytest.raises(InputError, match=r"model\.example"):
        project.run()
    write(project, example="model.py:example")
    assert project.run()["builds"]["onnx"]["verdict"] == "passed"


def test_a_saved_example_is_read_by_name_and_keys_the_cache(project):
    write(project, inputs=INPUTS, example="example.npz")
    for start in (1, 2):
        x = np.arange(start, start + 12.0).reshape(3, 4)
        np.savez(project.folder / "example.npz", order=[3, 1, 2], x=x)
        assert "torchscript" in ran(project.run("stages=[torchscript]"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones((2, 4))}, "has no 'order'"),
        ({"x": np.ones((2, 5)), "order": [1, 2, 3]}, r"gives float64\[2, 5\]"),
        ({"x": np.ones((2, 4)), "order": [1.5, 2, 3]}, r"takes int64\[3\]"),
        ({"x": np.array([{}])}, "cannot read"),
    ],
)
def test_an_example_that_does_not_fit_is_refused(project, arrays, message):
    np.savez(project.folder / "example.npz", **arrays)
    write(project, inputs=INPUTS, example="example.npz")
    with pytest.raises(InputError, match=message):
        project.run()
