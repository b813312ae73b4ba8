"""The result of `pij.discover`."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.types import Json
from pij._plots.result import Figures, Quantity, Result

WITHHELD = "No short rule reproduces it."


@dataclasses.dataclass(frozen=True)
class Description:
    """A rule in words, and how it fared on the held-out rows.

    Attributes:
        agreement: Cohen's kappa between the rule and the concept. 1 is exact, and 0 is chance.
        removes: Task -> the nats that the rule alone adds to the named concepts, which is how much
            of `missing` it removes. Empty if there is no rule.
    """

    sentence: str
    agreement: Estimate
    removes: dict[str, Estimate]


@dataclasses.dataclass(frozen=True, eq=False)
class Typical:
    """A held-out row that clearly has one value of a concept.

    Attributes:
        row: Counted from 0.
        text: Its text or its cells, if it has any.
    """

    row: int
    value: int
    text: str | None = dataclasses.field(metadata=formatting.QUOTE)
    _picture: np.ndarray | None = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Found:
    """One concept.

    Attributes:
        kind: "feature" if it is read from one column, word or region. Otherwise "cluster" if there
            are gaps between its values, and "blend" if there are none, as with most real concepts.
        shares: Of the rows that have each value.
        nats: Task -> what it adds to the named concepts and the other found ones.
        p_value: Of the test that it adds nothing, times the number of concepts and tasks.
        restates: The name of a target or a named concept that it is little more than, or None.
        description: The best one.
        matches: Candidate label -> the description by it alone, for the three that do best.
        examples: A few for each value.
    """

    kind: str
    shares: list[float]
    nats: dict[str, Estimate]
    p_value: float
    restates: str | None
    description: Description
    matches: dict[str, Description]
    examples: list[Typical]


@dataclasses.dataclass(frozen=True, eq=False)
class Slice:
    """The numbers of some `rows`, and the target's held-out mean `inside` and `outside` them."""

    sentence: str
    rows: np.ndarray = dataclasses.field(repr=False)
    inside: Estimate
    outside: Estimate


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discovery(Result):
    """What the targets need from `rest` beyond the named concepts. Each figure is of held-out rows.

    Attributes:
        concepts: Name -> a whole number from 0 for each row. The one that adds most comes first.
            A searched row's is cross-fitted, so near a border it may differ from that of `assign`.
        descriptions: Name -> a sentence.
        details: Name -> its `Found`.
        missing: Task -> the nats that `rest` holds beyond the named concepts. The value and the low
            end are what could be found, and the high end is all that was left to know.
        left: The same, beyond the found concepts too.
        searched, held_out: Which rows the concepts were found in, and which confirmed them.
        columns: Name -> how it was understood.
        slices: For a lone target of errors or losses, the groups where it is high, worst first.
    """

    concepts: dict[str, np.ndarray]
    descriptions: dict[str, str]
    details: dict[str, Found]
    missing: dict[str, Estimate]
    left: dict[str, Estimate]
    searched: np.ndarray
    held_out: np.ndarray
    columns: dict[str, str]
    warnings: list[Doubt]
    _assigner: Any
    slices: list[Slice] = dataclasses.field(default_factory=list)

    def assign(
        self,
        rest: Any,
        *,
        model: Any = None,
        encoder: Any = None,
        tokenizer: Any = None,
        mask: Any = None,
    ) -> dict[str, np.ndarray]:
        """The same concepts for new rows: name -> a value for each.

        Args:
            rest, mask: In the form that `discover` had them in. No label or target is needed.
            model, encoder, tokenizer: After `pij.load`, which stores no model and no code, your
                own ones again. An encoder's folder can be given anew too.
        """
        values = self._assigner.assign(
            rest, mask, model=model, encoder=encoder, tokenizer=tokenizer
        )
        return dict(zip(self.concepts, values, strict=True))

    def to_dict(self, *, quotes: bool = True) -> dict[str, Json]:
        """Plain JSON, with counts in place of what has a value for each row."""
        counts = {name: int(getattr(self, name).sum()) for name in ("searched", "held_out")}
        short = dataclasses.replace(self, concepts={}, searched=np.zeros(0), held_out=np.zeros(0))
        return Result.to_dict(short, quotes=quotes) | counts | {"concepts": [*self.concepts]}

    @property
    def finding(self) -> str:
        new = [name for name, one in self.details.items() if not one.restates]
        count = f"{len(new)} new concepts matter" if new[1:] else "One new concept matters"
        said = count if new else "No new concept could be shown to matter"
        said += f" to {formatting.quoted([*self.missing])}"
        rules = (re.fullmatch("1 where ([^;]*); else 0.", self.descriptions[name]) for name in new)
        if rule := next(filter(None, rules), None):
            said += f"{', such as' if new[1:] else ':'} whether {rule[1]}"
        if again := [name for name in self.details if name not in new]:
            said += f". A target or a named concept is only restated by {formatting.quoted(again)}"
        return f"{said}."

    def figures(self) -> Figures:
        """Matplotlib figures: "missing", and for images "examples 1" and so on for each concept."""
        from pij._plots import charts

        panels = {"nats missing": self.missing, "nats left after the found concepts": self.left}
        drawn = {"missing": charts.intervals(panels)}
        for number, found in enumerate(self.details.values(), 1):
            rows: dict[str, list[np.ndarray]] = {}
            for one in found.examples:
                if one._picture is not None:
                    rows.setdefault(str(one.value), []).append(one._picture)
            if stacks := {value: np.stack(pictures) for value, pictures in rows.items()}:
                drawn[f"examples {number}"] = charts.images(stacks)
        return drawn

    def _quantities(self) -> Iterator[Quantity]:
        yield "missing", "", self.missing
        yield "left", "", self.left
        slices = {f"slice {number}": one for number, one in enumerate(self.slices, 1)}
        yield "inside", "", {name: one.inside for name, one in slices.items()}
        yield "outside", "", {name: one.outside for name, one in slices.items()}
        for name, found in self.details.items():
            yield from (("nats", task, {name: one}) for task, one in found.nats.items())
            yield "p_value", "", {name: found.p_value}
            yield "agreement", "", {name: found.description.agreement}
            yield from (("removes", t, {name: one}) for t, one in found.description.removes.items())

    def _cells(self) -> list[list[str]]:
        """The answer: each concept with the tasks that it serves, or else what each task lacks."""
        if not self.details:
            lines = [[task, *_figure(nats), ""] for task, nats in self.missing.items()]
            return [["task", "nats missing", "95% interval", ""], *lines]
        lines = [["", "nats added", "95% interval", "description"]]
        for name, found in self.details.items():
            most, *others = sorted(found.nats, key=lambda task: -found.nats[task].value)
            for task in (most, *(task for task in others if found.nats[task].low > 0)):
                label = f"{name}, to {task}" if others else name
                said = self._said(name) if task == most else ""
                lines.append([label, *_figure(found.nats[task]), said])
        return lines

    def _said(self, name: str) -> str:
        """Its description, or else examples."""
        said, found = self.descriptions[name], self.details[name]
        if found.description.sentence != WITHHELD:
            return f"{said.removesuffix('.')} (agreement {found.description.agreement.value:.2f})"
        shown = (one for one in found.examples if one.value == 1)
        texts = [f"“{formatting.cell(e.text, 60)}”" if e.text else f"row {e.row}" for e in shown]
        return f"{said.removesuffix(WITHHELD)}1 in, for example, {formatting.either(texts[:3])}"

    def _note(self) -> str:
        what = "each adds to the other" if self.details else "the rest adds to the named"
        rows = f"{self.held_out.sum():,} held-out rows"
        return f"Nats are the information that {what} concepts, on {rows}."

    def _lines(self) -> list[str]:
        cells = self._cells()
        figures = formatting.aligned([line[:-1] for line in cells]).split("\n")
        table = [f"{a}  {line[-1]}".rstrip() for a, line in zip(figures, cells, strict=True)]
        return [*table, self._note(), *(one.sentence for one in self.slices[:1])]

    def _page(self) -> dict[str, Any]:
        page = {"template": "discovery.html", "title": "What else does it use?"}
        return page | {"answer": self._cells(), "note": self._note()}


def _figure(nats: Estimate) -> list[str]:
    high = f"to {nats.high:z.3f}" if np.isfinite(nats.high) else "or more"
    return [f"{nats.value:z.3f}", f"{nats.low:z.3f} {high}"]
