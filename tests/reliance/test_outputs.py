"""Targets that are exact functions of some concepts, as a model's outputs are."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import pij
from benchmarks.reliance import families, outputs, testbed
from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.grid import Grid
from pij._counting.outcome import Outcome
from pij._reliance import assess, independence, network, significance
from pij._reliance.vectors import Concept
from pij._reliance.verdicts import holm

BIT = np.log(2)


def findings(columns, y):
    outcome = Outcome(y.astype(int), 2) if y.dtype == bool else Outcome(y[:, None], 0)
    return assess.conditional_information(outcome, [Column.of_numbers(x) for x in columns])


def test_the_test_beds_truth_is_that_worked_by_hand():
    """For the sign of a + b, b's `unique` is the mean entropy of Φ(a), which is half a nat."""
    problem = testbed._ruled("sum", np.random.default_rng(2), lambda x: x.sum(axis=-1), 2)
    x = problem.concepts
    assert abs(x["x0"].corr(x["x1"])) < 0.1 and problem.truth["x2"] == 0
    assert np.mean((x["x0"] + x["x1"] > 0) == problem.y) > 0.98
    assert problem.truth["x1"] == pytest.approx(0.5, abs=0.01)
    assert problem.moves["x1"] == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.long
def test_a_sample_of_the_test_beds_rules_does_not_regress():
    numbers = [n for n in range(600, 650) if n % 10 >= 7]
    problems = {n: testbed.draw("developed", n, None) for n in numbers}
    records = [r | {"number": n} for n, one in problems.items() for r in outputs.score(one)]
    found = outputs.summarise(pd.DataFrame(records))
    assert found["a null used"] < 0.1 and found["covers"] >= 0.93 and found["inputs used"] >= 0.85


@pytest.mark.parametrize("model", ["forest", "smooth"])
def test_a_noisy_copy_of_the_output_does_not_pass_for_an_input(model, rng):
    x = rng.normal(size=(1000, 2))
    score = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 0]
    if model == "forest":
        score = RandomForestRegressor(10, max_depth=6, random_state=0).fit(x, score).predict(x)
    *inputs, copy = findings([*x.T, score + 0.2 * rng.normal(size=1000)], score)
    assert max(one.p_value for one in inputs) < 1e-4
    assert copy.p_value > 0.05 and copy.unique.low == 0


def test_an_interval_takes_in_what_the_fit_gets_wrong(rng):
    """Given the others, a product's sign is a fair coin. No fit of oblique borders is exact."""
    a, b, c, idle = rng.normal(size=(4, 800))
    one = findings([a, b, c, idle], (a + b) * (a - b) * c > 0)[2]
    assert 0.3 < one.unique.low < one.unique.value < BIT - 0.02 < BIT <= one.unique.high + 0.002


@pytest.mark.parametrize("shape", ["period", "checkerboard"])
def test_a_fine_pattern_is_found_by_neighbours(shape, rng):
    a, b, idle = rng.random((3, 2000))
    y = (150 * a % 1 < 0.5) if shape == "period" else (7 * a % 1 < 0.5) ^ (7 * b % 1 < 0.5)
    first, _, last = findings([a, b, idle], y)
    assert first.p_value < 1e-3 and first.unique.low <= BIT <= first.unique.high + 0.002
    assert 3 * last.p_value > 0.05


def test_an_input_of_a_small_table_need_not_beat_the_error_that_it_cannot_mend(rng):
    """It owes nothing to the other columns. One that they determined could mend all of it."""
    x = rng.normal(size=(5, 350))
    y = np.sign(x[:4] - 0.2).sum(axis=0) + np.sign(x[0] * x[1]) * np.sign(x[2] - 0.5)
    with assess.studying(Grid([*map(Column.of_numbers, x)], Outcome(y[:, None], 0))) as study:
        study.leave_out([frozenset({i}) for i in range(5)])
        without, within = study.best(study.every - {3}), study.best(study.every)
        alike = independence.tested(study, Concept((3,)), without, within).overlaps
    copy = [alike[0]._replace(shared=alike[0].shared._replace(mean=np.array(20.0)))]
    own, copied = (independence._beyond_mending(study, without, within, o) for o in (alike, copy))
    assert own.below < own.value / 10 and own.p_value(None) < 1e-3
    assert copied.below == pytest.approx(without.optimism + within.loss.above)


def test_holms_correction_is_that_worked_by_hand():
    assert holm([0.04, 0.001, 0.03, 0.6]) == pytest.approx([0.09, 0.004, 0.09, 0.6])


def test_a_sparse_table_of_many_classes_is_neither_overstated_nor_cleared(rng):
    """Learners follow a random table badly, and cannot find one that has a row in few cells."""
    a, b, *idle = rng.integers(7, size=(4, 900))
    table = rng.integers(10, size=(7, 7))
    columns = [Column(one, 7) for one in (a, b, *idle)]
    found = assess.conditional_information(Outcome(table[a, b], 10), columns)
    for one, rows in zip(found, (table.T, table), strict=False):
        true = np.mean([pij.information.entropy(np.bincount(row)) for row in rows])
        assert one.unique.low <= true <= one.unique.high < true + 0.15
    whole = rng.integers(10, size=(7,) * 4)[a, b, *idle]
    found = assess.conditional_information(Outcome(whole, 10), columns, [0])
    assert found[0].unique.high > 1.4 and not found[0].negligible


def test_where_a_table_is_exact_the_learners_errors_convict_nothing(rng):
    """They miss the rare values, which a null column goes with."""
    a, b = rng.integers(3, size=1200), np.minimum(rng.geometric(0.6, 1200), 6) - 1
    near = np.minimum(b + rng.integers(2, size=1200), 6)
    columns = [Column(a, 3), Column(b, 6), Column(near, 7), Column.of_numbers(rng.random(1200))]
    with assess.studying(Grid(columns, Outcome(6 * a + b, 18))) as study:
        found = assess.uniques(study, [Concept((i,)) for i in range(4)])
        assert np.mean(np.abs(study.residuals(study.fit(study.every))) > 1e-9) < 0.01
    assert [one.p_value < 0.01 for one in found] == [True, True, False, False]


def test_a_rare_class_in_a_cell_does_not_convict_a_null_vector():
    """The test takes half of the rows, and that half of a cell may lack the class."""
    problem = families.draw("vectors", 50_009)
    (a, b, x), y = problem.concepts.values(), np.unique(problem.y, return_inverse=True)[1]
    concepts = [Column(a, 2), Column(b, 2), x.astype(np.float32)]
    (found,) = assess.conditional_information(Outcome(y, 5), concepts, [2])
    assert not problem.truth["c"]["unique"] and found.p_value > 0.05


def test_the_test_within_strata_keeps_its_level_for_a_rare_class(rng):
    strata, p_values = Cells(np.arange(300) % 3, 3), []
    for _ in range(400):
        y = (rng.random((1, 300)) < 0.02 + 0.2 * (strata.of_row == 0)).astype(float)
        x = rng.normal(size=(4, 300)) * (1 + strata.of_row) + 5 * strata.of_row
        p_values.append(significance.within_strata(y, x, strata).p_value)
    assert 0.02 < np.mean(np.less(p_values, 0.05)) < 0.08
    assert significance.within_strata(y, x + 2 * y, strata).p_value < 1e-6


def test_a_start_that_lacks_an_input_is_the_network_with_that_input_at_zero(rng):
    net, x = network.Network(rng.normal(size=(4, 3)), rng.normal(size=(7, 2))), rng.random((9, 4))
    kept = np.array([0, 2, -1])
    np.testing.assert_allclose(net.of_inputs(kept)(x[:, kept]), net(x * [1, 0, 1, 1]))


def test_unused_needs_the_others_to_suffice(rng):
    """Nothing can tell a pattern finer than the rows from noise, so neither clears a number."""
    a, b = rng.random((2, 1500))
    flag = a > 0.5
    fine, noisy = flag & (1e6 * b % 1 < 0.5), flag & (rng.random(1500) < 0.5)
    verdicts = [pij.measure({"flag": flag, "b": b}, y).verdicts["b"] for y in (fine, noisy, flag)]
    assert verdicts == ["cannot tell", "cannot tell", "unused"]
    # A table that is counted has nowhere to hide a pattern.
    assert pij.measure({"flag": flag, "b": b > 0.5}, noisy).verdicts["b"] == "unused"


@pytest.mark.parametrize("effect", ["slope", "bend", "product"])
def test_a_slight_effect_on_a_noisy_target_is_found(effect, rng):
    a, b = rng.normal(size=(2, 2000))
    logit = b + 0.35 * {"slope": a, "bend": a**2 - 1, "product": a * b}[effect]
    found = findings([a, b], rng.random(2000) < special.expit(logit))[0]
    assert found.p_value < 0.01 and 0 < found.unique.low < 0.02


def test_any_rising_function_of_a_score_gives_the_same_reliance(rng):
    a, b, noise = rng.normal(size=(3, 600))
    score = 5 * (a + 0.3 * noise) - 10  # Its sigmoid is lost in single precision.
    first, *others = (
        pij.measure({"a": a, "b": b}, y).reliance for y in (score, special.expit(score), score**3)
    )
    assert others == [first, first]


def test_a_model_that_is_harder_to_fit_is_not_said_to_rely_less(rng, tmp_path):
    a, b = rng.random((2, 800))
    easy, hard, blind = (
        pij.measure({"a": a, "b": b}, y) for y in (a > 0.5, 1e5 * a % 1 > 0.5, b > 0.5)
    )
    pij.save(hard, tmp_path / "hard")
    for first, second in [(easy, hard), (pij.load(tmp_path / "hard"), easy)]:
        assert pij.contrast(first, second)["a"].low <= 0 <= pij.contrast(first, second)["a"].high
    assert pij.contrast(easy, blind)["a"].low > 0.6


def test_an_exact_score_has_no_upper_bound_and_is_still_reported(rng, tmp_path):
    a, b = rng.random((2, 600))
    first, second = (pij.measure({"a": a, "b": b}, np.sin(k * a) + b) for k in (100, 120))
    assert first.reliance["a"].unique.high == np.inf
    found = pij.contrast(first, second)
    assert found["a"][1:] == (-np.inf, np.inf)
    same = pij.contrast(first, pij.measure({"a": a, "b": b}, np.exp(np.sin(100 * a) + b)))
    assert all(-0.01 < one.low < one.value == 0 < one.high < 0.01 for one in same.values())
    for result in (first, found):
        result.to_html(tmp_path / f"{type(result).__name__}.html")
    assert found.to_dict()["differences"]["a"]["low"] is None


@pytest.mark.parametrize("codes", [250, 600])
def test_a_column_of_rare_values_keeps_its_credit(codes, rng):
    """With 600, most would be pooled and none is common."""
    code = rng.integers(codes, size=1500)
    town = np.where(rng.random(1500) < 0.7, code % 4, rng.integers(4, size=1500))
    approved = (np.arange(codes) % 4 + rng.normal(size=codes))[code] > 1.5
    table = pd.DataFrame({"shop": [f"s{i}" for i in code], "town": np.array([*"nesw"])[town]})
    reading = pij.measure(table, approved)
    assert "pooled" in reading.columns["shop"]
    assert reading.verdicts["shop"] == "used" and reading.verdicts["town"] != "used"


def test_the_headline_speaks_only_of_what_was_measured(rng):
    a, b = rng.integers(2, size=(2, 500))
    assert "(0.69 nats)." in pij.measure({"a": a}, a).finding
    assert "beyond the other concepts measured" in pij.measure({"a": a, "b": b}, a).finding


def test_a_used_concept_shows_that_the_rows_line_up(rng):
    """The effect is significant, and too slight for the held-out rows to show."""
    used = 0
    for _ in range(8):
        kind = rng.integers(6, size=3000)
        reading = pij.measure({"kind": kind}, rng.random(3000) < 0.15 + 0.06 * (kind < 2))
        if reading.verdicts["kind"] == "used":
            used += 1
            assert "unpredictable" not in {doubt.code for doubt in reading.warnings}
    assert used >= 4


def test_with_two_concepts_a_share_is_half_way(rng):
    a, b, noise = rng.normal(size=(3, 500))
    for one in pij.measure({"a": a, "b": a + b}, np.tanh(a + 0.1 * b + noise)).reliance.values():
        assert one.share.value == pytest.approx((one.alone.value + one.unique.value) / 2)


def test_a_slow_run_shows_progress_on_a_terminal(rng, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("pij._base.progress._SILENT_SECONDS", 0)
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    x = rng.normal(size=(2, 200))
    pij.measure({"a": x[0], "b": x[1]}, x[0] > 0)
    assert "Finding the codes" in terminal.getvalue() and "reliance: 1 fits" in terminal.getvalue()


@pytest.mark.parametrize("classes", [2, 3])
def test_on_a_noisy_linear_target_the_network_loses_little_to_logistic_regression(classes, rng):
    x = np.c_[rng.normal(size=(9000, 3)), np.ones(9000)].astype(np.float32)
    y = np.argmax(x @ rng.normal(size=(4, classes)) + rng.gumbel(size=(9000, classes)), axis=1)
    marks = np.eye(classes, dtype=np.float32)[y, classes == 2 :]
    own, new = slice(3000), slice(3000, None)
    found = network.probabilities(network.train(x[own], marks[own], True, 30, 0)(x[new]))
    best = LogisticRegression().fit(x[own], y[own]).predict_proba(x[new])
    assert log_loss(y[new], found) < log_loss(y[new], best) + 0.015


def test_the_covariance_test_has_its_level_and_takes_off_only_a_bias_that_helps(rng):
    outcome, p_values = Outcome(np.zeros((400, 1)), 0), []
    for target, concept in rng.normal(size=(400, 2, 1, 400)):
        p_values.append(significance.covariance(target, concept, np.zeros(1), outcome).p_value)
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.08
    total = np.sum(target * target, keepdims=True)
    plain, helped, hindered = (
        significance.covariance(target, target, share * total, outcome).statistic
        for share in (0, 0.5, -0.5)
    )
    assert plain == hindered == pytest.approx(total.item() ** 2 / np.sum(target**4))
    assert helped == pytest.approx(plain / 4)


@pytest.mark.parametrize("output", ["predict", "predict_proba"])
def test_what_predicts_a_forests_training_labels_is_not_called_used(output, rng):
    x, unseen = rng.integers(70, size=(1500, 2)) / 7, rng.normal(size=1500)
    forest = RandomForestClassifier(30, random_state=0).fit(x, unseen + x[:, 0] / 5 > 1)
    y = getattr(forest, output)(x).reshape(1500, -1)[:, -1]
    assert np.corrcoef(y, unseen)[0, 1] > 0.5
    concepts = {"a": x[:, 0], "b": x[:, 1], "unseen": unseen}
    assert pij.measure(concepts, y).verdicts["unseen"] == "cannot tell"
    noisy = unseen + x[:, 0] / 5 + rng.normal(size=1500) > 1
    assert pij.measure(concepts, noisy).verdicts["unseen"] == "used"


def test_a_concept_in_doubt_has_no_upper_end_where_the_score_may_be_exact(rng):
    a, b, noise = rng.normal(size=(3, 500))
    found = pij.measure({"a": a, "b": b, "twin": b + 0.15 * noise}, a + b).reliance["twin"]
    assert found.verdict == "cannot tell" and found.unique.high == np.inf


def test_a_category_that_a_score_gives_away_has_an_interval_above_zero(rng):
    """The truth is its entropy. A Gaussian's gain overshoots that, and so bounds nothing."""
    flag, other = rng.random(2000) < 0.5, rng.normal(size=2000)
    score = np.tanh(other) + 3 * flag
    found = pij.measure({"flag": flag, "other": other}, score).reliance["flag"]
    assert found.verdict == "used" and 0.01 < found.unique.low <= np.log(2) <= found.unique.high
