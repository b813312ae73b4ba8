"""Fitting every decoder to every explanation, and ranking by that (Ganguly and Gupta, Sec. 3)."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.tree import DecisionTreeClassifier

from pij import information
from pij.infoexplain._decoding.columns import SINGLE
from pij.infoexplain._ranking import scores
from pij.infoexplain._ranking.ranking import ABILITY, Ranking
from pij.infoexplain._ranking.scores import Split, Trial
from pij.infoexplain._ranking.warnings import Findings, doubts

_QUICK = ("tree", "c45", "greedy_rule_list")
_MOST_JOBS, _WORTH_PROCESSES = 8, 15  # The second is in seconds, on one core.

Trials = dict[str, dict[str, list[Trial]]]  # Name -> decoder -> one for each seed.


class Input(NamedTuple):
    """What a decoder reads, and the classes that it is to recover."""

    name: str
    table: np.ndarray
    y: np.ndarray
    rounding: np.ndarray | float = SINGLE


def ranking(
    main: list[Input],
    controls: Iterable[Input] | None,
    decoders: dict[str, Any],
    splits: Sequence[Split],
    jobs: int | None,
) -> Ranking:
    """`main` has the explanations, and any inputs under the name of ability."""
    y, fits = main[0].y, len(splits) * (1 if controls is None else 4)
    jobs = jobs or _jobs(decoders, [one.table for one in main], fits)
    trials = _run(itertools.chain(main, controls or ()), decoders, splits, jobs)
    small = {"": DecisionTreeClassifier(max_leaf_nodes=y.max() + 1)}
    few_cuts = _run([] if controls is None else main, small, splits, jobs)
    return _rank([one.name for one in main if one.name != ABILITY], trials, few_cuts, splits, y)


def _jobs(decoders: dict[str, Any], tables: list[np.ndarray], fits: int) -> int:
    """Processes take some seconds to start. A user's classifier may not survive the trip to one."""
    if not all(isinstance(one, str) for one in decoders.values()):
        return 1
    slow = sum(one not in _QUICK for one in decoders.values())
    seconds = fits * sum(table.size * len(decoders) / 1e6 + slow / 4 for table in tables)
    return min(joblib.cpu_count(), _MOST_JOBS) if seconds > _WORTH_PROCESSES else 1


def _run(
    inputs: Iterable[Input], decoders: dict[str, Any], splits: Sequence[Split], jobs: int
) -> Trials:
    names = []

    def tasks() -> Iterator[Any]:
        for name, table, y, rounding in inputs:
            names.append(name)
            for learner, rows in itertools.product(decoders.values(), splits):
                yield joblib.delayed(scores.trial)(learner, table, y, rounding, rows)

    done = iter(joblib.Parallel(n_jobs=jobs)(tasks()))
    return {name: {decoder: [next(done) for _ in splits] for decoder in decoders} for name in names}


def _rank(
    names: list[str], trials: Trials, few_cuts: Trials, splits: Sequence[Split], y: np.ndarray
) -> Ranking:
    def right(name: str, decoder: str) -> list[np.ndarray]:
        return [one.right for one in trials[name][decoder]]

    found = {
        name: {decoder: scores.summarise(some, splits) for decoder, some in by_decoder.items()}
        for name, by_decoder in trials.items()
    }
    means = {name: {d: score.mean for d, score in row.items()} for name, row in found.items()}
    decoders = list(trials[names[0]])
    order = {d: sorted(names, key=lambda name: -means[name][d]) for d in decoders}
    ties = {
        d: [
            (a, b)
            for a, b in itertools.combinations(order[d], 2)
            if not scores.beats(right(a, d), right(b, d), splits)
        ]
        for d in decoders
    }
    commonest = [one.commonest for one in trials[names[0]][decoders[0]]]
    ranking = Ranking(
        seeds=tuple(rows.seed for rows in splits),
        rows=len(y),
        chance=float(found[names[0]][decoders[0]].chance.mean()),
        entropy=float(information.entropy(np.bincount(y))),
        ability=means.pop(ABILITY, {}),
        consistency={name: means.pop(name) for name in names},
        controls=means,
        order=order,
        ties=ties,
        scores=found,
        warnings=[],
    )
    findings = Findings(
        ranking,
        [n for n in names if any(scores.beats(right(n, d), commonest, splits) for d in decoders)],
        {name: scores.summarise(row[""], splits) for name, row in few_cuts.items()},
        min(len(np.unique(rows.groups)) for rows in splits),
    )
    return dataclasses.replace(ranking, warnings=doubts(findings))
