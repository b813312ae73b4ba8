import numpy as np
import pytest

import pij
from benchmarks import problems

KNOWN = problems.known_answers()
BY_NAME = {problem.name: problem for problem in KNOWN}
# The benchmark scores them all, and many random ones.
CHECKED = [
    BY_NAME["noisy xor"],
    pytest.param(BY_NAME["quartile"], marks=pytest.mark.long),
    pytest.param(problems.random_problem(2), marks=pytest.mark.long),
]


def test_enumeration_gives_the_published_answers():
    truths = [list(problem.truth.values()) for problem in KNOWN]
    expected = [[0.693, 0], [0.693] * 2, [0.693] * 2, [0.377, 0.693], [1.609, 1.099]]
    np.testing.assert_allclose(truths, [*expected, [0.562, 0], [0.098, 0], [0, 0]], atol=5e-4)


@pytest.mark.parametrize("problem", CHECKED, ids=lambda problem: problem.name)
def test_every_seed_reads_the_truth(problem):
    reading = pij.measure(problem.concepts, problem.y, seeds=2, solver="network")
    for name, nats in problem.truth.items():
        np.testing.assert_allclose(reading.nats[name], [nats] * 2, atol=0.03, err_msg=name)
    assert reading.warnings == []
