"""A table's column means the same to `measure`, the loop and a decoder, and keeps that meaning."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import pij
from pij import infoexplain
from pij._inputs import arrays, frames, intake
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
    table, x = frames.understand(frame, "y", None, None, None, None), frame.drop(columns="y")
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


def test_integers_in_a_mapping_are_categories_with_a_warning_until_a_kind_is_stated():
    def ranked(**options):
        named = {"e": {"price": HOUSES["price"]}}
        return infoexplain.compare(named, DEAR, seeds=1, controls=False, **options)

    assert "kinds={'price': 'continuous'}" in ranked().warnings[-1].message
    stated = ranked(kinds={"price": "continuous"})
    assert stated.consistency["e"]["tree"] > 0.98 and "price" not in str(stated.warnings)
    with pytest.raises(ValueError, match="kinds= names 'prize'"):
        ranked(kinds={"prize": "continuous"})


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
    with pytest.raises(ValueError, match="'price' is missing in row 1"):
        pij.encode(known, new.assign(price=[5, None]))
    with pytest.raises(ValueError, match="'Jena', a category that earlier steps never saw"):
        pij.encode(known, new.assign(town="Jena"))


def test_a_column_that_is_named_is_never_left_out_or_pooled():
    known = pij.give(pij.start(1), "owner", HOUSES[["owner"]])
    assert known.partitions["owner"].space.width == N


def test_a_field_that_was_learned_from_arrays_stays_as_it_was():
    x = {"price": HOUSES["price"].to_numpy(), "town": np.array(["NA", " b", "B"] * (N // 3))}
    known = pij.give(pij.give(pij.start(1), "price", x), "town", x)
    np.testing.assert_equal(pij.encode(known, pd.DataFrame(x)), pij.encode(known, x))


def test_the_loop_warns_where_its_target_would_be_a_number_in_a_table(rng):
    x, y = HOUSES[["rooms"]], rng.integers(20, 70, N)
    (doubt,) = intake.take(x, (), y=y).doubts
    assert "50 different integers and was read as classes" in doubt.message
    assert not intake.take(x, (), {"target": "continuous"}, y=y).doubts
    assert not intake.take(x, (), y=y % 5).doubts
