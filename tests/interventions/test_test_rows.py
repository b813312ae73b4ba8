"""The user's test rows: nothing is fitted to them, and nothing else is scored."""

import numpy as np
import pytest

import pij
from pij._interventions import study

TEST = np.arange(2000) % 4 == 0


def effects(model, x, concepts, test=TEST, **options):
    return pij.intervene(model, x, concepts, test=test, **options)


def gated(batch):
    """It reads the first column only where the last is set."""
    return np.where(batch[:, -1] > 0.5, 10 * batch[:, 0] - 5, 5.0)


@pytest.mark.parametrize("open_in_test", [True, False])
@pytest.mark.parametrize("evidence", ["edit", "pairs", "labels"])
def test_an_effect_is_that_in_the_test_rows(evidence, open_in_test, rng):
    cause, test = np.arange(2000) % 2, np.arange(2000) // 2 % 4 == 0
    x = np.c_[cause + 0.05 * rng.normal(size=2000), test == open_in_test]
    request = {
        "edit": {"edit": lambda x, _, values: np.c_[values, x[:, 1]]},
        "pairs": {"pairs": np.arange(2000).reshape(-1, 2)},
        "labels": {},
    }[evidence]
    found = effects(gated, x, {"cause": cause}, test, **request)
    assert found.evidence == {"cause": evidence}
    assert found.flips["cause"].value == pytest.approx(float(open_in_test), abs=0.01)
    assert all(test[one.row] for one in found.examples["cause"])


def test_nothing_that_is_fitted_depends_on_the_test_rows(mixed, rng):
    """So it predicts the same after they are shuffled, with missing labels and without a swap."""
    concepts = mixed.concepts | {"cause": np.where(np.arange(2000) % 7, mixed.cause, np.nan)}
    other = np.arange(2000)
    other[TEST] = rng.choice(other[TEST], TEST.sum())
    network, names = mixed.network(), np.array([*map(str, range(2000))])

    def blind(batch):
        return mixed.function(mixed.x[[*map(int, batch)]])

    for model, x, kind in [(network, mixed.x, np.array), (blind, names, np.ndarray.tolist)]:
        first, second = (
            effects(model, kind(x[rows]), {n: v[rows] for n, v in concepts.items()}).predict(
                kind(x), concepts, "bystander", 1
            )
            for rows in (np.arange(2000), other)
        )
        assert np.isfinite(first).all()
        np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_probe_is_scored_on_the_test_rows_alone(mixed, rng):
    noise = np.where(TEST, rng.integers(2, size=2000), mixed.cause)
    found = effects(mixed.network(), mixed.x, {"cause": noise}, layers=["0"])
    assert found.layers["0"].held["cause"].high < 0.03


def test_concepts_that_part_only_in_the_test_rows_cannot_be_told(mixed):
    twin = np.where(TEST, mixed.unnamed, mixed.cause)
    found = effects(mixed.function, mixed.x, {"cause": mixed.cause, "twin": twin})
    assert np.isnan(found.flips["twin"]).all() and "test=" in found.warnings[0].message


def test_a_concept_with_no_label_in_the_test_rows_gets_no_figure(mixed):
    concepts = mixed.concepts | {"cause": np.where(TEST, np.nan, mixed.cause)}
    found = effects(mixed.function, mixed.x, concepts, edit=lambda x, *_: -x)
    assert np.isnan(found.flips["cause"]).all() and found.flips["bystander"].value == 1


def test_few_test_rows_are_all_kept_when_rows_are_sampled(mixed, monkeypatch):
    monkeypatch.setattr(study, "MOST_ROWS", 200)
    test = np.arange(2000) < 100
    found = effects(mixed.function, mixed.x, mixed.concepts, test, edit=mixed.edit)
    assert found.rows == 100 and found.flips["cause"].low > 0.96  # Edits need no other row.
    assert effects(mixed.function, mixed.x, mixed.concepts, test).rows == 200


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (range(19), {}, "19 rows with a label in test="),
        (range(1990), {}, "10 rows with a label outside test="),
        (range(500), {"groups": np.arange(2000) // 500}, "in test=, in 1 groups"),
        (range(500), {"pairs": [[0, 1], [499, 500]]}, "divides the pair of rows 499 and 500"),
        (range(500), {"pairs": [[600, 601]]}, "No pair of 'cause' is in test="),
    ],
)
def test_test_rows_that_cannot_serve_are_refused(test, options, message, mixed):
    concepts, test = {"cause": np.arange(2000) % 2}, np.isin(np.arange(2000), test)
    with pytest.raises(ValueError, match=message):
        effects(mixed.function, mixed.x, concepts, test, **options)
