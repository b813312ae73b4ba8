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
from pij._readings.example import Example, explain
from pij._readings.reliance import UNUSED, USED, Pairing, Reliance, by_verdict, cells
from pij._readings.solution import Curve, Predictor, TaskRecord

_NEARLY_ALL = 0.99
_LEGEND = """\
Nats about the target, with 95% intervals; unique is what would be lost without that one.
The nats below are how much of each must be known, and not how much it matters."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reading(Result):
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
        sentences = [*_on_reliance(self)] if self.reliance else []
        if ELSE in self.reliance and self.named_score is not None:
            sentences.append(_on_sufficiency(self, self.named_score.mean()))
        elif np.isfinite(self.gamma).any() or not sentences:
            sentences.append(
                f"The {formatting.METRICS[self.metric]} is {self.score.mean():.2f}, where chance "
                f"is {self.chance:.2f}."
            )
        return " ".join(sentences)

    def figures(self) -> Figures:
        """The Matplotlib figures "reliance" (if there is any), "bars" and "curve"."""
        from pij._plots import charts

        drawn = {}
        if self.reliance:
            panels = {f"{kind}, nats": self._each(kind) for kind in ("unique", "alone", "share")}
            drawn["reliance"] = charts.intervals(panels, self.verdicts)
        curve, chosen = self.curve, self.curve.gamma == self.gamma[:, None]
        drawn["bars"] = charts.bars(self.nats, "nats drawn")
        drawn["curve"] = charts.curve(curve.nats, curve.order(), curve.score, chosen, self.metric)
        return drawn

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

    def _by_seed(self) -> list[tuple[str, np.ndarray]]:
        lines = [(f"nats from {name}", nats) for name, nats in self.nats.items()]
        lines += [(self.metric, self.score), ("ceiling", self.ceiling)]
        if self.named_score is not None and self.missing is not None:
            lines += [("ceiling without else", self.named_score), ("missing, nats", self.missing)]
        return lines

    def _spans(self) -> dict[str, str]:
        """The interval that takes in every seed's, by the label of its line in `_by_seed`."""
        each = {f"nats from {name}": ends for name, ends in self.nats_interval.items()}
        each[self.metric] = self.score_interval
        return {label: f"[{ends.min():.3f}, {ends.max():.3f}]" for label, ends in each.items()}

    def _lines(self) -> list[str]:
        lines = [formatting.accounts(self.columns, self.notes), ""] if self.columns else []
        if self.reliance:
            lines += [formatting.aligned(cells(self.reliance)), _LEGEND, ""]
        lines.append(formatting.table(self.seeds, self._by_seed(), self._spans()))
        return [*lines, f"chance {self.chance:.3f}; {self.test_size:,} test rows of {self.rows:,}"]

    def _page(self) -> dict[str, Any]:
        tables = {
            "reliance": cells(self.reliance),
            "lines": self._by_seed(),
            "spans": self._spans(),
        }
        return {"template": "reading.html", "title": f"What {_named(self)} relies on"} | tables


def predictor_of(reading: Reading) -> Predictor:
    if reading._predictor is None:
        raise ValueError("This reading kept no fitted model, so it cannot answer for any row.")
    return reading._predictor


def _named(reading: Reading, the: str = "the") -> str:
    return f"{the} target" if reading.target is None else f"“{reading.target}”"


def _on_reliance(reading: Reading) -> Iterator[str]:
    unique = {name: one.unique for name, one in reading.reliance.items() if name != ELSE}
    used, unused, unsure = by_verdict(reading.verdicts, unique)
    if used:
        beyond = " beyond the other concepts measured" if len(unique) > 1 else ""
        first = f"“{used[0]}” ({unique[used[0]].value:.2g} nats{beyond})"
        others = [f"“{name}” ({unique[name].value:.2g})" for name in used[1:]]
        yield f"{_named(reading, 'The')} relies on {formatting.joined([first, *others])}."
    else:
        yield f"Nothing named can be shown to matter to {_named(reading)} beyond the others."
    if unused:
        yield f"It has little or no use for {formatting.quoted(unused)}."
    if unsure:
        yield f"The rows cannot tell whether it uses {formatting.quoted(unsure)}."


def _on_sufficiency(reading: Reading, alone: float) -> str:
    """Whether the concepts, which score `alone`, are enough.

    To be so they must leave next to nothing, as no search can exhaust a vector.
    """
    rest = reading.reliance[ELSE]
    reach = f"alone they reach {formatting.METRICS[reading.metric]} {alone:.2f}"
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
