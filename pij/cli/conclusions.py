"""A result in a plain sentence or two."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pij._base import formatting
from pij._base.estimate import Estimate
from pij._base.types import ELSE
from pij._discovery.result import Discovery
from pij._interventions.effects import Effects
from pij._plots.charts import METRICS
from pij._readings.reading import Reading
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED

if TYPE_CHECKING:
    from pij.infoexplain import Ranking

_NEARLY_ALL = 0.99
_MOST_NAMED = 4


def of_reading(reading: Reading, target: str) -> str:
    named = {name: one for name, one in reading.reliance.items() if name != ELSE}
    used, unused, unsure = _by_verdict(
        {name: one.verdict for name, one in named.items()},
        {name: one.unique for name, one in named.items()},
    )
    sentences = [f"Nothing named can be shown to matter to “{target}” beyond the others."]
    if used:
        amounts = [f"“{name}” ({named[name].unique.value:.2g})" for name in used]
        amounts[0] = amounts[0][:-1] + " nats that no other gives)"
        sentences = [f"“{target}” relies on {_joined(amounts)}."]
    if unused:
        sentences.append(f"It has little or no use for {_quoted(unused)}.")
    if unsure:
        sentences.append(f"The rows cannot tell whether it uses {_quoted(unsure)}.")
    if ELSE in reading.reliance:
        sentences.append(_of_concepts(reading))
    elif np.isfinite(reading.gamma).any():
        sentences.append(
            f"The {METRICS[reading.metric]} is {reading.score.mean():.2f}, where chance is "
            f"{reading.chance:.2f}."
        )
    return " ".join(sentences)


def of_effects(effects: Effects) -> str:
    flips, sentences = effects.flips, []
    used, unused, unsure = _by_verdict(effects.verdicts, flips)
    if used:
        shares = [f"“{name}” ({flips[name].low:.0%} to {flips[name].high:.0%})" for name in used]
        sentences.append(f"The model's decisions flip with {_joined(shares)}.")
    if unused:
        sentences.append(f"Under 5% of its decisions flip with {_quoted(unused)}.")
    if unsure:
        sentences.append(f"The rows cannot tell whether it uses {_quoted(unsure)}.")
    if effects.assumptions:
        sentences.append("Where there were no edits, that is estimated from labels.")
    return " ".join(sentences)


def of_discovery(found: Discovery) -> str:
    targets = _quoted([*found.missing])
    new = [name for name, one in found.details.items() if not one.restates]
    again = [name for name in found.details if name not in new]
    sentences = [f"No new concept could be shown to matter to {targets}."]
    if new:
        count = f"{len(new)} new concepts matter" if len(new) > 1 else "One new concept matters"
        sentences = [f"{count} to {targets}. “{new[0]}”: {found.descriptions[new[0]]}"]
    if again:
        sentences.append(f"A target or a named concept is only restated by {_quoted(again)}.")
    codes = {doubt.code for doubt in found.warnings}
    if "more_left" in codes:
        sentences.append("More is surely there, which makes no small concept.")
    elif "unexplained" in codes:
        sentences.append("What is still unexplained may be noise, or hidden from this search.")
    return " ".join(sentences)


def _by_verdict(verdicts: Mapping[str, str], sizes: Mapping[str, Estimate]) -> list[list[str]]:
    """The used, the unused and the unsure, each with the largest first."""
    ranked = sorted(verdicts, key=lambda name: -np.nan_to_num(sizes[name].value))
    return [[n for n in ranked if verdicts[n] == each] for each in (USED, UNUSED, CANNOT_TELL)]


def _of_concepts(reading: Reading) -> str:
    """To be enough they must leave next to nothing, as no search can exhaust a vector."""
    assert reading.named_score is not None
    rest, alone = reading.reliance[ELSE], reading.named_score.mean()
    reach = f"alone they reach {METRICS[reading.metric]} {alone:.2f}"
    value, low, high = rest.unique
    # Between two near-perfect fits of a number lie many nats that matter to no one.
    if reading.metric == "r2" and alone > _NEARLY_ALL:
        return f"The concepts are enough: they leave under {1 - _NEARLY_ALL:.0%} of its variance."
    if rest.verdict == USED:
        return (
            f"The concepts are not enough: {reach}, and they miss about {value:.2g} nats that the "
            f"other columns hold, and at least {low:.2g}."
        )
    if rest.verdict == UNUSED:
        return f"The concepts are enough: {reach}, and at most {high:.2g} nats can be missing."
    left = f"{1 - alone:.0%} of its variance" if np.isinf(high) else f"up to {high:.2g} nats"
    return (
        f"The concepts may or may not be enough: {reach}. No more was surely found in the other "
        f"columns, but what is unexplained, {left}, could be hidden there or be noise."
    )


def of_ranking(ranking: "Ranking") -> str:
    if not ranking.faithfulness:
        return f"{_of_consistency(ranking)} Without the model, none can be recommended."
    if ranking.recommended is None:
        return "No explanation can be recommended: none is surely more faithful than the controls."
    best = ranking.faithfulness[ranking.recommended]
    sentence = (
        f"“{ranking.recommended}” foresees best what the model does. Its faithfulness is "
        f"{best.value:.2f} ({best.low:.2f} to {best.high:.2f}), where 0 is chance and 1 is exact."
    )
    if ranking.recommended_ties:
        sentence += f" It cannot be told apart from {_quoted(ranking.recommended_ties)}."
    if "ways_disagree" in {doubt.code for doubt in ranking.warnings}:
        sentence += " Part of the order depends on how features are replaced."
    return sentence


def _of_consistency(ranking: "Ranking") -> str:
    decoder = next(iter(ranking.order))
    best, *others = ranking.order[decoder]
    score = ranking.scores[best][decoder]
    if score.interval[0] <= ranking.chance:
        return "No explanation lets the decoder recover the model's decisions better than chance."
    tied = [f"“{name}”" for name in others if (best, name) in ranking.ties[decoder]]
    sentence = (
        f"The model's decisions are recovered best from “{best}”: in {score.mean:.0%} of held-out "
        f"rows, where chance is {ranking.chance:.0%}."
    )
    sentence += f" It cannot be told apart from {_joined(tied)}." if tied else ""
    if {"leak", "untrained_model"} & {doubt.code for doubt in ranking.warnings}:
        sentence += " Some controls do nearly as well, so a high score does not prove faithfulness."
    return sentence


def _quoted(names: Sequence[str]) -> str:
    return _joined([f"“{name}”" for name in names])


def _joined(items: Sequence[str]) -> str:
    if len(items) > _MOST_NAMED + 1:
        return formatting.first_few(items, _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
