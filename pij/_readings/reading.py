"""The result of interpreting a task."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.seeds import place_of
from pij._base.types import ELSE
from pij._partitions.knowledge import Knowledge
from pij._plots.result import Figures, Quantity, Result
from pij._readings import wording
from pij._readings.example import Example, explain
from pij._readings.reliance import Pairing, Reliance
from pij._readings.solution import Curve, Predictor, TaskRecord


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reading(Result):
    """What a task relies on, and how much of each partition it must know.

    It prints the first of those if it is from `measure`, and the second if it is from `interpret`,
    with the warnings that bear on that answer. `details` gives all.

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
        target: The target's name, if it has one.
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
    codes: dict[str, np.ndarray] = dataclasses.field(repr=False)
    questions: np.ndarray | None = dataclasses.field(repr=False)
    known: Knowledge = dataclasses.field(repr=False)
    _record: TaskRecord
    _predictor: Predictor | None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    used_rows: np.ndarray | None = dataclasses.field(default=None, repr=False)
    distinctions: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    reliance: dict[str, Reliance] = dataclasses.field(default_factory=dict)
    _pairing: Pairing | None = None
    target: str | None = None
    _has_schema: bool = False

    @property
    def verdicts(self) -> dict[str, str]:
        """Name -> "used", "unused" or "cannot tell", as in `reliance`."""
        return {name: one.verdict for name, one in self.reliance.items()}

    @property
    def finding(self) -> str:
        return " ".join(self._sentences())

    def details(self) -> str:
        """Text to print: how the columns were read, every figure by seed, and all the warnings."""
        parts = [formatting.accounts(self.columns, self.notes)] if self.columns else []
        if self.reliance:
            table = formatting.aligned(wording.reliance_cells(self.reliance))
            parts.append(f"{table}\n{wording.reliance_note(self.reliance)}")
            parts.append(formatting.aligned(wording.other_cells(self.reliance)))
        lines = [
            formatting.table(self.seeds, self._by_seed(), self._spans()),
            f"chance {self.chance:.3f}; {self.test_size:,} test rows of {self.rows:,}",
            wording.NATS_NOTE,
        ]
        return "\n\n".join([*parts, "\n".join([*lines, *map(str, self.warnings)])])

    def figures(self) -> Figures:
        """The Matplotlib figures "reliance" (if there is any), "bars" and "curve".

        The first shows what the reading prints.
        """
        from pij._plots import charts

        curve, chosen = self.curve, self.curve.gamma == self.gamma[:, None]
        drawn = {
            "bars": charts.bars(self.nats, "nats drawn"),
            "curve": charts.curve(curve.nats, curve.order(), curve.score, chosen, self.metric),
        }
        if not self.reliance:
            return drawn
        unique = {name: one.unique for name, one in wording.ranked(self.reliance).items()}
        label = "nats lost without it (line: 95% interval)"
        relied = {"reliance": charts.intervals({label: unique}, self.verdicts)}
        return relied | drawn if self._measured else drawn | relied

    def mistakes(self, seed: int | None = None) -> np.ndarray:
        """The test rows whose class a seed gets wrong, the surest first. The default is the first.

        For numbers, it is every test row, the worst first.
        """
        return self._record.mistakes[place_of(seed, self.seeds)]

    def example(self, row: int, seed: int | None = None) -> Example:
        """How a seed answers one row or question: the codes, and what each did to the answer."""
        place = place_of(seed, self.seeds)
        return explain(predictor_of(self), self._record, self.codes, row, place, self.seeds[place])

    def _each(self, field: str) -> dict[str, Any]:
        return {name: getattr(one, field) for name, one in self.reliance.items()}

    def _quantities(self) -> Iterator[Quantity]:
        for field in ("unique", "alone", "share", "p_value"):
            yield field, "", self._each(field)
        yield "nats", "", {n: np.c_[nats, self.nats_interval[n]] for n, nats in self.nats.items()}
        yield "score", "", np.c_[self.score, self.score_interval]
        scores = "ceiling", "chance", "named_score", "raw_score", "log_loss", "balanced_accuracy"
        for field in (*scores, "target_entropy", "missing", "leak", "overlap", "retention"):
            yield field, "", getattr(self, field)

    @property
    def _measured(self) -> bool:
        """Whether it answers `measure`'s question. Only that verb reads a table of concepts."""
        return bool(self.reliance) and (self._has_schema or bool(self.columns))

    def _sentences(self) -> list[str]:
        metric, score = formatting.METRICS[self.metric], f"{self.score.mean():.2f}"
        chance = f"where chance is {self.chance:z.2f}"
        if not self._measured:
            ceiling = f"the ceiling, with no bottleneck, is {self.ceiling.mean():.2f}"
            scored = f"The {metric} is {score}, {chance} and {ceiling}."
            point = [wording.POINT_ON_CURVE] if self.metric == "r2" else []
            copy = [wording.RETRAINED] if self.auxiliary else []
            return [wording.on_nats(self.nats, self.target), scored, *point, *copy]
        sentences = [*wording.on_reliance(self.reliance, self.target)]
        if ELSE in self.reliance and self.named_score is not None:
            alone = self.named_score.mean()
            sentences.append(wording.on_sufficiency(self.reliance[ELSE], self.metric, alone))
        elif np.isfinite(self.gamma).any():
            sentences.append(f"The concepts predict it with {metric} {score}, {chance}.")
        return sentences

    def _scores(self) -> dict[str, np.ndarray]:
        lines = {self.metric: self.score, "ceiling": self.ceiling}
        if self.named_score is not None and self.missing is not None:
            lines |= {"ceiling without else": self.named_score, "missing, nats": self.missing}
        return lines

    def _by_seed(self) -> list[tuple[str, np.ndarray]]:
        lines = [(f"nats from {name}", nats) for name, nats in self.nats.items()]
        return [*lines, *self._scores().items()]

    def _spans(self) -> dict[str, str]:
        """Intervals, by the label of their line in `_by_seed`."""
        each = {f"nats from {name}": ends for name, ends in self.nats_interval.items()}
        each[self.metric] = self.score_interval
        return {label: wording.span(ends) for label, ends in each.items()}

    def _doubts(self) -> tuple[list[Doubt], list[Doubt]]:
        """The warnings that bear on what it prints, and those about its other question."""
        aside = wording.ABOUT_NATS if self._measured else wording.ABOUT_RELIANCE
        others = [doubt for doubt in self.warnings if doubt.code in aside]
        return [doubt for doubt in self.warnings if doubt not in others], others

    def _lines(self) -> list[str]:
        if self._measured:
            cells, note = (
                wording.reliance_cells(self.reliance),
                wording.reliance_note(self.reliance),
            )
        else:
            cells, note = wording.nats_cells(self.nats, self.nats_interval), wording.NATS_NOTE
        return [formatting.aligned(cells), note, *self.notes, *map(str, self._doubts()[0])]

    def __repr__(self) -> str:
        return "\n".join([*self._sentences(), "", *self._lines()])

    def _page(self) -> dict[str, Any]:
        verb = "relies on" if self._measured else "draws from each partition"
        return {
            "template": "reading.html",
            "title": f"What {wording.named(self.target)} {verb}",
            "measured": self._measured,
            "doubts": self._doubts(),
            "reliance": wording.reliance_cells(self.reliance),
            "others": wording.other_cells(self.reliance),
            "drawn": wording.nats_cells(self.nats, self.nats_interval),
            "lines": self._by_seed(),
            "scores": self._scores(),
            "spans": self._spans(),
        }


def predictor_of(reading: Reading) -> Predictor:
    if reading._predictor is None:
        raise ValueError("This reading kept no fitted model, so it cannot answer for any row.")
    return reading._predictor
