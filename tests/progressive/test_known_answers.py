import numpy as np
import pytest

import pij
from benchmarks import problems

KNOWN = problems.known_answers()
CHECKED = [*KNOWN, *map(problems.random_problem, range(3))]


def test_enumeration_gives_the_published_answers():
    truths = [list(problem.truth.values()) for problem in KNOWN]
    expected = [[0.693, 0], [0.693] * 2, [0.693] * 2, [0.377, 0.693], [1.609, 1.099]]
    np.testing.assert_allclose(truths, [*expected, [0.562, 0], [0.098, 0], [0, 0]], atol=5e-4)


@pytest.mark.parametrize("problem", CHECKED, ids=lambda problem: problem.name)
def test_every_seed_reads_the_truth(problem):
    reading = pij.measure(problem.concepts, problem.y)
    for name, nats in problem.truth.items():
        np.testing.assert_allclose(reading.nats[name], [nats] * 5, atol=0.03, err_msg=name)
    expected = ["unpredictable"] if problem.name == "unrelated" else []
    assert [doubt.code for doubt in reading.warnings] == expected


def test_a_withheld_concept_is_found_in_the_rest():
    rng = np.random.default_rng(1)
    colour, metal = rng.integers(8, size=8000), rng.integers(2, size=8000)
    rest = rng.normal(size=(8, 24))[colour] + rng.normal(size=(2, 24))[metal]
    rest += 0.1 * rng.normal(size=rest.shape)
    reading = pij.measure({"colour": colour}, (colour == 3) & (metal == 1), rest=rest, seeds=1)
    assert reading.nats["colour"] == pytest.approx(0.377, abs=0.03)
    assert reading.nats["else"] == pytest.approx(0.693, abs=0.03)
    assert reading.missing == pytest.approx(0.087, abs=0.02)
    assert reading.warnings == []
