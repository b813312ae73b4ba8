"""The checks that a ranking makes on itself."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij.infoexplain._ranking import controls
from pij.infoexplain._ranking.ranking import ABILITY, Ranking
from pij.infoexplain._ranking.scores import Score

_MOST_TIES = 4


@dataclasses.dataclass(frozen=True)
class Findings:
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


def doubts(findings: Findings) -> list[Doubt]:
    checks = [_leak, _untrained, _at_chance, _overfit, _ties, _few_rows]
    return [doubt for check in checks for doubt in check(findings)]


def _gain(score: Score | None) -> float:
    """The share of the way from chance to a perfect score."""
    if score is None:
        return 0.0
    return float((score.mean - score.chance.mean()) / max(1 - score.chance.mean(), 1e-9))


def _rivals(f: Findings, name: str, control: str) -> Score | None:
    """The control's score, if it is high and about as high as the explanation's."""
    score = f.best(control.format(name))
    return score if _gain(score) >= max(0.9 * _gain(f.best(name)), 0.5) else None


def _listed(scores: dict[str, Score]) -> str:
    return ", ".join(f"'{name}' ({score.mean:.3f})" for name, score in scores.items())


def _leak(f: Findings) -> Iterator[Doubt]:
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


def _untrained(f: Findings) -> Iterator[Doubt]:
    found = {
        name: score
        for name in f.informative
        if (
            score := _rivals(f, name, controls.UNTRAINED)
            or _rivals(f, name, controls.UNTRAINED_ALONE)
        )
    }
    if found:
        yield Doubt(
            "untrained_model",
            f"A model that has learned nothing scores well with {_listed(found)}, so consistency "
            "may come from passing on x or leaking the decision, and not from what it learned.",
        )


def _at_chance(f: Findings) -> Iterator[Doubt]:
    if names := [name for name in f.ranking.consistency if name not in f.informative]:
        yield Doubt(
            "at_chance",
            f"No decoder beats chance, {f.ranking.chance:.3f}, from {', '.join(map(repr, names))}. "
            "Check that the rows line up, or try more rows or another decoder.",
        )


def _overfit(f: Findings) -> Iterator[Doubt]:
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


def _ties(f: Findings) -> Iterator[Doubt]:
    for decoder, pairs in f.ranking.ties.items():
        if pairs:
            listed = formatting.first_few([f"'{a}' and '{b}'" for a, b in pairs], _MOST_TIES, "; ")
            yield Doubt(
                "tie",
                f"With the decoder {decoder}, these are equally consistent, as far as these rows "
                f"can tell: {listed}. Report them as tied, or give more rows.",
            )


def _few_rows(f: Findings) -> Iterator[Doubt]:
    name = next(iter(f.ranking.consistency))
    chance = np.mean(next(iter(f.ranking.scores[name].values())).chance)
    others = round(f.tested * (1 - chance))
    if f.tested < 100 or others < 20:
        yield Doubt(
            "few_rows",
            f"Only {f.tested} rows or groups test each decoder, about {others} of them outside the "
            "commonest class. Give more rows, or treat the figures as rough.",
        )
