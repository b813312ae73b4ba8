"""The result of comparing explanations."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any

from pij._base import formatting as text
from pij._base.doubt import Doubt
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

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {"format": FORMAT, **text.plain(self)}

    def figures(self) -> dict[str, "Figure"]:
        """A Matplotlib figure for each decoder. Its `savefig` writes PNG or SVG."""
        from pij._plots import charts as figures  # Late, so that a ranking needs no plotting code.

        return {decoder: figures.ranking(self, decoder) for decoder in self.order}

    def _repr_html_(self) -> str:
        from pij._plots import html as page

        return page.render("ranking.html", ranking=self)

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
                    text.summary(score.test),
                    "{:.3f} to {:.3f}".format(*score.interval),
                    f"{score.training.mean():.3f}",
                    f"{score.nats.mean():.3f}",
                ]
            )
        steps = [
            f" {'≈' if pair in self.ties[decoder] else '>'} {pair[1]}"
            for pair in itertools.pairwise(order)
        ]
        return f"{text.aligned(cells)}\norder: {order[0]}{''.join(steps)}"
