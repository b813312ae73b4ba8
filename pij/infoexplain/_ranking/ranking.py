"""The result of comparing explanations."""

import dataclasses
import itertools
from typing import TYPE_CHECKING

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.types import Json
from pij.infoexplain._ranking.scores import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
ABILITY = "ability"

Scores = dict[str, dict[str, Score]]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """How well each decoder recovers the model's decisions from each explanation.

    A score is the share of held-out rows on which decoder and model agree, as a mean over seeds.

    Attributes:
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

    def to_dict(self) -> dict[str, Json]:
        """Plain JSON."""
        return {"format": FORMAT, **formatting.plain(self)}

    def figures(self) -> dict[str, "Figure"]:
        """A Matplotlib figure for each decoder. Its `savefig` writes PNG or SVG."""
        return {decoder: self._figure(decoder) for decoder in self.order}

    def _figure(self, decoder: str) -> "Figure":
        """The explanations' scores, above ability and the controls that belong to none of them."""
        from pij._plots import charts  # Late, so that a ranking needs no plotting code.

        order = self.order[decoder]
        own = tuple(f"{name}: " for name in order)
        shared = [name for name in self.scores if name not in order and not name.startswith(own)]
        scores = {name: self.scores[name][decoder] for name in [*order, *shared]}
        intervals = [score.interval for score in scores.values()]
        tests = {name: score.test for name, score in scores.items()}
        return charts.ranking(tests, intervals, len(order), self.chance)

    def _repr_html_(self) -> str:
        from pij._plots import html

        return html.render("ranking.html", ranking=self)

    def __repr__(self) -> str:
        parts = [self._table(decoder) for decoder in self.order]
        lines = [f"chance {self.chance:.3f}; entropy {self.entropy:.3f} nats; {self.rows:,} rows"]
        lines += [f"warning [{doubt.code}]: {doubt.message}" for doubt in self.warnings]
        return "\n\n".join([*parts, "\n".join(lines)])

    def _table(self, decoder: str) -> str:
        order = self.order[decoder]
        cells = [[f"decoder: {decoder}", "test ± sd", "95% interval", "training", "nats"]]
        for name in [*order, *(name for name in self.scores if name not in order)]:
            score = self.scores[name][decoder]
            cells.append(
                [
                    name if name in order else f"({name})",
                    formatting.summary(score.test),
                    "{:.3f} to {:.3f}".format(*score.interval),
                    f"{score.training.mean():.3f}",
                    f"{score.nats.mean():.3f}",
                ]
            )
        steps = [
            f" {'≈' if pair in self.ties[decoder] else '>'} {pair[1]}"
            for pair in itertools.pairwise(order)
        ]
        return f"{formatting.aligned(cells)}\norder: {order[0]}{''.join(steps)}"
