import dataclasses

import numpy as np
import pytest

from modelpress.api import InputError

HEADER = """
import itertools, numpy as np, torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
X, Y = torch.arange(10.0).reshape(5, 2), torch.tensor([0, 1, 2, 1, 0])

class Noisy:
    def __len__(self): return 5
    def __getitem__(self, index): return torch.rand(2) + np.random.rand() + 0 / (index - 4)
"""


@pytest.fixture
def read(load, classifier, tmp_path):
    def read(expression, model=None, **options):
        (tmp_path / "data.py").write_text(f"{HEADER}\ndef samples(): return {expression}")
        model = model or classifier(inputs=[[1, 2]])
        return load("python", model, factory="data.py:samples", **options)

    return read


@pytest.mark.parametrize(
    "expression",
    [
        "TensorDataset(X, Y)",
        "DataLoader(TensorDataset(X, Y), batch_size=2)",
        "list(DataLoader(TensorDataset(X, Y), batch_size=3))",
        "zip(X.numpy(), Y.tolist())",
        "zip(X.tolist(), Y.tolist())",
        "[(x[None], y[None]) for x, y in zip(X, Y)]",
        "[((x,), y) for x, y in zip(X, Y)]",
        "({'input': x, 'label': y} for x, y in zip(X, Y))",
    ],
)
def test_labelled_samples_in_any_usual_form(read, expression):
    samples = read(expression)
    (x,), labels, _ = samples.batch([4, 2])
    assert (len(samples), x.dtype, labels.dtype) == (5, np.float32, np.int64)
    assert (x.tolist(), labels.tolist()) == ([[8, 9], [4, 5]], [0, 2])


@pytest.mark.parametrize("expression", ["X", "X.tolist()", "iter(X)", "TensorDataset(X)"])
def test_unlabelled_samples(read, expression):
    samples = read(expression)
    assert not samples.labelled and samples.batch([1]).inputs[0].tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("expression", "labelled"),
    [
        ("zip(X, -X)", False),
        ("zip(X.tolist(), (-X).tolist())", False),
        ("zip(X, -X, Y)", True),
        ("zip(zip(X, -X), Y)", True),
        ("DataLoader(list(zip(zip(X, -X), Y)), batch_size=2)", True),
        ("DataLoader([dict(b=-x, a=x, labels=y) for x, y in zip(X, Y)], batch_size=2)", True),
    ],
)
def test_several_inputs(read, classifier, expression, labelled):
    model = classifier(inputs=[{"name": name, "shape": [1, 2]} for name in "ab"])
    inputs, labels, _ = read(expression, model).batch([2])
    assert [array.tolist() for array in inputs] == [[[4, 5]], [[-4, -5]]]
    assert labels.tolist() == [2] if labelled else labels is None


def test_raw_images_and_texts_get_the_models_preprocessing(read, classifier):
    model = classifier(preprocess={"mean": 0.5, "std": 0.25})
    assert (read("[(Image.new('L', (3, 5), 255), 1)]", model).batch([0]).inputs[0] == 2).all()
    model = dataclasses.replace(model, tokenize=lambda texts: [np.array([len(t) for t in texts])])
    samples = read("iter([{'text': 'a', 'label': 0}, {'text': 'abc', 'label': 1}])", model)
    assert samples.batch([1, 0]).inputs[0].tolist() == [3, 1]


@pytest.mark.parametrize("expression", ["Noisy()", "DataLoader(X, batch_size=2, shuffle=True)"])
def test_randomness_gives_the_same_samples_every_time(read, expression):
    first, second = read(expression), read(expression)
    digests = [first.digest(index) for index in (0, 1, 2)]
    assert digests[::-1] == [second.digest(index) for index in (2, 1, 0)]
    assert len(set(digests)) == 3


def test_an_endless_iterable_needs_a_limit(read, monkeypatch):
    assert len(read("itertools.cycle(X)", limit=7)) == 7
    monkeypatch.setattr("modelpress_plugins.sources.data.python.MAX_STREAMED_SAMPLES", 20)
    with pytest.raises(InputError, match=r"data\.limit"):
        read("itertools.cycle(X)")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned a NoneType"),
        ("[]", "no samples"),
        ("1 / 0", "samples failed: ZeroDivisionError"),
        ("Noisy()", "sample 4 from .* failed: ZeroDivisionError"),
        ("X.T", r"shape \[5\], but the input 'input' takes \[2\]"),
        ("TensorDataset(X, Y + 1)", "sample 2 from .* has the label 3"),
        ("[(X[0], 1), X[1]]", "only one has a label"),
    ],
)
def test_faults_are_named(read, expression, message):
    with pytest.raises(InputError, match=message):
        samples = read(expression)
        samples.batch(range(len(samples)))
