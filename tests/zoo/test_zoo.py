"""The zoo is everyone's yardstick, so it must be able to fail."""

import numpy as np
import pytest

from tests.zoo import CASES, assert_matches


@pytest.mark.parametrize("name", CASES)
def test_the_model_that_is_imported_matches_eager_pytorch(name):
    model = CASES[name].model()
    assert_matches(lambda *inputs: model.run(inputs), CASES[name], tolerance=1e-6)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda outputs: outputs[:1],
        lambda outputs: outputs[::-1],
        lambda outputs: [output * np.float32(1.00002) for output in outputs],
        lambda outputs: [output * np.float32("nan") for output in outputs],
        lambda outputs: [output.astype(np.float64) for output in outputs],
        lambda outputs: [output[0] for output in outputs],
    ],
)
def test_wrong_outputs_do_not_match(spoil):
    case = CASES["interpolate_fractional_scale"]
    with pytest.raises(AssertionError):
        assert_matches(lambda *inputs: spoil(case.model().run(inputs)), case)


def test_trials_take_both_branches_and_other_sizes():
    assert [inputs[0].mean() > 0 for inputs in CASES["data_dependent_branch"].trials()] == [1, 0]
    assert [inputs[0].shape for inputs in CASES["dynamic_text"].trials()] == [
        (3, 9),
        (1, 5),
        (2, 6),
    ]
