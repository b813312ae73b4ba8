"""Ranks explanations by InfoExplain consistency (Ganguly and Gupta 2022, Sec. 3), with warnings.

Consistency is the held-out accuracy with which a decoder recovers the model's decision from an
explanation, and ability is the same from x. An explanation that leaks the decision scores well too.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.tree import DecisionTreeClassifier

from pij import information
from pij._base import formatting
from pij._base.doubt import Doubt
from pij.infoexplain._decoding.columns import SINGLE
from pij.infoexplain._ranking import controls, scores
from pij.infoexplain._ranking.ranking import ABILITY, Ranking
from pij.infoexplain._ranking.scores import Score, Split, Trial

_QUICK = ("tree", "c45", "greedy_rule_list")
_MOST_JOBS, _WORTH_PROCESSES = 8, 15  # The second is in seconds, on one core.

Trials = dict[str, dict[str, list[Trial]]]  # Name -> decoder -> one for each seed.
_MOST_TIES = 4


class Input(NamedTuple):
    """The table that a decoder reads, and the classes that it is to recover."""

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
    """Fits each decoder to each input and ranks them. `main` may hold x, named `ABILITY`."""
    y, fits = main[0].y, len(splits) * (1 if controls is None else 4)
    jobs = jobs or _jobs(decoders, [one.table for one in main], fits)
    trials = _run(itertools.chain(main, controls or ()), decoders, splits, jobs)
    small = {"": DecisionTreeClassifier(max_leaf_nodes=y.max() + 1)}
    few_cuts = _run([] if controls is None else main, small, splits, jobs)
    return _rank([one.name for one in main if one.name != ABILITY], trials, few_cuts, splits, y)


def _jobs(decoders: dict[str, Any], tables: list[np.ndarray], fits: int) -> int:
    """How many processes to use. They start slowly, and a user's classifier may not pickle."""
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
    findings = _Findings(
        ranking,
        [n for n in names if any(scores.beats(right(n, d), commonest, splits) for d in decoders)],
        {name: scores.summarise(row[""], splits) for name, row in few_cuts.items()},
        min(len(np.unique(rows.groups)) for rows in splits),
    )
    checks = [_leak, _untrained, _at_chance, _overfit, _ties, _few_rows]
    return dataclasses.replace(ranking, warnings=[d for check in checks for d in check(findings)])


@dataclasses.dataclass(frozen=True)
class _Findings:
    """A ranking that has no warnings yet, and the evidence behind it.

    Attributes:
        informative: The explanations with which some decoder beats chance.
        few_cuts: For x and each explanation, the score of a tree with one leaf for each class.
        tested: The fewest rows or groups that a seed tests on.
    """

    ranking: Ranking
    informative: list[str]
    few_cuts: dict[str, Score]
    tested: int

    def best(self, name: str) -> Score | None:
        scores = self.ranking.scores.get(name, {})
        return max(scores.values(), key=lambda score: score.mean, default=None)


def _gain(score: Score | None) -> float:
    """The share of the way from chance to a perfect score."""
    if score is None:
        return 0.0
    return float((score.mean - score.chance.mean()) / max(1 - score.chance.mean(), 1e-9))


def _rivals(f: _Findings, name: str, control: str) -> Score | None:
    """The control's score, if it is high and about as high as the explanation's."""
    score = f.best(control.format(name))
    return score if _gain(score) >= max(0.9 * _gain(f.best(name)), 0.5) else None


def _listed(scores: dict[str, Score]) -> str:
    return ", ".join(f"'{name}' ({score.mean:.3f})" for name, score in scores.items())


def _leak(f: _Findings) -> Iterator[Doubt]:
    sums = {name: s for name in f.informative if (s := _rivals(f, name, controls.SUM_ONLY))}
    if sums:
        yield Doubt(
            "leak",
            f"The sum alone scores well for {_listed(sums)}, so that consistency may come from "
            "leaking the decision and not from naming the right features. Read the control 'sum "
            "removed' beside it.",
        )
    from_x = _gain(f.few_cuts.get(ABILITY))
    cuts = {
        name: cut
        for name, cut in f.few_cuts.items()
        if name in f.informative and name not in sums and _gain(cut) >= max(0.9, from_x + 0.1)
    }
    if cuts:
        yield Doubt(
            "leak",
            f"A tree with one leaf for each class scores well from {_listed(cuts)}, which may "
            "therefore leak the decision. If it explains the predicted class, explain a fixed "
            "class or all of them.",
        )


def _untrained(f: _Findings) -> Iterator[Doubt]:
    found = {}
    for name in f.informative:
        score = _rivals(f, name, controls.UNTRAINED) or _rivals(f, name, controls.UNTRAINED_ALONE)
        if score:
            found[name] = score
    if found:
        yield Doubt(
            "untrained_model",
            f"A model that has learned nothing scores well with {_listed(found)}, so consistency "
            "may come from passing on x or leaking the decision, and not from what it learned.",
        )


def _at_chance(f: _Findings) -> Iterator[Doubt]:
    if names := [name for name in f.ranking.consistency if name not in f.informative]:
        yield Doubt(
            "at_chance",
            f"No decoder beats chance, {f.ranking.chance:.3f}, from {', '.join(map(repr, names))}. "
            "Check that the rows line up, or try more rows or another decoder.",
        )


def _overfit(f: _Findings) -> Iterator[Doubt]:
    gaps = [
        f"'{name}' ({score.training.mean():.3f} against {score.mean:.3f})"
        for name in f.informative
        if (score := f.best(name)) and score.training.mean() - score.mean > 0.2
    ]
    if gaps:
        yield Doubt(
            "overfit",
            f"The best decoder scores far better on its training rows than on the others for "
            f"{', '.join(gaps)}, so its rules are largely noise. Give more rows or fewer columns.",
        )


def _ties(f: _Findings) -> Iterator[Doubt]:
    for decoder, pairs in f.ranking.ties.items():
        if pairs:
            listed = formatting.first_few([f"'{a}' and '{b}'" for a, b in pairs], _MOST_TIES, "; ")
            yield Doubt(
                "tie",
                f"With the decoder {decoder}, these are equally consistent, as far as these rows "
                f"can tell: {listed}. Report them as tied, or give more rows.",
            )


def _few_rows(f: _Findings) -> Iterator[Doubt]:
    name = next(iter(f.ranking.consistency))
    chance = np.mean(next(iter(f.ranking.scores[name].values())).chance)
    others = round(f.tested * (1 - chance))
    if f.tested < 100 or others < 20:
        yield Doubt(
            "few_rows",
            f"Only {f.tested} rows or groups test each decoder, about {others} of them outside the "
            "commonest class. Give more rows, or treat the figures as rough.",
        )
