"""Which differences between two results count."""

import numpy as np
import pytest

from modelpress.api import Model, task_of
from modelpress_plugins.measuring.validate.distances import aligned, worst_error


def sets_of(layout):
    return task_of(Model(None, task={"uses": "object-detection", "layout": layout})).sets


def result(rows):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return [rows[:, :4], rows[:, 4], rows[:, 5].astype(int)]


def is_equal(got, want):
    return worst_error(*aligned(sets_of("boxes"), result(got), result(want), 1e-3)) <= 1e-3


SURE = [[0, 0, 10, 10, 0.9, 1], [20, 0, 40, 10, 0.8, 2], [0, 20, 10, 40, 0.7, 1]]
DOUBTFUL = [50, 50, 60, 60, 0.06, 1]


def blank(*lefts):
    return [[left, 70, left + 5, 75, 0.1, 1] for left in lefts]


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (SURE[::-1], SURE),
        ([], []),
        ([*SURE, DOUBTFUL], SURE),
        (SURE + blank(0, 10, 20), SURE + blank(30, 40, 50)),
        ([[1, 0, 11, 10, 0.9, 1], *SURE[1:]], SURE),
    ],
    ids=["order", "nothing", "a doubtful box", "tied scores", "a tie in NMS"],
)
def test_what_rounding_can_cause_is_no_difference(got, want):
    assert is_equal(got, want) and is_equal(want, got)


@pytest.mark.parametrize(
    "got",
    [
        [],
        SURE[:2],
        SURE + SURE[:1],
        np.add(SURE, [1, 0, 1, 0, 0, 0]),
        np.add(SURE, [0, 0, 0, 0, 0.01, 0]),
        [[0, 0, 10, 10, 0.9, 2], *SURE[1:]],
        [*SURE, DOUBTFUL, [0, 50, 9, 60, 0.2, 1]],
        [[np.nan, 0, 10, 10, 0.9, 1], *SURE[1:]],
    ],
    ids=["none", "lost", "twice", "moved", "rescored", "relabelled", "many doubtful", "NaN"],
)
def test_anything_else_is_one(got):
    assert not is_equal(got, SURE) and not is_equal(SURE, got)


@pytest.mark.parametrize(
    ("got", "error"),
    [
        ([[0, 0, 10, 10, 1, 1]], 0),
        ([[0, 0, 10, 8, 1, 1]], 0.2),
        ([[0, 0, 10, 10, 0.5, 1]], 0.6),
        ([[0, 0, 10, 10, 1, 2]], 1),
        ([[0, 0, 10, 10, 1, 1], [20, 0, 30, 10, 1, 1]], 1 / 3),
        ([], 1),
    ],
)
def test_the_error_is_the_weight_that_is_not_shared(got, error):
    pair = result(got), result([[0, 0, 10, 10, 1, 1]])
    assert sets_of("boxes").error([pair]) == pytest.approx(error)


def test_a_mask_that_is_wrong_counts_although_its_box_is_right():
    masks, sets = np.ones((3, 1, 4, 4), np.float32), sets_of("boxes")
    got, want = [*result(SURE), masks * 0], [*result(SURE), masks]
    assert sets.error([(got, want)]) == pytest.approx(1) and sets.error([(want, want)]) < 1e-9
    assert worst_error(*aligned(sets, got, want, 1e-3)) == 1


def test_queries_may_change_places_but_not_their_boxes():
    rng, sets = np.random.default_rng(0), sets_of("detr")
    want = [rng.normal(0, 4, (2, 9, 6)), rng.uniform(0.05, 0.3, (2, 9, 4))]
    turned = [array[:, ::-1] for array in want]
    assert worst_error(*aligned(sets, turned, want, 1e-3)) == 0
    assert sets.error([(turned, want)]) < 1e-9
    wrong = [turned[0], want[1]]
    assert worst_error(*aligned(sets, wrong, want, 1e-3)) > 0.1
    assert sets.error([(wrong, want)]) > 0.5
