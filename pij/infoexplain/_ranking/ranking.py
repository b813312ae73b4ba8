"""The result of comparing explanations."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._plots.result import Figures, Quantity, Result
from pij.infoexplain._ranking.scores import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ABILITY = "ability"
_ABOUT_CONSISTENCY = "leak", "untrained_model", "at_chance", "overfit", "tie"  # Of the warnings.

Scores = dict[str, dict[str, Score]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """How faithful each explanation is to the model, and how consistent with its decisions.

    A score of consistency is the share of held-out rows on which a decoder and the model agree, as
    a mean over seeds. Faithfulness needs the model, and its fields are empty without it.

    Attributes:
        recommended: The most faithful explanation that beats the controls, or None.
        recommended_ties: The others that do, and that cannot be told apart from it.
        faithfulness: Explanation -> how well it predicts what the model does when features are
            replaced. 0 is no better than chance, and 1 is exact. It is the mean over the ways.
        faithfulness_by: Way of replacing, "baseline" or "near rows" -> the same.
        faithfulness_controls: Control -> the same.
        read_as: Explanation -> "signed", "unsigned" or "slope".
        chance: The score of always answering the commonest class.
        ability: Decoder -> its score from x itself. Empty without x.
        consistency: Explanation -> decoder -> score.
        controls: Control -> decoder -> score.
        order: Decoder -> the explanations, best first.
        ties: Decoder -> the pairs of explanations that cannot be told apart.
        scores: "ability", an explanation or a control -> decoder -> its `Score`, which has each
            seed, the interval, the training score and the nats.
        entropy: Of the decisions, in nats: the most that a decoder can recover.
        warnings: Reasons to doubt the ranking.
    """

    seeds: tuple[int, ...]
    rows: int
    chance: float
    entropy: float
    ability: dict[str, float]
    consistency: dict[str, dict[str, float]]
    controls: dict[str, dict[str, float]]
    order: dict[str, list[str]]
    ties: dict[str, list[tuple[str, str]]]
    scores: Scores
    warnings: list[Doubt]
    recommended: str | None = None
    recommended_ties: list[str] = dataclasses.field(default_factory=list)
    faithfulness: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    faithfulness_by: dict[str, dict[str, Estimate]] = dataclasses.field(default_factory=dict)
    faithfulness_controls: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    read_as: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def finding(self) -> str:
        if not self.faithfulness:
            return f"{_on_consistency(self)} Without the model, none can be recommended."
        return _on_faithfulness(self)

    def figures(self) -> Figures:
        """A Matplotlib figure for each decoder, and with the model, "faithfulness"."""
        drawn = {decoder: self._figure(decoder) for decoder in self.order}
        if self.faithfulness:
            drawn.setdefault("faithfulness", self.faithfulness_figure())
        return drawn

    def faithfulness_figure(self) -> "Figure":
        """Faithfulness against consistency, by the first decoder, with the controls in grey."""
        from pij._plots import charts

        if not self.faithfulness:
            raise ValueError("This ranking has no faithfulness. Give compare the model, as model=.")
        decoder, points = next(iter(self.order)), {}
        for name, faithful in (self._best_first() | self.faithfulness_controls).items():
            if name in self.scores and math.isfinite(faithful.value):
                score = self.scores[name][decoder]
                points[name] = Estimate(score.mean, *score.interval), faithful
        return charts.against(points, [*self.faithfulness], self.chance)

    def _quantities(self) -> Iterator[Quantity]:
        yield "faithfulness", "", self.faithfulness
        yield from (("faithfulness_by", way, each) for way, each in self.faithfulness_by.items())
        yield "faithfulness_controls", "", self.faithfulness_controls
        for name, by_decoder in self.scores.items():
            kind = "controls" if name in self.controls else "consistency"
            for decoder, score in by_decoder.items():
                mean = Estimate(score.mean, *score.interval)
                yield (ABILITY, decoder, mean) if name == ABILITY else (kind, decoder, {name: mean})
                for field in ("test", "training", "nats"):
                    yield field, decoder, {name: getattr(score, field)}
        yield "chance", "", self.chance
        yield "entropy", "", self.entropy

    def _best_first(self) -> dict[str, Estimate]:
        def behind(name: str) -> float:
            return math.inf if math.isnan(value := self.faithfulness[name].value) else -value

        return {name: self.faithfulness[name] for name in sorted(self.faithfulness, key=behind)}

    def _faithfulness_cells(self) -> list[list[str]]:
        def line(name: str, overall: Estimate) -> list[str]:
            ways = [
                f"{by[name].value:z.3f}" if name in by else ""
                for by in self.faithfulness_by.values()
            ]
            return [name, str(overall), *ways, self.read_as.get(name, "")]

        lines = [line(*item) for item in self._best_first().items()]
        for name, one in self.faithfulness_controls.items():
            shown = f"{one.value:z.3f}" if one.low == one.high else str(one)
            lines.append([f"({name})", shown, *[""] * (len(self.faithfulness_by) + 1)])
        return [["", "faithfulness", *self.faithfulness_by, "read as"], *lines]

    def _recommendation(self) -> str:
        tied = f", tied with {', '.join(self.recommended_ties)}" if self.recommended_ties else ""
        return f"recommended: {self.recommended or 'none'}{tied}"

    def _figure(self, decoder: str) -> "Figure":
        """The explanations' scores, above ability and the controls that belong to none of them."""
        from pij._plots import charts

        order = self.order[decoder]
        own = tuple(f"{name}: " for name in order)
        shared = [name for name in self.scores if name not in order and not name.startswith(own)]
        scores = {name: self.scores[name][decoder] for name in [*order, *shared]}
        intervals = [score.interval for score in scores.values()]
        tests = {name: score.test for name, score in scores.items()}
        return charts.ranking(tests, intervals, len(order), self.chance)

    def _page(self) -> dict[str, Any]:
        return {
            "template": "ranking.html",
            "title": "Which explanation should I trust?",
            "recommendation": self._recommendation(),
            "table": self._faithfulness_cells(),
        }

    def _lines(self) -> list[str]:
        if self.faithfulness:
            cells = [line[:2] for line in self._faithfulness_cells()]
            own, controls = len(self.faithfulness) + 1, [*self.faithfulness_controls.values()]
            best = np.argsort([-one.value for one in controls], kind="stable")[:1]
            cells = cells[:own] + [cells[own + place] for place in best]
            note = (
                "With 95% intervals. The best control, which explains nothing, is in parentheses."
            )
            return [formatting.aligned(cells), note]
        decoder = next(iter(self.order))
        cells = [["", "consistency", "95% interval"]]
        for name in self.order[decoder]:
            score = self.scores[name][decoder]
            cells.append([name, f"{score.mean:.3f}", "{:.3f} to {:.3f}".format(*score.interval)])
        note = f"Consistency is the share of decisions that the decoder “{decoder}” recovers."
        return [formatting.aligned(cells), note]

    def _printed(self) -> list[Doubt]:
        aside = _ABOUT_CONSISTENCY if self.faithfulness else ()
        return [doubt for doubt in self.warnings if doubt.code not in aside]

    def details(self) -> str:
        """Every table as text: each way of replacing features, each decoder, and the controls."""
        parts = [self._table(decoder) for decoder in self.order]
        if self.faithfulness:
            table = formatting.aligned(self._faithfulness_cells())
            parts.insert(0, f"{self._recommendation()}\n{table}")
        last = f"chance {self.chance:.3f}; entropy {self.entropy:.3f} nats; {self.rows:,} rows"
        return "\n\n".join([*parts, last])

    def _table(self, decoder: str) -> str:
        order = self.order[decoder]
        cells = [[f"decoder: {decoder}", "test ± sd", "95% interval", "training", "nats"]]
        for name in [*order, *(name for name in self.scores if name not in order)]:
            score = self.scores[name][decoder]
            label = name if name in order else f"({name})"
            interval = "{:.3f} to {:.3f}".format(*score.interval)
            means = (f"{each.mean():.3f}" for each in (score.training, score.nats))
            cells.append([label, formatting.summary(score.test), interval, *means])
        steps = [
            f" {'≈' if pair in self.ties[decoder] else '>'} {pair[1]}"
            for pair in itertools.pairwise(order)
        ]
        return f"{formatting.aligned(cells)}\norder: {order[0]}{''.join(steps)}"


def _on_faithfulness(ranking: Ranking) -> str:
    if ranking.recommended is None:
        return "No explanation can be recommended: none is significantly ahead of the controls."
    best = ranking.faithfulness[ranking.recommended]
    sentence = (
        f"“{ranking.recommended}” best predicts what the model does. Its faithfulness is "
        f"{best.value:.2f} ({best.low:.2f} to {best.high:.2f}), where 0 is chance and 1 is exact."
    )
    if ranking.recommended_ties:
        sentence += f" It cannot be told apart from {formatting.quoted(ranking.recommended_ties)}."
    if "ways_disagree" in {doubt.code for doubt in ranking.warnings}:
        sentence += " Part of the order depends on how features are replaced."
    return sentence


def _on_consistency(ranking: Ranking) -> str:
    decoder = next(iter(ranking.order))
    best, *others = ranking.order[decoder]
    score = ranking.scores[best][decoder]
    if score.interval[0] <= ranking.chance:
        return "No explanation lets the decoder recover the model's decisions better than chance."
    tied = [name for name in others if (best, name) in ranking.ties[decoder]]
    sentence = (
        f"The model's decisions are recovered best from “{best}”: in {score.mean:.0%} of held-out "
        f"rows, where chance is {ranking.chance:.0%}."
    )
    if tied:
        sentence += f" It cannot be told apart from {formatting.quoted(tied)}."
    if {"leak", "untrained_model"} & {doubt.code for doubt in ranking.warnings}:
        sentence += " Some controls do nearly as well, so a high score does not prove faithfulness."
    return sentence
