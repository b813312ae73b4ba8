import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pij import MultipleChoice
from pij._inputs.examples import Rows
from pij._inputs.multiple_choice import draw


def divided(count, size=1):
    groups = np.arange(count) // size
    return Rows(np.array([0, 0, 1, 2], np.int8)[groups % 4], groups)


@given(st.integers(0, 999), st.floats(0.05, 0.95), st.integers(2, 6), st.integers(1, 5))
def test_one_option_matches_and_no_group_crosses_a_pool(seed, share, options, size):
    rng, rows = np.random.default_rng(seed), divided(600, size)
    matches, among = rng.random(600) < share, rng.random(600) < 0.8
    for role in range(3):
        mine = matches[among & (rows.roles == role)]
        assume(mine.any() and np.sum(~mine) >= options - 1)
    choice = MultipleChoice(
        matches, among=among, options=options, questions=300, test_questions=200
    )
    asked = draw(choice, rows)
    members = asked.members
    assert np.bincount(asked.rows.roles).tolist() == [300, 200, 200]
    assert (matches[members] == (np.arange(options) == asked.answers[:, None])).all()
    assert among[members].all()
    assert (np.diff(np.sort(members, axis=1), axis=1) > 0).all()
    assert (rows.roles[members] == asked.rows.roles[:, None]).all()
    pools = np.column_stack([rows.groups[members].ravel(), np.repeat(asked.rows.groups, options)])
    assert len(np.unique(pools, axis=0)) == len(np.unique(pools[:, 0]))


def test_the_place_of_the_answer_and_the_choice_of_rows_are_even():
    matches = np.random.default_rng(0).random(400) < 0.3
    asked = draw(MultipleChoice(matches, questions=100_000), divided(400))
    training = asked.rows.roles == 0
    np.testing.assert_allclose(np.bincount(asked.answers[training]), 25_000, rtol=0.03)
    times = np.bincount(asked.members[training].ravel(), minlength=400)
    assert np.ptp(times[matches & (divided(400).roles == 0)]) <= 1
    assert times[divided(400).roles == 0].min() > 0


@pytest.mark.parametrize(
    ("matches", "options", "cause"),
    [
        (np.arange(100) % 3, {}, "matches must be True or False"),
        (np.ones(99, bool), {}, "99 rows"),
        (np.zeros(100, bool), {}, "0 of the 50 training rows match"),
        (np.arange(100) % 4 != 0, {}, "25 of the 25 validation rows match"),
        (np.arange(100) % 3 == 0, {"among": np.arange(100)}, "among must be"),
        (np.arange(100) % 3 == 0, {"options": 1}, "options must be"),
        (np.arange(100) % 3 == 0, {"questions": 10**7}, "questions must be"),
    ],
)
def test_bad_questions_are_refused(matches, options, cause):
    with pytest.raises(ValueError, match=cause):
        draw(MultipleChoice(matches, **options), divided(100))
