import numpy as np
import pytest
import torch

from modelpress import InputError
from modelpress.testing import SMALL_MODELS, small_model


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_a_model_is_the_same_every_time_and_leaves_the_random_state_alone(name):
    state = torch.get_rng_state()
    first, second = small_model(name), small_model(name)
    assert first.module is not second.module and torch.equal(torch.get_rng_state(), state)
    scores = [model.run(model.random_inputs(1))[0] for model in (first, second)]
    assert np.array_equal(*scores) and scores[0].shape[1] == 10


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_the_input_matters_far_more_than_the_tolerance(name):
    model = small_model(name)
    one, other = (model.run(model.random_inputs(seed))[0] for seed in (1, 2))
    assert np.abs(one - other).max() > 0.1 * np.abs(one).max()


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'convnet'"):
        small_model("conv")
