"""The result of `pij.discover`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import Estimate
from pij._base.types import Json
from pij._plots.result import Figures, Quantity, Result

_LEAST_SHOWN = 0.005  # Nats. A task that gains less from a concept is left out of its table.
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
        targets = formatting.quoted([*self.missing])
        new = [name for name, one in self.details.items() if not one.restates]
        again = [name for name in self.details if name not in new]
        sentences = [f"No new concept could be shown to matter to {targets}."]
        if new:
            count = f"{len(new)} new concepts matter" if new[1:] else "One new concept matters"
            first = min(new, key=lambda name: self.descriptions[name] == WITHHELD)
            sentences = [f"{count} to {targets}. “{first}”: {self.descriptions[first]}"]
        sentences += [one.sentence for one in self.slices[:1]]
        if again:
            restating = formatting.quoted(again)
            sentences.append(f"A target or a named concept is only restated by {restating}.")
        codes = {doubt.code for doubt in self.warnings}
        if "more_left" in codes:
            sentences.append("More is surely there, which makes no small concept.")
        elif "unexplained" in codes:
            sentences.append("What is still unexplained may be noise, or hidden from this search.")
        return " ".join(sentences)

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
        for side in ("inside", "outside"):
            yield (
                side,
                "",
                {f"slice {i}": getattr(one, side) for i, one in enumerate(self.slices, 1)},
            )
        for name, found in self.details.items():
            yield from (("nats", task, {name: one}) for task, one in found.nats.items())
            yield "p_value", "", {name: found.p_value}
            yield "agreement", "", {name: found.description.agreement}
            yield from (("removes", t, {name: one}) for t, one in found.description.removes.items())

    def _task_cells(self) -> list[list[str]]:
        lines = [[task, f"≥ {self.missing[task]}", f"≥ {self.left[task]}"] for task in self.missing]
        return [["task", "missing", "left"], *lines]

    def _concept_cells(self, name: str) -> list[list[str]]:
        found, lines = self.details[name], []
        most = max(found.nats, key=lambda task: found.nats[task].value)
        for task, nats in found.nats.items():
            if task == most or nats.low > _LEAST_SHOWN:
                removes, whole = found.description.removes.get(task), self.missing[task].value
                share = f"{min(removes.value / whole, 1):.0%}" if removes and whole > 0 else ""
                lines.append([task, str(nats), str(removes or ""), share])
        return [["task", "the concept adds", "its description adds", "of missing"], *lines]

    def _summary(self, name: str) -> str:
        found = self.details[name]
        shares = ", ".join(f"{value} in {share:.0%}" for value, share in enumerate(found.shares))
        summary = f"A {found.kind}, which is {shares} of the rows."
        if found.description.sentence != WITHHELD:
            summary += f" The description's agreement with it is {found.description.agreement}."
        return summary

    def _lines(self) -> list[str]:
        parts = []
        for name, found in self.details.items():
            lines = [f"{name}: {self.descriptions[name]}", self._summary(name)]
            if found.description.sentence == WITHHELD:
                shown = (one for one in found.examples if one.value)
                lines += [f"  {e.value} in row {e.row}: {e.text or ''}".rstrip(": ") for e in shown]
            parts.append("\n".join([*lines, formatting.aligned(self._concept_cells(name))]))
        parts = parts or ["Nothing was found."]
        parts += ["\n".join(one.sentence for one in self.slices)] if self.slices else []
        parts.append(
            f"{formatting.aligned(self._task_cells())}\nNats beyond the named concepts, and beyond "
            f"the found ones too, with 95% intervals, on {self.held_out.sum():,} held-out rows."
        )
        return [f"{part}\n" for part in parts]

    def _page(self) -> dict[str, Any]:
        return {
            "template": "discovery.html",
            "title": "What else does it use?",
            "tasks": self._task_cells(),
            "summaries": {name: self._summary(name) for name in self.details},
            "tables": {name: self._concept_cells(name) for name in self.details},
        }
