"""Reliance against enumerated and closed-form truths. Nothing trains."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pij
from benchmarks.reliance import coverage, families, truth
from pij._counting.cells import Cells
from pij._counting.outcome import Outcome
from pij._reliance import entropy, gains, significance
from pij._reliance.entropy import Loss

N = 4000
BIT = np.log(2)


def reliance(concepts, y, **options):
    return pij.measure(concepts, y, seeds=1, **options).reliance


def covers(estimate, nats, width):
    return estimate.low <= nats <= estimate.high <= estimate.low + width


def test_the_benchmarks_truths_are_those_worked_by_hand():
    even = np.full((2, 2), 0.25)
    xor, conjunction = (np.eye(2)[[[0, a], [a, b]]] for a, b in ((1, 0), (0, 1)))
    assert truth.enumerated(even, xor)[0] == pytest.approx(
        {"alone": 0, "unique": BIT, "share": BIT / 2}
    )
    assert truth.enumerated(even, conjunction)[1] == pytest.approx(
        {"alone": 0.2158, "unique": BIT / 2, "share": 0.2812}, abs=1e-4
    )
    used, idle = truth.gaussian(np.array([[1, 0.8], [0.8, 1]]), np.array([1.0, 0.0]), 1.0)
    assert (used["alone"], used["unique"]) == pytest.approx((BIT / 2, np.log(1.36) / 2))
    assert (idle["alone"], idle["unique"]) == pytest.approx((-np.log(0.68) / 2, 0))


@pytest.mark.parametrize(
    "left_out",
    [{"vectors", "many", "linear", "tables"}, pytest.param({"vectors"}, marks=pytest.mark.long)],
)
def test_the_families_that_the_method_was_developed_on_do_not_regress(left_out, monkeypatch):
    """A small run of the benchmark, on other seeds. The bounds allow for its size."""
    monkeypatch.setattr(coverage.threadpoolctl, "threadpool_limits", lambda _: None)
    names = [name for name in families.FAMILIES if name not in left_out]
    found = pd.DataFrame([r for f in names for s in range(900, 903) for r in coverage.score(f, s)])
    for kind in coverage.KINDS:
        assert found[f"{kind} covers"].mean() >= 0.93, kind
    assert found["unique width"].median() < 0.06 and found["unique error"].abs().median() < 0.005
    used = found["verdict"] == "used"
    assert used[found["idle"]].mean() <= 0.05 and used[found["found"]].mean() >= 0.95
    # The targets are noisy, so only a table of categories can show that the others suffice.
    tables = found["family"].isin(["tables", "correlated", "weak", "rare", "shortcuts", "groups"])
    assert (found["verdict"][found["idle"] & tables] == "unused").mean() > 0.4


def random_walk(rng, y_given):
    """Three steps of a walk on 0 to 4, with P(y | steps), and the exact joint table of all four."""
    moves = np.exp(-rng.uniform(0.5, 1.2) * np.abs(np.subtract.outer(range(5), range(5))))
    moves /= moves.sum(axis=1, keepdims=True)
    joint = (moves[:, :, None] * moves[None] / 5)[..., None] * y_given(
        *np.indices((5, 5, 5))[..., None]
    )
    joint /= joint.sum()
    return joint, np.unravel_index(rng.choice(joint.size, 2000, p=joint.ravel()), joint.shape)


@pytest.mark.parametrize(
    "y_given",
    [
        lambda a, b, c: stats.binom.pmf(range(5), 4, (1 + np.maximum(a, c)) / 7),
        lambda a, b, c: stats.bernoulli.pmf([0, 1], np.where(a == c, 0.8, 0.3)),
        lambda a, b, c: stats.betabinom.pmf(range(7), 6, 2.0 ** (a - 2), 2.0 ** (c - 2)),
    ],
    ids=["a count of the larger", "a match", "a mean and a spread"],
)
def test_intervals_cover_on_kinds_of_problem_that_no_benchmark_has(y_given, rng):
    covered = []
    for _ in range(4):
        joint, (*steps, y) = random_walk(rng, y_given)
        found = reliance(dict(zip("abc", steps, strict=True)), y)

        def left(*hidden, joint=joint):
            table = joint.sum(axis=hidden)
            return stats.entropy(table.ravel()) - stats.entropy(table.sum(axis=-1).ravel())

        for i, name in enumerate("abc"):
            alone = left(0, 1, 2) - left(*{0, 1, 2} - {i})
            covered.append(covers(found[name].alone, alone, 0.2))
            covered.append(covers(found[name].unique, round(left(i) - left(), 12), 0.2))
        assert found["a"].verdict == found["c"].verdict == "used"
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_a_shortcut_is_graded_and_an_innocent_model_is_cleared(correlation, rng):
    digit, other, luck = *rng.integers(10, size=(2, 8000)), rng.random(8000)
    colour = np.where(rng.random(8000) < correlation, digit, other)
    weights = (correlation * np.eye(10) + (1 - correlation) / 10) / 10
    a, b = np.eye(10)[np.indices((10, 10))]
    found = []
    for share in (0, 0.05, 0.1, 0.5):
        one = reliance({"digit": digit, "colour": colour}, np.where(luck < share, colour, digit))
        expected = truth.enumerated(weights, (1 - share) * a + share * b)[1]
        assert covers(one["colour"].unique, expected["unique"], 0.08)
        assert one["colour"].verdict == ("used" if share else "unused")
        found.append(one["colour"].unique.value)
    assert found == sorted(found)
    assert one["colour"].rows == pytest.approx(np.sum(colour != digit), rel=0.02)


@pytest.mark.parametrize("kind", ["category", "number", "sum of two"])
def test_what_never_varies_apart_cannot_be_told(kind, rng):
    a, b = rng.integers(4, size=(2, N))
    x = rng.normal(size=N)
    concepts, y = {
        "category": ({"a": a, "copy": 3 - a}, a % 2),
        "number": ({"a": x, "copy": np.exp(x)}, x > 0),
        "sum of two": ({"a": a, "b": b, "copy": (a + b) % 4}, a % 2),
    }[kind]
    reading = pij.measure(concepts, y)
    for name in ("a", "copy"):
        one = reading.reliance[name]
        assert one.verdict == "cannot tell" and one.rows == 0 and np.isnan(one.unique).all()
        assert reading.nats_interval[name][0, 0] == 0
    messages = {doubt.code: doubt.message for doubt in reading.warnings}
    assert "0 for 'copy'" in messages["cannot_tell"] and "stay in" in messages["overlap"]
    assert reading.to_dict()["reliance"]["copy"]["unique"] == dict.fromkeys(
        ["value", "low", "high"]
    )


def test_a_few_rows_apart_do_not_clear_a_concept(rng):
    a = rng.integers(2, size=N)
    one = reliance({"a": a, "b": a ^ (np.arange(N) < 12)}, a)["b"]
    assert (one.verdict, one.rows) == ("cannot tell", 12) and one.unique.high > 0


@pytest.mark.parametrize("curve", [np.abs, np.sign, lambda x: np.sin(3 * x)])
def test_a_noisy_copy_of_a_curve_gets_a_share_and_is_not_used(curve, rng):
    x, first, second = rng.normal(size=(3, N))
    found = reliance({"x": x, "copy": curve(x) + 0.5 * first}, curve(x) + 0.3 * second)
    assert found["x"].verdict == "used" and found["copy"].verdict != "used"
    assert found["copy"].share.low > 0.1


def test_groups_keep_copies_of_a_coincidence_from_counting(rng):
    group = np.arange(N) // 40
    draws = [rng.integers(2, size=(2, 100))[:, group] for _ in range(20)]
    apart, together = (
        sum(reliance({"a": a}, y, groups=groups)["a"].verdict == "used" for a, y in draws)
        for groups in (None, group)
    )
    assert together <= 2 and apart >= 10


def test_rows_that_were_recorded_twice_count_once(rng):
    rows, chances = np.r_[:600, np.repeat(np.arange(80), 6)], []
    for _ in range(20):
        x, y = rng.normal(size=600), rng.random(600) < 0.3
        chances.append(reliance({"x": x[rows]}, y[rows])["x"].p_value)
    assert np.sum(np.array(chances) <= 0.05) <= 2


@pytest.mark.parametrize(
    "target", ["far apart", "piled at zero", "wider", "rounded", "two columns"]
)
def test_a_continuous_target_need_not_be_gaussian(target, rng):
    a, (x, noise, more) = rng.integers(2, size=N), rng.normal(size=(3, N))
    steps = np.linspace(-40, 40, 8001)
    densities = np.stack([stats.norm.pdf(steps, scale=scale) for scale in (1, 4)])
    y, nats = {
        "far apart": (20 * a + noise, BIT),
        "piled at zero": (a * np.exp(noise), BIT),
        "wider": (noise * (1 + 3 * a), pij.information.mutual_information(densities)),
        "rounded": (100.0 * a + rng.integers(30, size=N), BIT),
        "two columns": (np.column_stack([noise, 20 * a + more]), BIT),
    }[target]
    found = reliance({"a": a, "x": x}, y)
    assert covers(found["a"].unique, nats, 0.12) and found["x"].verdict != "used"


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(10, 200), st.booleans(), st.booleans())
def test_any_small_table_gives_ordered_figures_that_names_and_units_do_not_move(
    seed, rows, number, classes
):
    rng = np.random.default_rng(seed)
    a, b = (
        rng.integers(3, size=rows),
        rng.normal(size=rows) if number else rng.integers(2, size=rows),
    )
    y = a + b + rng.normal(size=rows)
    y = y > np.median(y) if classes else y
    found = reliance({"a": a, "b": b}, y)
    again = reliance({"a": np.array(["x", "y", "z"])[a], "b": 1024 * b}, y)
    for name, one in found.items():
        assert one.verdict == again[name].verdict and 0 <= one.p_value <= 1
        np.testing.assert_allclose(one.alone, again[name].alone, atol=1e-3)
        for value, low, high in (one.alone, one.unique, one.share):
            assert np.isnan(value) or 0 <= low <= value <= high
        assert one.verdict != "used" or one.unique.low > 0


@given(st.integers(1, 8), st.integers(0, 1000))
def test_shares_add_up_and_their_intervals_hold_the_exact_ones(count, seed):
    effects = np.random.default_rng(seed).random(count)

    def value(some):
        return np.log1p(effects[list(some)].sum())

    shares = gains.shapley(lambda some: Loss(np.full(4, -value(some)), 0.0, 0.0), range(count))
    assert sum(gain.value for gain in shares.values()) == pytest.approx(value(range(count)))
    for gain, exact in zip(
        shares.values(), [truth.figures(value, count)[i] for i in shares], strict=True
    ):
        assert abs(gain.value - exact["share"]) <= gain.above + 1e-9


def test_the_jackknife_is_that_of_leaving_out_each_group(rng):
    cells, y, groups = rng.integers(2, size=600), rng.integers(3, size=600), np.arange(600) // 6

    def counted(rows):
        table = np.bincount(3 * cells[rows] + y[rows]).reshape(2, 3)
        return table.sum(axis=1) @ pij.information.entropy(table)

    by_hand = sum(counted(groups >= 0) - counted(groups != g) for g in range(100)) / 600
    assert entropy.of_table(
        Cells(cells, 2), Outcome(y, 3, Cells(groups, 100))
    ).value == pytest.approx(by_hand)


def test_the_stratified_tests_are_the_textbook_ones_and_hold_in_sparse_tables(rng):
    levels, y = rng.integers(3, size=(2, 3000))
    arguments = Cells(levels, 3), Outcome(y, 3), Cells.one(3000)
    expected = stats.chi2_contingency(np.bincount(3 * levels + y).reshape(3, 3)).pvalue
    for test in (significance.in_each_stratum, significance.across_strata):
        assert test(*arguments).p_value == pytest.approx(expected, abs=0.01)
        chances = []
        for _ in range(300):
            strata = rng.integers(100, size=500)
            levels, y = (strata + (rng.random((2, 500)) < 0.3)) % 3
            chances.append(test(Cells(levels, 3), Outcome(y, 3), Cells(strata, 100)).p_value)
        assert 0.01 < np.mean(np.array(chances) < 0.05) < 0.08


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("values", [3, 24])
def test_a_score_with_few_values_is_counted(values, sign, rng):
    kind, flag, idle = rng.integers(values, size=4000), *rng.integers(2, size=(2, 4000))
    concepts = {"kind": kind.astype(str), "flag": flag, "idle": idle}
    score = sign * (rng.normal(size=values)[kind] + 0.37 * flag)
    reading = pij.measure(concepts, score, kinds={"kind": "categorical"}, seeds=1)
    assert reading.verdicts == {"kind": "used", "flag": "used", "idle": "unused"}
    for name, exact in {"kind": np.log(values), "flag": np.log(2)}.items():
        assert reading.reliance[name].unique.value == pytest.approx(exact, abs=0.02)


def test_a_category_tells_no_more_of_a_score_than_it_holds(rng):
    flag, size = rng.integers(2, size=600), rng.normal(size=600)
    found = pij.measure({"flag": flag, "size": size}, 3 * flag + size, seeds=1).reliance["flag"]
    assert found.verdict == "used"
    assert max(found.unique.high, found.alone.high, found.share.high) <= np.log(2)
