import numpy as np
import pytest

import pij
from benchmarks.reliance import truth


def decisions(rng, rows=2000):
    """Of two models that share their luck, and follow b in 20% and 25% of the rows."""
    (a, b), luck = rng.integers(2, size=(2, rows)), rng.random(rows)
    return {"a": a, "b": b}, [np.where(luck < share, b, a) for share in (0.25, 0.2)]


def test_pairing_covers_the_difference_more_tightly_than_the_two_intervals(rng):
    a, b = np.eye(2)[np.indices((2, 2))]
    more, less = (
        truth.enumerated(np.full((2, 2), 0.25), (1 - s) * a + s * b)[1] for s in (0.25, 0.2)
    )
    covered = []
    for _ in range(40):
        concepts, targets = decisions(rng)
        first, second = (pij.measure(concepts, y, seeds=1) for y in targets)
        value, low, high = pij.contrast(first, second)["b"]
        covered.append(0 < low <= more["unique"] - less["unique"] <= high)
        one = first.reliance["b"].unique
        assert high - low < one.high - one.low
    assert np.mean(covered) >= 0.9
    assert (
        value
        == one.value - second.reliance["b"].unique.value
        == -pij.contrast(second, first)["b"].value
    )


def test_groups_widen_it(rng):
    concepts, targets = decisions(rng, 200)
    rows = np.arange(4000) // 20
    widths = []
    for groups in (None, rows):
        copies = {name: values[rows] for name, values in concepts.items()}
        found = pij.contrast(*(pij.measure(copies, y[rows], groups=groups) for y in targets))["b"]
        widths.append(found.high - found.low)
    assert widths[1] > 3 * widths[0]


def test_it_prints_draws_and_is_saved_with_what_it_cannot_tell(rng, tmp_path):
    concepts, targets = decisions(rng)
    concepts["<i>"] = concepts["a"]
    first, second = (pij.measure(concepts, y) for y in targets)
    pij.save(first, tmp_path / "first")
    found = pij.contrast(pij.load(tmp_path / "first"), second)
    assert list(found) == ["a", "b", "<i>"] and np.isnan(found["a"]).all()
    assert {doubt.code for doubt in found.warnings} == {"cannot_tell"}
    assert (
        str(found).split("\nb ")[1].splitlines()[0].endswith("the first")
        and "<i>" not in found._repr_html_()
    )
    pij.save(found, tmp_path / "contrast")
    assert pij.load(tmp_path / "contrast").to_dict() == pij.contrast(first, second).to_dict()


def test_readings_of_other_rows_or_concepts_are_refused(rng):
    concepts, (y, _) = decisions(rng)
    reading = pij.measure(concepts, y)
    for other, message in [
        (pij.measure({n: v[::-1] for n, v in concepts.items()}, y[::-1]), "'a' differs"),
        (pij.measure({n: v[:500] for n, v in concepts.items()}, y[:500]), "2,000 and 500 rows"),
        (pij.measure({"a": concepts["a"]}, y), "Only one of the readings has 'b'"),
        (reading.reliance, "takes two Readings, not dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            pij.contrast(reading, other)
