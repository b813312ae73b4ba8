"""Grouped splits, against an enumeration and against the rows that a release chose."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pij._inputs import holdout
from pij._stats.splits import halves, split_groups


@given(st.lists(st.integers(1, 50), min_size=1, max_size=20), st.floats(0, 1), st.integers(0, 1))
def test_no_other_count_of_groups_is_nearer_to_the_rows_wanted(sizes, share, least):
    sizes = np.array(sizes)
    order, wanted = np.random.default_rng(0).permutation(len(sizes)), share * sizes.sum()
    taken = split_groups(order, sizes, wanted, least)
    assert len(taken) >= least and taken.tolist() == order[: len(taken)].tolist()
    misses = [abs(sizes[order[:count]].sum() - wanted) for count in range(least, len(sizes) + 1)]
    assert abs(sizes[taken].sum() - wanted) <= min(misses) + 1e-9


def test_halves_take_every_other_group_that_is_present():
    groups = np.array([7, 0, 2, 2, 4, 9, 7])
    assert groups[halves(groups)].tolist() == [0, 4, 9]


def test_the_loop_divides_rows_as_it_did_when_checkpoints_were_first_stored():
    groups = np.repeat(np.arange(24), 1 + np.arange(24) % 3)
    roles = holdout.divide(groups, None, np.arange(48), np.full(48, -1, np.int8))
    assert "".join(map(str, roles)) == "200000200000000000000111100000200222000111000000"
