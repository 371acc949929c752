"""Each check on a trait catches the fault that it is for."""

import dataclasses

import numpy as np
import pytest
import torch

from modelpress.api import StageError, TensorType, Trait
from modelpress.ops import registry, verify
from modelpress.testing import assert_trait_conforms

SOUND = Trait(
    "aten::tril",
    kernel=lambda self, diagonal: torch.tril(self, diagonal),
    reference=lambda self, diagonal: np.tril(self, diagonal),
    infer=lambda self, diagonal: self.type,
)


def upper(self, diagonal):
    return np.triu(self, diagonal)


def cleared(self, diagonal):
    result = np.tril(self, diagonal)
    self[:] = 0
    return result


def typed(dtype, shape):
    return {"infer": lambda self, diagonal: TensorType(dtype, shape(*self.shape))}


FAULTS = {
    "the kernel .* does not run": {"kernel": lambda input, diagonal: input},
    "the kernel .* writes to its inputs": {"kernel": lambda self, diagonal: self.tril_(diagonal)},
    "the kernel .* is not repeatable": {"kernel": lambda self, diagonal: torch.rand_like(self)},
    "the reference .* writes to its inputs": {"reference": cleared},
    "the reference .* does not match its kernel: .* max_error": {"reference": upper},
    "the reference .* does not match its kernel: .* float64": {
        "reference": lambda self, diagonal: np.tril(self, diagonal).astype(float)
    },
    "the reference .* calls torch": {
        "reference": lambda self, diagonal: torch.from_numpy(self).tril(diagonal).numpy()
    },
    "does not match the torch operator": {
        "kernel": lambda self, diagonal: self.triu(diagonal),
        "reference": upper,
    },
    r"infers float64\[2, 3\]": typed("float64", lambda rows, columns: (rows, columns)),
    r"infers float32\[3, 2\]": typed("float32", lambda rows, columns: (columns, rows)),
    r"infers float32\[n2, n2\]": typed("float32", lambda r, c: (r, r if r == "n2" else c)),
    "cannot be inferred for named sizes": typed("float32", lambda r, c: (r // 1, c)),
    "does not take these arguments: .* 'diagonal' must be a tensor": {
        "arguments": {"self": "tensor", "diagonal": "tensor"}
    },
    "is tagged 'elementwise'": {"tags": ["elementwise"]},
    "is tagged 'pooling'": {"tags": ["pooling"]},
    "is tagged 'rearrangement'": {"tags": ["rearrangement"]},
    "the macs .* fails": {"macs": lambda output: 1},
    "the macs .* is -1": {"macs": lambda output, **_: -1},
}


@pytest.fixture
def check(monkeypatch):
    def run(trait, **args):
        installed = {**registry.traits(), trait.name: trait}
        for module in (registry, verify):
            monkeypatch.setattr(module, "traits", lambda: installed)
        x = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
        assert_trait_conforms(trait.name, {"self": x, **(args or {"diagonal": 0})})

    return run


def test_a_sound_trait_conforms_and_so_does_a_kernel_alone(check):
    check(SOUND)
    check(Trait(SOUND.name, SOUND.kernel))


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(check, message):
    with pytest.raises(AssertionError, match=message):
        check(dataclasses.replace(SOUND, **FAULTS[message]))


def test_argument_names_must_be_those_of_the_operator(check):
    with pytest.raises(AssertionError, match="has no argument 'k'"):
        check(Trait(SOUND.name, lambda self, k: self.tril(k)), k=0)


def test_an_argument_that_a_graph_cannot_store_is_caught(check):
    with pytest.raises(AssertionError, match="does not survive the cache"):
        check(Trait("cast", lambda self, dtype: self.to(dtype)), dtype=torch.float64)


def test_a_misspelt_op_gets_a_suggestion():
    with pytest.raises(StageError, match="Did you mean 'relu'"):
        assert_trait_conforms("rellu", {})
