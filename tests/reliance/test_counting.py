"""The solver that counts: its codes, its warnings, and all that a reading offers."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pij
from benchmarks import problems
from pij._counting.cells import Cells
from pij._inputs import scaling
from pij._solvers.counting.predictor import CountingPredictor
from pij._steps import measure
from pij.cli import main
from pij.information import entropy

N = 4000
BIT = np.log(2)
_rng = np.random.default_rng(15)
X = _rng.normal(size=(12, N))
A, B, C = _rng.integers(2, size=(3, N))
LUCK = _rng.random(N)


def codes(reading):
    return {doubt.code for doubt in reading.warnings}


def nats(reading):
    return [each[0] for each in reading.nats.values()]


@pytest.mark.parametrize("seed", range(20))
def test_it_reads_enumerated_answers_and_compiles_nothing(seed, compilations, monkeypatch):
    monkeypatch.setattr("pij._readings.reliance_estimation.MOST_ROWS", 1000)  # `nats` takes all.
    problem = problems.random_problem(seed)
    reading = pij.measure(problem.concepts, problem.y, seeds=2)
    np.testing.assert_allclose(nats(reading), list(problem.truth.values()), atol=0.03)
    assert compilations == [] and reading.warnings == []


@pytest.mark.parametrize(
    ("concepts", "y", "expected"),
    [
        (X, (X[0] > 0) ^ (X[1] > 0) ^ (X[2] > 0), [BIT] * 3 + [0] * 9),
        (X > 0, (X[:4] > 0).sum(axis=0) % 2, [BIT] * 4 + [0] * 8),
        (X[:8] > 0, (X[:6] > 0).sum(axis=0) % 2, [BIT] * 6 + [0] * 2),
        (X > 0, 1 / (1 + np.exp(-np.sign(X[1:]).sum(axis=0) / 2)) > LUCK, [0] + [BIT] * 11),
        (X[:2], np.abs(X[0] - 1) < 0.3, [entropy([0.145, 0.855]), 0]),
        (X[:2], (X[0] > 0) ^ (LUCK < 0.2), [BIT, 0]),
        ([(LUCK * 300).astype(int), B], (LUCK * 300).astype(int) % 2 ^ B, [BIT, BIT]),
    ],
    ids=[
        "xor of numbers",
        "xor of 4",
        "xor of 6",
        "11 that add",
        "band",
        "noisy cut",
        "300 values",
    ],
)
def test_it_finds_interactions_sums_and_cuts_among_many_columns(concepts, y, expected, monkeypatch):
    monkeypatch.setattr("pij._reliance.assess.shapley", lambda *_: {})  # It takes the most time.
    reading = pij.measure({str(i): column for i, column in enumerate(concepts)}, y)
    np.testing.assert_allclose(nats(reading), expected, atol=0.03)
    assert [one.verdict == "used" for one in reading.reliance.values()] == [e > 0 for e in expected]
    assert reading.score[0] > reading.ceiling[0] - 0.03


@pytest.mark.parametrize("wild", [999_999, -1e30])
def test_wild_values_erase_neither_a_concept_nor_the_target(wild):
    x, y = X[0].copy(), X[0] + X[1]
    x[:3] = y[3:6] = wild
    assert nats(pij.measure({"x": x, "b": B}, (X[0] > 0) & B)) == pytest.approx([BIT] * 2, abs=0.02)
    reading = pij.measure({"x": x}, y)
    assert reading.reliance["x"].unique.value == pytest.approx(BIT / 2, abs=0.04)
    assert codes(reading) == {"wild_target", *(["stand_in"] if wild == 999999 else [])}


@pytest.mark.parametrize("shared", [False, True])
def test_networks_see_the_usual_values_at_their_usual_scale(shared):
    x = X[:3].T.copy()
    x[:3, 0], x[:, 2] = 999_999, LUCK < 0.005
    seen = scaling.fit(x, shared).apply(x)
    assert 0.7 < seen[3:, 0].std() < 1.3 and seen.max() == scaling.OUTLIER
    assert np.ptp(seen[:, 2]) > 1  # A rare flag is not wild.


def test_a_weak_effect_is_kept_or_its_loss_is_reported(rng):
    for effect in (0.02, 0.05, 0.1, 0.2):
        for _ in range(5):
            a, b = rng.integers(8, size=2000), rng.integers(2, size=2000)
            reading = pij.measure({"a": a, "b": b}, rng.random(2000) < 0.1 + a / 12 + effect * b)
            kept = reading.nats["b"][0] > 0.6
            assert kept or effect < 0.2
            assert (
                kept
                or reading.reliance["b"].verdict != "used"
                or "lost_distinction" in codes(reading)
            )
            assert reading.nats_interval["b"][0, 1] >= BIT


def test_merged_values_that_plainly_differ_are_reported():
    a = 2 * A + B
    reading = pij.measure({"a": a}, np.where(LUCK < 0.15, B, A), tolerance=0.3)
    assert nats(reading) == pytest.approx([BIT], abs=0.01) and "lost_distinction" in codes(reading)
    assert reading.nats_interval["a"][0, 1] > 2 * BIT - 0.01


def test_a_zero_is_sure_only_where_the_target_is_settled():
    exact, noisy = (pij.measure({"a": A, "b": B}, y) for y in (A, A ^ (LUCK < 0.1)))
    assert exact.nats_interval["b"][0].tolist() == [0, 0] and exact.reliance["b"].unique.high > 0
    assert noisy.nats["b"][0] == 0 and noisy.nats_interval["b"][0, 1] > 0.69


def test_nats_with_a_score_at_chance_are_doubted():
    reading = pij.measure({"a": A}, LUCK < 0.05 + 0.2 * A)
    assert codes(reading) == {"at_chance"} and reading.reliance["a"].verdict == "used"


def test_many_noisy_concepts_come_with_their_assumption():
    concepts = {str(i): column > 0 for i, column in enumerate(X[:10])}
    assert codes(pij.measure(concepts, (X[0] > 0) ^ (LUCK < 0.2))) == {"many_concepts"}
    assert codes(pij.measure(concepts, X[0] > 0)) == set()


def test_the_users_test_rows_have_no_say_in_the_codes():
    test = np.arange(N) >= N // 2
    reading = pij.measure({"a": A, "b": B}, np.where(test, B, A), test=test)
    assert nats(reading) == pytest.approx([BIT, 0], abs=0.01)
    assert reading.score[0] == pytest.approx(0.5, abs=0.05)


def test_the_score_owes_nothing_to_the_test_rows_labels():
    y = np.where(LUCK < 0.3, B, A)
    reading = pij.measure({"a": A, "b": B, "c": C}, y)
    tested = pij.measure({"a": A}, X[0]).mistakes()
    flipped = np.where(np.isin(np.arange(N), tested), 1 - y, y)
    assert pij.measure({"a": A, "b": B, "c": C}, flipped).score == pytest.approx(1 - reading.score)


def test_the_curve_falls_to_nothing_and_gamma_picks_a_point_of_it():
    concepts, y = {"b": B, "a": A}, np.where(LUCK < 0.2, B, A)
    reading = pij.measure(concepts, y, seeds=2)
    curve = reading.curve
    assert curve.order() == ["a", "b"] and curve.gamma[0, 0] == reading.gamma[0]
    assert (np.diff(curve.loss) > -1e-9).all() and curve.nats["a"][0, -1] == 0
    assert curve.loss[1, 0] == pytest.approx(entropy([1, 4]) / 2, abs=0.06)
    assert nats(pij.measure(concepts, y, gamma=0.2)) == pytest.approx([0, BIT], abs=0.01)


def test_sharpening_merges_symbols_that_differ_only_in_how_sure_they_are():
    y = 1 / (1 + np.exp(-6 * X[0])) > LUCK
    sharp, graded = (pij.measure({"x": X[0]}, y, sharpen=sharpen) for sharpen in (True, False))
    assert sharp.nats["x"][0] < 1.1 < graded.nats["x"][0]


@pytest.mark.parametrize("target", ["rule", "slope", "number"])
def test_a_reading_explains_retests_and_survives_saving(target, rng, tmp_path):
    def draw(rows):
        x = {
            "a": rng.integers(3, size=rows),
            "x": rng.normal(size=rows),
            "z": rng.normal(size=rows),
        }
        ys = {"rule": (x["a"] == 1) & (x["x"] > 0), "slope": x["x"] + x["a"] + x["z"] > 1}
        return x, ys.get(target, x["x"] + x["a"])

    reading, (x, y) = pij.measure(*draw(N), seeds=2), draw(1000)
    pij.save(reading, tmp_path)
    loaded = pij.load(tmp_path)
    again = pij.retest(loaded, x, y)
    assert loaded.to_dict() == reading.to_dict() and loaded._repr_html_() == reading._repr_html_()
    assert again.to_dict() == pij.retest(reading, x, y).to_dict()
    assert again.test_size == 1000 and again.score == pytest.approx(reading.score, abs=0.05)
    assert again.score[0] > 0.85 and again.reliance["x"].verdict == "used"
    effects = [again.example(row, seed=1).effects for row in range(30)]
    assert np.mean([e["x"] for e in effects]) > 0.1
    assert target == "slope" or not np.any([e["z"] for e in effects])
    assert pij.retest(reading, {n: v[:1] for n, v in draw(5)[0].items()}, y[:1]).test_size == 1


def test_a_frame_with_gaps_is_counted_and_a_gap_can_be_what_matters(compilations):
    frame = pd.DataFrame({"x": np.where(A, X[0], np.nan), "z": X[1], "y": (A == 0) | (X[0] > 1)})
    reading = pij.measure(frame, "y")
    assert compilations == [] and reading.score[0] > 0.99
    assert [one.verdict for one in reading.reliance.values()] == ["used", "unused"]
    assert "missing" in reading.distinctions["x"][0]


@pytest.mark.parametrize(
    "option",
    [
        {"solver": "network"},
        {"steps": 5},
        {"batch": 5},
        {"learning_rate": 0.1},
        {"channel": pij.channels.Categorical(4)},
        {"network": pij.networks.MLP((4,))},
        {"head": pij.networks.MLP((4,), 2)},
    ],
    ids=lambda option: next(iter(option)),
)
@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_an_option_that_only_networks_have_selects_them(option, container, monkeypatch):
    assert isinstance(
        pij.measure(container({"x": X[0]}), A, gamma=0.1)._predictor, CountingPredictor
    )
    monkeypatch.setattr(measure, "solve_by_network", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pij.measure(container({"x": X[0]}), A, **option)


@pytest.mark.parametrize(
    ("concepts", "options", "message"),
    [
        ({"a": A}, {"solver": "count"}, "solver must be one of"),
        ({"a": A}, {"solver": "counting", "steps": 5}, "cannot take steps="),
        ({"a": A}, {"solver": "counting", "rest": X.T}, "cannot take a rest"),
        ({"v": X.T}, {"solver": "counting"}, "cannot take the vector 'v'"),
    ],
)
def test_what_counting_cannot_take_is_named(concepts, options, message):
    with pytest.raises(ValueError, match=message):
        pij.measure(concepts, B, **options)


def test_the_command_leads_with_verdicts(tmp_path, capsys):
    pd.DataFrame({"<i>": A, "b": B, "c": C, "copy": C, "y": A}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert (
        main(["interpret", str(tmp_path / "t.csv"), "--target", "y", "--out", str(tmp_path)]) == 0
    )
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["finding"].startswith(
        "“y” relies on “<i>” (0.69 nats beyond the other concepts measured). It has little or no "
        "use for “b”. The "
        "rows cannot tell whether it uses “c” and “copy”."
    )
    assert result["reliance"]["<i>"]["unique"]["value"] == pytest.approx(BIT, abs=0.01)
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")
    assert printed.count("relies on") == printed.count("verdict") == 1 and "drawn" not in printed
    assert page.index("cannot tell</td>") < page.index("nats drawn") and "<i>" not in page


@pytest.mark.parametrize(
    ("verdict", "words"),
    [("unused", "are enough"), ("used", "are not enough"), ("cannot tell", "may or may not be")],
)
def test_whether_the_concepts_are_enough_follows_the_verdict_on_else(verdict, words):
    reading = pij.measure({"a": A}, A)
    rest = dataclasses.replace(reading.reliance["a"], verdict=verdict)
    reading = dataclasses.replace(
        reading, reliance=reading.reliance | {"else": rest}, named_score=reading.score
    )
    assert f"The concepts {words}" in reading.finding


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 3000)), min_size=1))
def test_crossed_cells_tell_apart_exactly_the_pairs(pairs):
    first, second = (Cells(column, 3001) for column in np.array(pairs).T)
    both = first.cross(second)
    assert both.of_row.tolist() == [sorted(set(pairs)).index(pair) for pair in pairs]
    assert np.array_equal(both.within(first).of_row[both.of_row], first.of_row)
