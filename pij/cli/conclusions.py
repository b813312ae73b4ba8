"""A result in a plain sentence or two."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pij._base import formatting
from pij._base.types import ELSE
from pij._plots.charts import METRICS
from pij._readings.reading import Reading

if TYPE_CHECKING:
    from pij.infoexplain import Ranking

_USED = 0.03  # Nats, and about as fine as a reading resolves.
_MOST_NAMED = 4


def of_reading(reading: Reading, target: str) -> str:
    codes, metric = {doubt.code for doubt in reading.warnings}, METRICS[reading.metric]
    if np.isinf(reading.gamma).all() and "split_lost" not in codes:
        few = " With so few rows, a real link can go unseen." * ("few_rows" in codes)
        return f"Nothing was found that surely predicts “{target}” better than chance.{few}"
    if reading.named_score is not None:
        return _of_concepts(reading, target, "split_lost" in codes)
    means = {name: nats.mean() for name, nats in reading.nats.items()}
    ranked = sorted(means, key=lambda name: -means[name])
    used = [name for name in ranked if means[name] >= _USED] or ranked[:1]
    named = _joined([f"“{name}” ({means[name]:.2f} nats)" for name in used])
    sentence = (
        f"Predicting “{target}” draws on {named}, and reaches {metric} {reading.score.mean():.2f} "
        f"where chance is {reading.chance:.2f}."
    )
    if "overlap" in codes:
        return f"{sentence} The columns overlap, so others might serve in their place."
    return sentence


def _of_concepts(reading: Reading, target: str, lost: bool) -> str:
    assert reading.named_score is not None and reading.missing is not None
    assert reading.raw_score is not None
    metric, missing = METRICS[reading.metric], reading.missing.mean()
    alone, whole = reading.named_score.mean(), reading.ceiling.mean()
    if lost:
        return (
            f"The concepts are not enough for “{target}”: alone they reach {metric} {alone:.2f}, "
            f"against {reading.raw_score.mean():.2f} with the other columns. The split lost some "
            f"of what they miss, so that is more than the {missing:.2f} nats found."
        )
    # Between two near-perfect fits of a number lie many nats that matter to no one.
    slight = missing < min(_USED, 0.1 * reading.target_entropy)
    slight = whole - alone < 0.01 if reading.metric == "r2" else slight
    needed = reading.nats[ELSE] >= _USED
    scores = f"alone they reach {metric} {alone:.2f}, against {whole:.2f} with the other columns"
    if slight and not needed.any():
        verdict = f"are enough for “{target}”, as far as these rows show"
    elif not slight and needed.all():
        verdict = f"are not enough for “{target}”"
    else:
        verdict = f"may or may not be enough for “{target}”"
    return f"The concepts {verdict}: {scores}, and they miss {missing:.2f} nats about it."


def of_ranking(ranking: "Ranking") -> str:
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


def _joined(items: Sequence[str]) -> str:
    if len(items) > _MOST_NAMED + 1:
        return formatting.first_few(items, _MOST_NAMED)
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
