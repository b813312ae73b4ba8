"""A column means the same to every verb, in every container, and keeps that meaning."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings

import pij
from pij import infoexplain
from pij._inputs import arrays, division, intake, schema, targets
from pij._inputs.examples import divide
from pij._inputs.table import of_arguments
from pij.infoexplain._decoding.columns import Columns
from tests.random_tables import SEEDS, random_table

N = 600
_rng = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "price": _rng.integers(20_000, 90_000, N),
        "age": np.where(_rng.random(N) < 0.2, np.nan, _rng.uniform(0, 90, N)),
        "town": _rng.choice(["Bonn", "bonn", "Ulm", None], N),
        "rooms": _rng.integers(1, 4, N),
        "owner": [f"P{i}" for i in range(N)],
    }
)
DEAR = HOUSES["price"] > 50_000


@settings(max_examples=20)
@given(SEEDS)
def test_every_step_reads_the_same_columns(seed):
    frame = random_table(seed, vectors=True, durations=True)
    table, x = of_arguments(frame, "y"), frame.drop(columns="y")
    examples, decoded = intake.take(x, ()), Columns.of("x", x)
    kinds = {name: column.kind for name, column in table.features.items()}
    assert {name: field.kind for name, field in examples.fields.items()} == kinds
    assert {part.field.name: part.field.kind for part in decoded.parts} == kinds
    for name, column in table.features.items():
        ours, theirs = examples.values[name], arrays.filled(column)
        if column.labels is None:
            np.testing.assert_array_equal(ours, theirs.reshape(len(frame), -1))
        else:
            assert len({*zip(ours, theirs, strict=True)}) == len({*ours}) == len({*theirs})


@settings(max_examples=20)
@given(SEEDS)
def test_a_few_rows_are_read_as_they_were_among_all(seed):
    frame = random_table(seed, durations=True).assign(
        when=lambda f: pd.to_datetime(f.price, unit="D")
    )
    whole = intake.take(frame, (), {"when": "continuous"})
    rows = np.random.default_rng(seed).permutation(len(frame))[: 1 + seed % 4]
    some = intake.take(frame.iloc[rows, ::-1], list(whole.fields.values()), wanted=None)
    np.testing.assert_equal(some.values, {name: v[rows] for name, v in whole.values.items()})


def test_a_price_is_a_number_to_a_decoder_and_what_is_left_out_is_named():
    ranking = infoexplain.compare({"e": HOUSES}, DEAR, x=HOUSES, seeds=1, controls=False)
    assert min(ranking.ability["tree"], ranking.consistency["e"]["tree"]) > 0.98
    assert any("In 'x': 'owner' was left out" in doubt.message for doubt in ranking.warnings)


def test_a_decoder_takes_a_stated_kind_and_keeps_fractions_as_numbers():
    named = {"rooms": HOUSES["rooms"], "part": 0.3 * DEAR}
    assert Columns.of("e", named).names == ["rooms is 1", "rooms is 2", "rooms is 3", "part"]
    assert Columns.of("e", named, kinds={"rooms": "continuous"}).names == ["rooms", "part"]
    with pytest.raises(ValueError, match="kinds= names 'prize'"):
        infoexplain.compare({"e": named}, DEAR, kinds={"prize": "continuous"})


def test_a_decoder_reads_gaps_and_spellings_in_new_rows():
    decisions = HOUSES["age"].isna() & (HOUSES["town"].str.lower() == "bonn")
    with pytest.warns(UserWarning, match="'owner' was left out|'age' is missing"):
        decoder = infoexplain.fit_decoder(HOUSES, decisions)
    assert "age is missing" in decoder.rules()
    new = HOUSES[:3].assign(age=[None, None, 30], town=["BONN ", "Ulm", "Bonn"])
    assert decoder.predict(new).tolist() == [True, False, False]
    assert decoder.counterfactual(new).decisions.tolist() == [False, True, True]


def test_knowledge_of_a_table_is_saved_with_how_to_read_it(tmp_path):
    known = pij.start(1)
    with pytest.warns(UserWarning, match="'owner' was left out"):
        for name in ("price", "age", "town", "rooms"):
            known = pij.give(known, name, HOUSES)
    pij.save(known, tmp_path / "known")
    new = HOUSES[:2].assign(age=[None, 7.0], town=[None, "ULM"], rooms=[3, 1])
    codes = pij.encode(pij.load(tmp_path / "known"), new)
    np.testing.assert_allclose(codes["age"][0], [[HOUSES["age"].median(), 1], [7, 0]])
    towns = np.array(known.partitions["town"].space.categories)
    assert towns[codes["town"][0].argmax(axis=1)].tolist() == ["(missing)", "Ulm"]
    assert known.partitions["rooms"].space.categories == (1, 2, 3)
    with pytest.raises(ValueError, match=r"'price' is missing .* row 1"):
        pij.encode(known, new.assign(price=[5, None]))
    with pytest.raises(ValueError, match="'Jena', a category that earlier steps never saw"):
        pij.encode(known, new.assign(town="Jena"))


def test_a_column_that_is_named_is_never_left_out_or_pooled():
    known = pij.give(pij.start(1), "owner", HOUSES[["owner"]])
    assert known.partitions["owner"].space.width == N


def test_a_field_that_was_learned_from_arrays_stays_as_it_was():
    x = {"price": HOUSES["price"].to_numpy(), "town": np.array(["a", " b", "B"] * (N // 3))}
    known = pij.give(pij.give(pij.start(1), "price", x), "town", x)
    np.testing.assert_equal(pij.encode(known, pd.DataFrame(x)), pij.encode(known, x))


CONTAINERS = {
    "arrays": lambda c: {name: np.asarray(cells) for name, cells in c.items()},
    "lists": lambda c: {name: np.asarray(cells).tolist() for name, cells in c.items()},
    "series": lambda c: dict(pd.DataFrame(c).items()),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
    "records": lambda c: np.rec.fromarrays(list(c.values()), names=list(c)),
}
IDS = np.array([f"id_{'aA'[i % 2]}{i // 2}" for i in range(100)])[np.arange(N) % 100]
FLAG = _rng.random(N) < 0.5
# Each with its number of categories, or 0 if it is a number.
MEANINGS = {
    "30 codes": (_rng.integers(30, size=N), 30),
    "30 ages": (_rng.integers(20, 50, N), 0),
    "150 integers": (1000 + _rng.permutation(N) % 150, 0),
    "120 codes": (_rng.permutation(N) % 120, 120),
    "floats 0, 1, 2": (1.0 * _rng.integers(3, size=N), 3),
    "uneven codes": (_rng.choice(4, N, p=[0.7, 0.05, 0.2, 0.05]), 4),
    "a NaN": (np.r_[np.nan, _rng.normal(size=N - 1)], 0),
    "IDs that differ in case": (IDS, 100),
    "words that differ in case": (_rng.choice(["Bonn", "BONN", "Ulm"], N), 2),
    "long IDs": (2**60 + _rng.integers(7, size=N), 7),
    "padded IDs": (_rng.choice(["007", "07", "7"], N), 3),
}


def _count(account):
    """Of categories, in the words with which a result says how it read a column."""
    account = account.removeprefix("concept; ")
    return 0 if "numbers" in account else int(account.split()[0])


def _width(field):
    return len(field.categories or ())


VERBS = {
    "measure": lambda x: _count(pij.measure(x, FLAG, seeds=1).columns["c"]),
    "give": lambda x: _width(pij.give(pij.start(1), "c", x).partitions["c"].space),
    "intervene": lambda x: _count(pij.intervene(lambda b: b - 0.5, 1.0 * FLAG, x).columns["c"]),
    "discover": lambda x: _count(pij.discover(x, FLAG, rest={"r": ~FLAG}).columns["c"]),
    "fit_decoder": lambda x: _width(infoexplain.fit_decoder(x, FLAG)._columns.parts[0].field),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("column", MEANINGS)
def test_every_verb_finds_one_meaning_in_every_container(column):
    values, categories = MEANINGS[column]
    found = {
        (verb, name): run(container({"c": values}))
        for verb, run in VERBS.items()
        for name, container in CONTAINERS.items()
    }
    assert {key: count for key, count in found.items() if count != categories} == {}


def _without_leaks(reading):
    found = reading.to_dict()
    return found | {"warnings": [w for w in found["warnings"] if w["code"] != "gives_away"]}


def test_the_figures_are_the_same_in_every_container():
    columns = {name: MEANINGS[name][0] for name in ("30 ages", "floats 0, 1, 2", "a NaN")}
    y = (columns["30 ages"] > 33) ^ (columns["floats 0, 1, 2"] == 1)

    def results(x):
        ranking = infoexplain.compare({"e": x}, y, seeds=1, controls=False, groups=IDS)
        return _without_leaks(pij.measure(x, y, seeds=1, groups=IDS)), ranking.to_dict()

    expected = results(columns)
    for name, container in CONTAINERS.items():
        assert results(container(columns)) == expected, name


def _drawn(weights, rows=4000):
    return _rng.choice(len(weights), rows, p=weights / weights.sum())


@pytest.mark.parametrize(
    ("name", "values", "classes"),
    [
        ("y", _rng.integers(30, size=4000), True),
        ("y", _rng.integers(1000, size=2000), True),
        ("y", _drawn(_rng.lognormal(0, 1.5, 150)), True),
        ("y", _drawn(1 / np.arange(1, 61)), True),
        ("y", _rng.choice(50_000, 40)[_drawn(np.ones(40))], True),
        ("y", 1.0 * _rng.integers(50, size=4000), True),
        ("predicted class", _rng.poisson(60, 4000), True),
        ("y", _rng.poisson(60, 4000), False),
        ("y", np.r_[_rng.poisson(30, 1000), [28] * 300], False),
        ("y", _rng.geometric(0.01, 4000), False),
        ("y", _rng.integers(20_000, 90_000, 600), False),
        ("y", 1000 * _rng.integers(20, 90, 4000), False),
        ("age", _rng.integers(30, size=4000), False),
    ],
)
def test_decisions_are_classes_and_amounts_are_numbers(name, values, classes):
    flag, y = np.arange(len(values)) % 2 == 0, pd.Series(values, name=name)
    frame, rows = pd.DataFrame({"flag": flag, name: y}), divide(intake.take(flag))
    kinds = [
        of_arguments({"flag": flag}, y).target.kind,
        of_arguments(frame, name).target.kind,
        targets.as_target(y, rows, None).field.kind,
    ]
    assert kinds == ["categorical" if classes else "continuous"] * 3


@pytest.mark.parametrize(
    "labels",
    [
        IDS,
        np.array(["NA", "na", " na", "x.", "x", "1", "1.0", "ﬁ", "fi", "null"] * (N // 10)),
        2**60 + np.arange(N) % 100,
    ],
)
def test_groups_are_never_merged(labels):
    expected = pd.factorize(labels)[0]
    for name, container in CONTAINERS.items():
        table = container({"g": labels})
        np.testing.assert_array_equal(division.read("g", None, [table]).groups, expected, name)
    np.testing.assert_array_equal(division.read(labels, None).groups, expected)


def test_long_ids_stay_apart_beside_a_missing_one():
    ids = pa.table({"c": [None, *(2**60 + np.arange(N - 1) % 7).tolist()]})
    assert pij.measure(ids, FLAG, seeds=1).columns["c"].startswith("7 categories")


_TEST = np.arange(N) % 100 >= 70
_PLAIN = {"flag": FLAG, "rooms": HOUSES["rooms"].to_numpy()}
_Y = FLAG ^ (_rng.random(N) < 0.2)
_GIVEN = pij.give(pij.start(1), "flag", {"flag": FLAG})
HOLDING_OUT = {
    "measure": lambda x, **o: _figures(pij.measure(x, _Y, seeds=1, **o)),
    "the loop": lambda x, **o: vars(divide(pij._partitions.knowledge.take(_GIVEN, x, **o))),
    "intervene": lambda x, **o: _figures(pij.intervene(lambda b: b - 0.5, 1.0 * _Y, x, **o)),
    "discover": lambda x, **o: _figures(pij.discover(x, _Y, rest={"r": ~_Y}, **o)),
    "compare": lambda x, **o: _figures(infoexplain.compare({"e": x}, _Y, seeds=1, **o)),
}


def _figures(result):
    return {key: value for key, value in result.to_dict().items() if key != "columns"}


@pytest.mark.parametrize("verb", HOLDING_OUT)
def test_groups_and_test_rows_are_given_alike_to_every_verb(verb):
    run, words = HOLDING_OUT[verb], np.where(_TEST, "test", "train")
    expected = run(_PLAIN, groups=IDS, test=_TEST)
    for container in (dict, pl.DataFrame):
        named = container(_PLAIN | {"Who": IDS, "part": words})
        np.testing.assert_equal(run(named, groups="who", test="part"), expected)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(run(_PLAIN, groups=IDS), expected)
    for options, message in [
        ({"groups": IDS, "test": np.arange(N) < 150}, "divide a group"),
        ({"test": np.flatnonzero(np.ones(N))}, "boolean mask"),
        ({"test": np.zeros(N, bool)}, "some rows"),
        ({"groups": IDS[1:]}, "599 rows"),
        ({"groups": np.where(_TEST, None, IDS)}, "missing in row 70"),
        ({"groups": "room"}, "Did you mean 'rooms'"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(_PLAIN, **options)


def test_a_column_of_groups_is_no_input_in_any_later_step(tmp_path):
    frame = pd.DataFrame(_PLAIN | {"who": IDS})
    known = pij.give(pij.start(1), "flag", frame)
    examples = pij._partitions.knowledge.take(known, frame, groups="who")
    assert list(examples.fields) == ["flag", "rooms"]
    history = pij._inputs.examples.remember((), examples, divide(examples))
    known = known.replace(_fields=tuple(examples.fields.values()), _history=history)
    pij.save(known, tmp_path / "known")
    later = pij._partitions.knowledge.take(pij.load(tmp_path / "known"), frame)
    assert list(later.fields) == ["flag", "rooms"]


def test_a_reading_of_a_table_is_tested_on_new_rows_of_it(tmp_path):
    frame = HOUSES.assign(y=np.where(HOUSES["town"].str.lower() == "bonn", "near", "far"))
    pij.save(pij.measure(frame[:400], "y", seeds=1), tmp_path / "reading")
    new = frame[400:].assign(town=frame["town"].str.upper(), price=frame["price"] + 0.5)
    again = pij.retest(pij.load(tmp_path / "reading"), new, new["y"])
    assert (again.test_size, again.score[0]) == (200, 1.0)


def test_many_columns_as_one_field_encode_new_rows(rng):
    columns = {f"e{i}": rng.normal(size=50) for i in range(3)}
    first = schema.read(list(columns.items()))
    field, values = schema.stack("all", [(first.fields[n], first.values[n]) for n in columns])
    again = schema.read([(n, v[:5]) for n, v in reversed(columns.items())], [field])
    np.testing.assert_array_equal(again.values["all"], values[:5])
    assert list(again.fields) == ["all"]


@pytest.mark.parametrize("spellings", [["02139", "10001", "94110"], ["10%", "25%", "70%"]])
def test_a_model_gets_numerals_as_they_were_spelt(spellings, rng):
    x = pd.DataFrame({"code": rng.choice(spellings, N), "income": rng.normal(size=N)})
    effects = pij.intervene(lambda d: np.where(d["code"].isin(spellings), d["income"], -3.0), x, x)
    assert effects.flips["code"].value == 0
    predicted = effects.predict(x, x, "code", spellings[0])
    np.testing.assert_array_equal(predicted.argmax(axis=1), x["income"] > 0)


@pytest.mark.parametrize(
    ("values", "flips"),
    [(["a", "b", None], 2 / 3), (["EU", "AS", "NA"], 2 / 3), ([0.5, 2.5, 7.1, np.nan], 3 / 8)],
)
def test_a_model_that_reads_a_missing_cell_is_not_cleared(values, flips):
    x = pd.DataFrame({"c": values * (1200 // len(values)), "other": np.arange(1200) < 600})
    effects = pij.intervene(lambda d: np.where(d["c"].isna() | (d["c"] == "NA"), 3.0, -3.0), x, x)
    assert effects.flips["c"].value == pytest.approx(flips, abs=0.05)


def test_classes_may_be_spelt_like_missing_cells_or_like_each_other():
    y = np.array(["NA", "Apple", "apple"] * (N // 3))
    stated = pij.measure({"flag": FLAG}, y, seeds=1, kinds={"target": "categorical"})
    assert stated.rows == N and stated.columns["target"].startswith("target; 3 classes")
    guessed = pij.measure({"flag": FLAG}, np.where(y == "NA", "pear", y), seeds=1)
    assert any("were merged" in doubt.message for doubt in guessed.warnings)


def test_retest_takes_rows_that_recur_by_chance_and_refuses_other_units(rng):
    frame = pd.DataFrame({"age": rng.integers(20, 80, 900), "sex": rng.integers(2, size=900)})
    frame["old"] = frame["age"] > 50
    reading, new = pij.measure(frame[:500], "old", seeds=1), frame[500:]
    assert pij.retest(reading, new, "old").score[0] == 1
    with pytest.raises(ValueError, match="other units"):
        pij.retest(reading, new.assign(age=365 * new["age"]), "old")


@pytest.mark.parametrize(
    "spellings", [[" the", "the", "The"], ["250.0", "250.00", "1.1"], ["?", "NA", "ﬁ", "fi"]]
)
def test_a_stated_category_is_taken_as_it_is_spelt_even_in_a_later_give(spellings):
    x = {"flag": FLAG, "c": np.resize(spellings, N)}
    stated = {"c": "categorical"}
    assert _count(pij.measure(x, FLAG, seeds=1, kinds=stated).columns["c"]) == len(spellings)
    known = pij.give(pij.give(pij.start(1), "flag", x), "c", x, kinds=stated)
    assert known.partitions["c"].space.categories == tuple(sorted(spellings))


def test_a_model_that_reads_letter_case_is_not_cleared():
    x = pd.DataFrame({"w": ["Bill"] * 600 + ["bill"] * 24 + ["fee"] * 576})
    effects = pij.intervene(lambda d: np.where(d["w"] == "bill", 3.0, -3.0), x, x)
    assert effects.flips["w"].value == pytest.approx(0.51, abs=0.05)
    assert effects.predict(x, x, "w", "bill").argmax(axis=1).all()


def test_text_that_was_taken_for_a_missing_label_is_named():
    region = np.resize(["NA", "EU", "AS"], N)
    for result in [
        pij.measure({"flag": FLAG}, region, seeds=1),
        pij.intervene(lambda b: b - 0.5, 1.0 * FLAG, {"region": region}),
    ]:
        assert any("'NA' was read as missing" in doubt.message for doubt in result.warnings)


def test_a_decoder_refuses_fractions_among_its_codes():
    levels = 1.0 * (np.arange(N) % 4)
    decoder = infoexplain.fit_decoder({"level": levels}, levels > 1)
    with pytest.raises(ValueError, match="now has fractions"):
        decoder.predict({"level": [0, 2.5]})


def test_retest_takes_its_groups_from_the_column_that_was_named():
    frame = pd.DataFrame({"flag": FLAG, "who": np.arange(N) // 20})
    y = FLAG ^ (frame["who"] % 3 == 0).to_numpy()
    reading = pij.measure(frame[:400], y[:400], groups="who", seeds=1)
    inherited, named = (pij.retest(reading, frame[400:], y[400:], groups=g) for g in (None, "who"))
    alone = pij.retest(reading, frame[400:][["flag"]], y[400:])
    assert inherited.to_dict() == named.to_dict()
    assert np.ptp(named.score_interval) > 2 * np.ptp(alone.score_interval)


def test_an_id_that_lost_its_zeros_is_still_known():
    known = pij.give(pij.start(1), "zip_id", {"zip_id": ["01", "02"] * 50})
    assert pij.encode(known, {"zip_id": [2, 1]})["zip_id"][0].argmax(axis=1).tolist() == [1, 0]
