"""Planted factors come out whole, and nothing comes out where nothing is planted."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import normalized_mutual_info_score

import pij
from benchmarks.discovery import peers, problems


def assert_found(found, *factors):
    assert len(found.concepts) == len(factors), found
    for factor in factors:
        assert max(normalized_mutual_info_score(factor, v) for v in found.concepts.values()) > 0.9


def codes(found):
    return {doubt.code for doubt in found.warnings}


TARGETS = {
    "an AND": lambda a, b, c: a & b,
    "an XOR of both": lambda a, b, c: a ^ b,
    "an XOR of both and a named concept": lambda a, b, c: a ^ b ^ c,
    "four classes": lambda a, b, c: 2 * a + (b ^ c),
    "a number": lambda a, b, c: a + 0.7 * b + c + 0.2 * np.sin(np.arange(len(a))),
}


@pytest.mark.parametrize("name", TARGETS)
def test_two_factors_come_apart_and_an_idle_one_stays_in(name, plant):
    a, b, c, idle = (plant.flag() for _ in range(4))
    found = pij.discover({"c": c}, TARGETS[name](a, b, c), rest=plant.embedded(a, b, c, idle))
    assert_found(found, a, b)
    assert not codes(found) & {"restates_target", "restates_concept", "inseparable"}


def test_a_faint_rare_factor_under_an_xor_and_its_nats(planter, rng):
    plant = planter(rng, 3000)
    rare, c = plant.flag(0.05), plant.flag()
    rest = rng.normal(size=(3000, 80)) / np.arange(1, 81) ** 0.5
    rest[:, 0], rest[:, -1] = c + 0.1 * rest[:, 0], 0.01 * (rare + rng.normal(size=3000) / 10)
    found = pij.discover({"c": c}, rare ^ c, rest=rest @ np.linalg.qr(rng.normal(size=(80, 80))).Q)
    assert_found(found, rare)
    truth = pij.information.entropy([5, 95])
    for nats in (found.details["found 1"].nats["target"], found.missing["target"]):
        assert nats.low < truth < nats.high < nats.low + 0.1
    assert found.left["target"].high < 0.02


def test_every_order_of_tasks_gives_size_and_shape(planter, rng):
    """Each of the six kinds has its own point, so only the tasks say how they divide."""
    plant = planter(rng, 2500)
    large, shape, red = plant.flag(), rng.integers(3, size=2500), plant.flag()
    rest = plant.embedded(3 * large + shape, noise=0.07)
    tasks = {
        "large sphere": large & (shape == 0),
        "red cube": red & (shape == 1),
        "cylinder, not red": (1 - red) & (shape == 2),
        "small red": red & (1 - large),
    }
    first = pij.discover({"red": red}, tasks, rest=rest)
    assert_found(first, large, shape)
    for order in [*itertools.permutations(tasks)][7::8]:
        again = pij.discover({"red": red}, {name: tasks[name] for name in order}, rest=rest)
        assert [*again.missing] == [*order]
        np.testing.assert_equal(again.concepts, first.concepts)


def test_factors_that_are_bits_of_the_vector_come_apart_too(plant, rng):
    bits = rng.integers(2, size=(plant.rows, 12))
    a, b, c = bits[:, 3], bits[:, 7], plant.flag()
    assert_found(pij.discover({"c": c}, {"one": a ^ c, "both": a & b}, rest=bits), a, b)


def test_tasks_tell_apart_two_factors_that_agree_in_nearly_all_rows(planter, rng):
    plant = planter(rng, 3000)
    a, c = plant.flag(), plant.flag()
    b = plant.noisy(a, 0.05)
    rest = plant.embedded(a, b, c, noise=0.07)
    found = pij.discover({"c": c}, {"one": a ^ c, "other": b & c}, rest=rest)
    assert_found(found, a, b)
    assert "inseparable" in codes(found)


def test_the_values_of_one_factor_are_one_concept(plant, rng):
    five, c = rng.integers(5, size=plant.rows), plant.flag()
    assert_found(pij.discover({"c": c}, (five + c) % 5, rest=plant.embedded(five, c)), five)


def test_two_factors_with_no_gap_in_one_task_cannot_be_told_apart(plant, rng):
    rest = rng.normal(size=(plant.rows, 20))
    score = rest @ rng.choice([-1, 1], 20)
    found = pij.discover({}, plant.noisy(score > 0), rest=rest)
    (one,) = found.details.values()
    assert (one.kind, one.restates) == ("blend", "target")
    assert abs(np.corrcoef(found.concepts["found 1"], score)[0, 1]) > 0.7
    assert {"inseparable", "restates_target", "undescribed"} <= codes(found)


@pytest.mark.parametrize("where", ["images", "vectors"])
def test_a_mark_is_not_blended_with_what_else_a_decision_needs(where, plant):
    """One line through the pixels would predict the decisions better than the mark does."""
    mark, images = plant.flag(0.6), plant.rng.random((plant.rows, 8, 8))
    images[mark == 1, :2, :2] += 2
    score = 2 * mark - 1 + 4 * (images[:, 4:] - 0.5).mean(axis=(1, 2)) * 3
    given = {"rest": images}
    if where == "vectors":
        given = {
            "rest": images.reshape(-1, 64) @ plant.rng.normal(size=(64, 64)),
            "describe": images,
        }
    found = pij.discover({}, score > 0, **given)
    np.testing.assert_equal(found.concepts, {"found 1": mark})
    assert "the top left (rows 0 to 1, columns 0 to 1) is over" in found.finding
    assert found.left["target"].low > 0 and not found.warnings


def test_two_rare_factors_are_not_given_as_one_and_their_union(planter, rng):
    plant = planter(rng, 4000)
    a, b = plant.flag(0.05), plant.flag(0.05)
    tasks = {"one": plant.noisy(a, 0.1), "either": plant.noisy(a | b, 0.1)}
    assert_found(pij.discover({}, tasks, rest=plant.embedded(a, b, noise=0.07)), a, b)


def test_it_prints_its_finding_and_one_table(plant):
    a, c = plant.flag(0.3), plant.flag()
    found = pij.discover({"c": c}, a ^ c, rest=plant.embedded(a), candidates={"metal": a == 1})
    finding, gap, header, line, note, worst = repr(found).splitlines()
    assert (finding, gap) == (found.finding, "") and worst == found.slices[0].sentence
    assert finding == "One new concept matters to “target”: whether metal is “True”."
    assert "nats added" in header and f"{found.details['found 1'].nats['target'].low:.3f}" in line
    page = found._repr_html_()
    assert page.index(finding) < page.index(note) < page.index("<h2>")


def test_a_target_or_a_mislabelled_concept_is_reported_as_restated(plant):
    a, b = plant.flag(), plant.flag()
    rest = plant.embedded(a, b)
    again = pij.discover({"b": b}, a, rest=rest)
    assert again.descriptions["found 1"].startswith("It restates 'target'.")
    again = pij.discover({"a": plant.noisy(a, 0.1)}, plant.noisy(a, 0.1), rest=rest)
    assert again.details["found 1"].restates == "a" and "restates_concept" in codes(again)
    twin = plant.noisy(a, 0.1)  # As close to it, and with a direction of its own.
    other = pij.discover({"a": a}, plant.noisy(twin, 0.2), rest=plant.embedded(a, twin))
    assert other.details["found 1"].restates is None


def test_mistakes_lead_to_the_slice_where_a_model_fails(plant):
    hard = plant.flag(0.1)
    wrong = np.where(hard, plant.flag(0.6), plant.flag(0.05))
    assert_found(pij.discover(None, wrong, rest=plant.embedded(hard, plant.flag())), hard)


def test_nothing_is_invented(planter):
    runs = []
    for seed in range(12):
        plant = planter(np.random.default_rng(seed), 600)
        c, age = plant.flag(), plant.rng.normal(size=600)
        rest = plant.embedded(c, plant.flag(), plant.flag(0.1)) + 0.2 * age[:, None]
        y = [plant.noisy(c, 0.2), np.sin(3 * age) > 0, age**2 * c + plant.flag()][seed % 3]
        runs.append(pij.discover({"c": c, "age": age}, y, rest=rest))
    assert not any(found.concepts for found in runs)
    assert runs[0].assign(rest) == {} and repr(runs[0]).startswith("No new concept")
    assert runs[0].left["target"].high > 0.4 and "unexplained" in codes(runs[0])


@pytest.mark.parametrize("told", [True, False])
def test_groups_and_copies_are_not_learned_by_heart(told, plant, rng):
    owner = rng.integers(60 if told else 400, size=plant.rows)
    rest = rng.normal(size=(400, 100))[owner] + told * 0.1 * rng.normal(size=(plant.rows, 100))
    y = rng.integers(2, size=400)[owner]
    found = pij.discover({}, y, rest=rest, groups=owner if told else None)
    assert not found.concepts and not {*owner[found.searched]} & {*owner[found.held_out]}


def test_held_out_targets_only_confirm(plant):
    a, c, test = plant.flag(), plant.flag(), plant.flag(0.3) == 1
    rest, y = plant.embedded(a, c), a ^ c
    found = pij.discover({"c": c}, y, rest=rest, test=test)
    assert np.array_equal(found.held_out, test) and np.array_equal(found.searched, ~test)
    weaker = pij.discover({"c": c}, np.where(test, plant.noisy(y, 0.25), y), rest=rest, test=test)
    np.testing.assert_equal(weaker.concepts, found.concepts)
    assert weaker.missing["target"].value < 0.25 < 0.6 < found.missing["target"].value
    refused = pij.discover({"c": c}, np.where(test, plant.flag(), y), rest=rest, test=test)
    assert not refused.concepts and "unconfirmed" in codes(refused)


def test_rows_beyond_the_sample_or_without_a_target_get_values(plant, monkeypatch):
    monkeypatch.setattr("pij._discovery.confirm.MOST_ROWS", 900)
    monkeypatch.setattr("pij._discovery.confirm._LEAST_STUDIED", 100)
    a, b, c = (plant.flag() for _ in range(3))
    half = plant.flag() == 1
    tasks = {"one": np.where(half, a ^ c, np.nan), "other": np.where(plant.flag(), b & c, np.nan)}
    found = pij.discover({"c": c}, tasks, rest=plant.embedded(a, b, c))
    assert np.sum(found.searched | found.held_out) == 900
    assert_found(found, a, b)


def test_found_concepts_go_on_to_measure_intervene_and_discover(plant):
    a, b, c = (plant.flag() for _ in range(3))
    rest = plant.embedded(a, b, c)
    found = pij.discover({"c": c}, a & c, rest=rest)
    concepts = {"c": c} | found.concepts
    assert pij.measure(concepts, a & c).reliance["found 1"].verdict == "used"
    weights = np.linalg.lstsq(np.c_[rest, np.ones(len(a))], 20 * a - 10.0)[0]
    effects = pij.intervene(lambda x: x @ weights[:-1] + weights[-1], rest, concepts)
    assert effects.flips["found 1"].value > 0.9 and effects.flips["c"].value < 0.05
    assert [*pij.discover(concepts, a ^ b, rest=rest).concepts] == ["found 2"]


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(-6, 6), st.floats(-1e3, 1e3), st.floats(0.1, 0.9))
def test_units_and_offsets_do_not_matter(planter, seed, power, offset, share):
    plant = planter(np.random.default_rng(seed), 800)
    a, c = plant.flag(share), plant.flag()
    rest = (plant.embedded(a, c, noise=0.07) + offset) * 10.0**power
    found = pij.discover({"c": c}, plant.noisy(a ^ c), rest=rest)
    assert_found(found, a)
    np.testing.assert_equal(found.assign(rest[::-1])["found 1"], found.concepts["found 1"][::-1])


@pytest.mark.parametrize("case", ["alone", "in groups", "beside a class", "beside a vector"])
def test_a_number_is_explained_where_no_column_is_named(case, plant):
    factor = plant.flag()
    loss = 2.0 * factor + plant.rng.normal(size=plant.rows)
    concepts = {"v": plant.rng.normal(size=(plant.rows, 6))} if case == "beside a vector" else {}
    target = {"loss": loss, "wrong": plant.noisy(factor)} if case == "beside a class" else loss
    groups = np.arange(plant.rows) // 5 if case == "in groups" else None
    assert_found(pij.discover(concepts, target, rest=plant.embedded(factor), groups=groups), factor)


def test_a_number_that_is_noise_gives_nothing_where_no_column_is_named(plant):
    noise = plant.rng.normal(size=plant.rows)
    assert not pij.discover({}, noise, rest=plant.embedded(plant.flag())).concepts


def test_all_three_values_of_a_concept_are_found_from_one_noisy_task():
    problem = problems.draw(6018)
    assert problem.kinds == ["three values"] and len(problem.tasks) == 1
    (found,) = pij.discover(problem.concepts, problem.tasks, rest=problem.rest).concepts.values()
    assert len(np.unique(found)) == 3 and peers.best_match(problem.factors[0], [found]) > 0.95
