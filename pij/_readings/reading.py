"""The result of interpreting a task."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.seeds import place_of
from pij._base.types import Json
from pij._partitions.knowledge import Knowledge
from pij._readings.curve import Curve
from pij._readings.example import Example, explain
from pij._readings.reliance import Pairing, Reliance, cells
from pij._readings.solution import Predictor, TaskRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
_NOT_JSON = ("codes", "questions", "used_rows", "known", "_record", "_predictor", "_pairing")
_LEGEND = """\
Nats about the target, with 95% intervals; unique is what would be lost without that one.
The nats below are how much of each must be known, and not how much it matters."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reading:
    """What a task relies on, and how much of each partition it must know.

    Arrays are [seeds] unless noted.

    Attributes:
        reliance: Name -> a `Reliance`: how much that partition tells about the target, and whether
            it is used. Empty for sets of objects and for multiple choice.
        nats: Name -> the information drawn from that partition, per example. It is how much of it
            the task must know, however little that gains, and so no measure of importance.
        score: On the test rows.
        metric: "accuracy", or "r2" for a continuous target.
        ceiling: The score from the same partitions with no bottleneck.
        chance: The best score with no information from any partition.
        missing: Nats about the target that "else" adds to the named partitions; None without it.
        warnings: Reasons to doubt the reading.
        gamma: The weight of the rate that each seed chose; infinite if it drew nothing.
        curve: The whole sweep.
        rows: How many rows were given, or for multiple choice how many questions were drawn.
        test_size: How many of them were scored.
        log_loss: In nats on the test rows. For numbers, that of a Gaussian with the same error.
        balanced_accuracy: The mean of each class's accuracy; None for numbers.
        target_entropy: In nats. For numbers, that of a Gaussian with the same variance.
        named_score: The ceiling from the named partitions alone; None without "else".
        retention: The share of x's variance that the partitions keep; None without "else".
        raw_score: The ceiling with x itself in place of "else"; None without it or `raw_check`.
        bounds: Name -> lower and upper bounds on `nats`, [seeds, 2]. They are equal for a discrete
            code; for a Gaussian one `nats` is their midpoint.
        nats_interval: Name -> a 95% interval for `nats`, [seeds, 2]. It takes in the sampling of
            rows, and the finer or coarser codes that they cannot rule out. For Gaussian and
            Bernoulli codes it rests on `bounds`.
        score_interval: A 95% sampling interval for `score`, [seeds, 2].
        leak: Name -> nats about that partition that a probe finds in "else".
        overlap: Name -> nats about it that a probe finds in the other named partitions.
        kinds: How each field and the target were read.
        auxiliary: Whether "else" was read through a copy that trained beside the task.
        codes: Name -> what each example sent: symbols [seeds, n], numbered in the order of the
            target's mean, or a Gaussian or Bernoulli code [seeds, n, width].
        questions: For multiple choice, the rows of x that each shows, [rows, options]. The test
            questions come last.
        known: The partitions that were read.
        columns, notes: For a table, how each column was understood and what was done about rows.
        used_rows: For a table, the position of each row that has a target, and so has codes.
        distinctions: For a table, name -> for each seed, what its code tells apart.
    """

    nats: dict[str, np.ndarray]
    score: np.ndarray
    metric: str
    ceiling: np.ndarray
    chance: float
    missing: np.ndarray | None
    warnings: list[Doubt]
    seeds: tuple[int, ...]
    gamma: np.ndarray
    curve: Curve
    rows: int
    test_size: int
    log_loss: np.ndarray
    balanced_accuracy: np.ndarray | None
    target_entropy: float
    named_score: np.ndarray | None
    retention: np.ndarray | None
    raw_score: np.ndarray | None
    bounds: dict[str, np.ndarray]
    nats_interval: dict[str, np.ndarray]
    score_interval: np.ndarray
    leak: dict[str, np.ndarray]
    overlap: dict[str, np.ndarray]
    kinds: dict[str, str]
    auxiliary: bool
    codes: dict[str, np.ndarray]
    questions: np.ndarray | None
    known: Knowledge
    _record: TaskRecord
    _predictor: Predictor | None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    used_rows: np.ndarray | None = None
    distinctions: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    reliance: dict[str, Reliance] = dataclasses.field(default_factory=dict)
    _pairing: Pairing | None = None

    def to_dict(self) -> dict[str, Json]:
        """Plain JSON, without the per-example codes. An infinite γ is null."""
        names = [f.name for f in dataclasses.fields(self) if f.name not in _NOT_JSON]
        return {"format": FORMAT} | {name: formatting.plain(getattr(self, name)) for name in names}

    def figures(self) -> dict[str, "Figure"]:
        """The Matplotlib figures "reliance" (if there is any), "bars" and "curve".

        Their `savefig` writes PNG or SVG.
        """
        first = {"reliance": self._intervals()} if self.reliance else {}
        return first | {"bars": self._bars(), "curve": self._curve()}

    def mistakes(self, seed: int | None = None) -> np.ndarray:
        """The test rows whose class a seed gets wrong, the surest first. The default is the first.

        For numbers, it is every test row, the worst first.
        """
        return self._record.mistakes[place_of(seed, self.seeds)]

    def example(self, row: int, seed: int | None = None) -> Example:
        """How a seed answers one row or question: the codes, and what each did to the answer."""
        place = place_of(seed, self.seeds)
        return explain(predictor_of(self), self._record, self.codes, row, place, self.seeds[place])

    def _bars(self) -> "Figure":
        from pij._plots import charts  # Late, so that `import pij` loads no plotting code.

        return charts.bars(self.nats)

    def _intervals(self) -> "Figure":
        from pij._plots import charts

        panels = {
            f"{kind}, nats": {name: getattr(one, kind) for name, one in self.reliance.items()}
            for kind in ("unique", "alone", "share")
        }
        return charts.intervals(panels, {name: one.verdict for name, one in self.reliance.items()})

    def _reliance_cells(self) -> list[list[str]]:
        return cells(self.reliance)

    def _curve(self) -> "Figure":
        from pij._plots import charts

        curve, chosen = self.curve, self.curve.gamma == self.gamma[:, None]
        return charts.curve(curve.nats, curve.order(), curve.score, chosen, self.metric)

    def _lines(self) -> list[tuple[str, np.ndarray]]:
        lines = [(f"nats from {name}", nats) for name, nats in self.nats.items()]
        lines += [(self.metric, self.score), ("ceiling", self.ceiling)]
        if self.named_score is not None and self.missing is not None:
            lines += [("ceiling without else", self.named_score), ("missing, nats", self.missing)]
        return lines

    def _spans(self) -> dict[str, str]:
        """For some of those lines, the interval that takes in every seed's."""
        each = {f"nats from {name}": ends for name, ends in self.nats_interval.items()}
        each[self.metric] = self.score_interval
        return {label: f"[{ends.min():.3f}, {ends.max():.3f}]" for label, ends in each.items()}

    def __repr__(self) -> str:
        return "\n".join(
            [
                *([formatting.accounts(self.columns, self.notes), ""] if self.columns else []),
                *(
                    [formatting.aligned(self._reliance_cells()), _LEGEND, ""]
                    if self.reliance
                    else []
                ),
                formatting.table(self.seeds, self._lines(), self._spans()),
                f"chance {self.chance:.3f}; {self.test_size:,} test rows of {self.rows:,}",
                *(f"warning [{doubt.code}]: {doubt.message}" for doubt in self.warnings),
            ]
        )

    def _repr_html_(self) -> str:
        from pij._plots import html

        return html.render("reading.html", reading=self)


def predictor_of(reading: Reading) -> Predictor:
    if reading._predictor is None:
        raise ValueError("This reading kept no fitted model, so it cannot answer for any row.")
    return reading._predictor
