"""Selection, scoring and warnings, fed by hand or by a solver that counts. Nothing trains."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pij
from pij._inputs import intake
from pij._inputs.examples import divide
from pij._partitions.probes import Dependence
from pij._readings import warnings
from pij._readings.solution import Answers, Code, Predictions, Solution
from pij._readings.task import Task
from pij._solvers.network.sweep import choose
from pij._solvers.settings import Settings
from pij._stats.uncertainty import Mean
from pij._steps import measure as measure_module
from pij._steps import read
from pij.cli import wording
from pij.information import entropy

N = 3000
A, B = np.random.default_rng(2).integers(2, size=(2, N))


def task_of(x, y, groups=None, kinds=None, seeds=(0,)):
    examples = intake.take(x, kinds=kinds, groups=groups)
    return Task.of(examples, divide(examples), y, seeds)


def by_counting(task, cells):
    """The share of each class in each cell of the training rows."""
    counts = np.full((cells.max() + 1, task.outputs), 0.01)
    np.add.at(counts, (cells[task.training], task.target.values[task.training]), 1)
    shares = (counts / counts.sum(axis=1, keepdims=True))[cells]
    shares = np.broadcast_to(shares, (len(task.seeds), *shares.shape))
    return Predictions(shares[:, task.validation], shares[:, task.test])


def solution_of(task, cells, **changes):
    """The partition "a" passes as those cells, which are also the ceiling."""
    count, fit = len(task.seeds), by_counting(task, cells)
    code = Code(np.tile(cells, (count, 1)), np.full((count, 2), entropy(np.bincount(cells))))
    answers = Answers({"a": code}, fit, by_counting(task, 0 * cells), fit)
    points = np.zeros((count, 1))
    curve = pij.Curve(points, {"a": points}, points, points)
    return Solution(
        dataclasses.replace(answers, **changes), points[:, 0], curve, Dependence({}, {})
    )


def counting(tasks, known, codes, settings):
    """A solver that lets "a" through whole."""
    cells = np.unique(codes["a"].ravel(), return_inverse=True)[1]
    return [solution_of(task, cells) for task in tasks]


def measure(x, y, groups=None, kinds=None):
    known = pij.give(pij.start(1), "a", x, kinds=kinds)
    return read.read(known, [task_of(x, y, groups, kinds)], Settings(), counting)[0]


def codes(task, solution):
    return {doubt.code for doubt in warnings.doubts(task, solution, [])}


def test_another_solver_gives_a_whole_reading_and_compiles_nothing(compilations, tmp_path):
    reading = measure({"a": A}, A ^ (np.arange(N) % 10 == 0))
    assert compilations == [] and reading.warnings == []
    assert reading.nats["a"] == pytest.approx(np.log(2), abs=0.01)
    assert reading.log_loss == pytest.approx(entropy([1, 9]), abs=0.08)
    assert len(reading.mistakes()) > 20 and not (reading.mistakes() % 10).any()
    pij.save(reading, tmp_path)
    assert str(pij.load(tmp_path)) == str(reading)
    with pytest.raises(ValueError, match="no fitted model"):
        reading.example(0)


def test_the_interval_of_a_rare_code_covers_its_entropy(rng):
    covered = []
    for _ in range(200):
        a = rng.random(1000) < 0.1
        low, high = measure({"a": a}, a).nats_interval["a"][0]
        covered.append(low < entropy([1, 9]) < high)
    assert 0.9 <= np.mean(covered) <= 0.99


def chosen(task, sweep, tolerance=None):
    predictions = np.concatenate([by_counting(task, cells).validation for cells in sweep])
    nats = np.array([entropy(np.bincount(cells)) for cells in sweep])
    return choose(task, predictions, nats, predictions[0], tolerance)


@given(st.permutations(range(3)))
def test_the_cheapest_point_that_predicts_as_well_is_chosen_wherever_it_lies(order):
    points = [2 * A + B, A, A & B]
    sweep = [points[place] for place in order] + [0 * A]
    assert order[chosen(task_of({"a": A}, A), sweep)] == 1


def test_a_wide_tolerance_gives_up_a_distinction_and_a_useless_sweep_is_closed():
    sweep = [2 * A + B, A, 0 * A]
    task = task_of({"a": A}, 2 * A + B)
    assert [chosen(task, sweep, tolerance) for tolerance in (None, 0.6, 0.8)] == [0, 0, 1]
    assert chosen(task_of({"a": A}, np.arange(N) % 2), sweep) == 2


def test_few_rows():
    (doubt,) = measure({"a": A, "b": B}, A, groups=np.arange(N) // 15).warnings
    assert doubt.code == "few_rows" and "only 30 groups" in doubt.message
    assert measure({"a": A, "b": B}, A, groups=np.arange(N) // 4).warnings == []


def test_few_rows_of_a_class():
    (doubt,) = measure({"a": A, "b": B}, np.where(np.arange(N) < 5, 2, A)).warnings
    assert doubt.code == "few_rows" and "class 2 has only 5 rows" in doubt.message


def test_doubtful_kind():
    codes = np.arange(N) % 25
    assert "doubtful_kind" in [doubt.code for doubt in measure({"a": codes}, A).warnings]
    stated = measure({"a": codes}, A, kinds={"a": "categorical"})
    assert "doubtful_kind" not in str(stated.warnings) and stated.kinds["a"] == "categorical"


@pytest.mark.parametrize(
    ("code", "quiet", "loud"),
    [
        ("seeds_disagree", [[0.6, 0.6], [0.69, 0.69]], [[0.58, 0.58], [0.69, 0.69]]),
        ("loose_bounds", [[0.6, 0.69]] * 2, [[0.58, 0.69]] * 2),
    ],
)
def test_nats_are_doubted_from_a_tenth_apart(code, quiet, loud):
    task = task_of({"a": A}, A, seeds=(0, 1))
    for bounds, expected in [(quiet, set()), (loud, {code})]:
        sent = {"a": Code(np.stack([A, A]), np.array(bounds))}
        assert codes(task, solution_of(task, A, codes=sent)) == expected


@pytest.mark.parametrize(("kind", "least"), [("overlap", 0.05), ("leak", 0.1)])
def test_dependence_must_be_both_large_and_sure(kind, least):
    task = task_of({"a": A}, A)
    for mean, error, expected in [(1.1, 0.3, {kind}), (0.9, 0.01, set()), (1.1, 0.4, set())]:
        found = {"a": Mean(np.array([mean * least]), np.array([error * least]))}
        dependence = Dependence({}, {})._replace(**{kind: found})
        solution = dataclasses.replace(solution_of(task, A), dependence=dependence)
        assert codes(task, solution) == expected


def test_each_control_that_does_better_is_named():
    task = task_of({"a": A}, 2 * A + B)
    better = by_counting(task, 2 * A + B)
    assert codes(task, solution_of(task, A)) == set()
    assert codes(task, solution_of(task, A, ceiling=better)) == {"below_ceiling"}
    assert codes(task, solution_of(task, A, raw=better)) == {"split_lost"}
    cut_short = dataclasses.replace(solution_of(task, A), dependence=Dependence({}, {}, False))
    assert codes(task, cut_short) == {"unsettled"}


def test_a_command_words_a_remedy_with_its_flags_and_drops_those_that_it_lacks():
    task = task_of({"a": A}, 2 * A + B)
    found = warnings.doubts(task, solution_of(task, A, raw=by_counting(task, 2 * A + B)), [])
    reading = dataclasses.replace(measure({"a": A}, A), warnings=found)
    seen, advice = found[0].message.split(" Try ")
    assert advice == "auxiliary=True or a lower gamma= in pij.split."
    assert wording.with_flags(reading).warnings == [
        pij.Doubt("split_lost", f"{seen} Try --auxiliary.")
    ]
    assert list(reading.to_dict()["warnings"][0]) == ["code", "message"]


def test_a_reading_that_retrained_else_is_not_advised_to_do_so():
    task = task_of({"a": A}, 2 * A + B)
    lossy = solution_of(task, A, raw=by_counting(task, 2 * A + B))
    (doubt,) = warnings.doubts(task, dataclasses.replace(lossy, rest=object()), [])
    assert doubt.message.endswith(" Try more steps= or a lower gamma= in pij.split.")


@pytest.mark.parametrize("kind", [None, "pixels", "continuous"])
def test_measure_and_give_make_the_same_partition(kind, rng, monkeypatch):
    x, kinds = {"a": rng.integers(256, size=(N, 2, 3), dtype=np.uint8)}, kind and {"a": kind}

    def stop(known, *_):
        raise LookupError(known)

    monkeypatch.setattr(measure_module, "read", stop)
    with pytest.raises(LookupError) as stopped:
        pij.measure(x, A, kinds=kinds, seeds=1)
    (known,) = stopped.value.args
    assert known == pij.give(pij.start(1), "a", x, kinds=kinds)
    assert not known.partitions["a"].space.pixels
