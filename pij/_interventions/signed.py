"""Which way a concept pushes a model: in all the rows, or within a subgroup of them."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from pij._base import formatting
from pij._base.estimate import UNKNOWN, Estimate
from pij._interventions.counterfactuals import ANY_FLIPS, FEW_FLIPS, Compared, Counterfactuals, Size
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, DECIDED, SCORE, Head, class_key
from pij._readings.reliance import CANNOT_TELL, UNUSED, USED

if TYPE_CHECKING:
    from pij._interventions.concepts import Concept

_FIELDS = {"decision": DECIDED, "score": SCORE}


@dataclasses.dataclass(frozen=True)
class Direction:
    """A concept's largest signed effect. Its intervals allow for its having been picked as that.

    Attributes:
        values: The concept's, from which and to which it changes.
        label: The class, label or output whose change this is.
        difference, score: As `Effects.difference` gives them, for decisions and for scores.
    """

    values: tuple[str, str]
    label: str
    difference: Estimate
    score: Estimate
    _places: tuple[int, ...] = dataclasses.field(repr=False)  # Of the values, and of the label.


@dataclasses.dataclass(frozen=True, eq=False)
class Worst:
    """The subgroup in which most decisions flip.

    Attributes:
        rule: In words.
        rows: The numbers of all the rows of x that it holds.
        flips, others: The share that flips inside and outside, in rows that did not choose it.
    """

    rule: str
    rows: np.ndarray = dataclasses.field(repr=False)
    flips: Estimate
    others: Estimate


@dataclasses.dataclass(frozen=True)
class Gap:
    """The difference between two groups as they are, and where it comes from.

    Attributes:
        values: The concept's in the first group and in the second.
        label: The class, label or output whose mean is compared.
        total: The second group's less the first's.
        direct: The part that the concept itself makes.
        through: Each other column -> its part, largest first. With `direct` they sum to `total`.
    """

    values: tuple[str, str]
    label: str
    total: Estimate
    direct: Estimate
    through: dict[str, Estimate]

    def __str__(self) -> str:
        return formatting.aligned(self._cells())

    def _cells(self) -> list[list[str]]:
        parts = {"total": self.total, "direct": self.direct}
        parts |= {f"through {name}": part for name, part in self.through.items()}
        title = f"{self.values[1]} less {self.values[0]}"
        return [["", title], *([name, str(part)] for name, part in parts.items())]


class Fitted(Protocol):
    """What a result needs of its `Predictor`, whose own module would bring table code with it."""

    @property
    def concepts(self) -> tuple["Concept", ...]: ...

    @property
    def head(self) -> Head | None: ...

    @property
    def live(self) -> Any: ...

    def place_of(self, name: str) -> int: ...

    def value_of(self, concept: "Concept", cell: Any) -> float: ...

    def using(self, model: Any, edit: Any, tokenizer: Any, transform: Any) -> "Fitted": ...

    @property
    def predict(self) -> Callable[..., np.ndarray]: ...


def verdict(flips: Estimate, size: Size) -> str:
    if size.small and flips.high < FEW_FLIPS and not size.large:
        return UNUSED
    return USED if size.large or flips.low > ANY_FLIPS else CANNOT_TELL


class Signed:
    """The signed figures of the rows in `_tables`. `_among` marks those rows of x, if not all."""

    _tables: Mapping[str, Counterfactuals]
    _predictor: Fitted
    _among: np.ndarray | None = None

    def difference(
        self, name: str, first: Any, second: Any, *, of: str = "decision", label: Any = None
    ) -> Estimate:
        """The share of positive decisions if every row had `second`, less that if all had `first`.

        For a model of numbers it is the mean number, in the output's own units. With pairs, it is
        over those that have these two values.

        Args:
            name: Of the concept.
            first, second: Two of its values. For a number, any two within its range.
            of: "score" gives the difference in logits, which are log-odds.
            label: The class, label or output, by its name; or by its place, unless the names
                are numbers. Of two classes the
                default is the second.
        """
        concept, table = self._found(name)
        values = [self._predictor.value_of(concept, one) for one in (first, second)]
        if table is None or not len(table.rows):
            return UNKNOWN
        field, output = _field(table.head, of), output_of(table.head, label)
        places = np.searchsorted(table.values, values).clip(max=len(table.values) - 1)
        if np.array_equal(table.values[places], values):
            return table.difference(table.between(*places.tolist()), field, output)
        if table.ends is not None or concept.labels is not None:
            return UNKNOWN
        if not table.values[0] <= min(values) <= max(values) <= table.values[-1]:
            ends = " to ".join(map(concept.say, table.values[[0, -1]]))
            raise ValueError(f"'{concept.name}' runs from {ends}. Give two values within that.")
        live = self._predictor.live
        if live is not None and (answers := live.at(concept.name, values, table)) is not None:
            return table.difference(Compared(answers[0], answers[1], table.groups), field, output)
        return _interpolated(table, values, field, output)

    def curve(self, name: str, *, of: str = "decision", label: Any = None) -> dict[Any, Estimate]:
        """Each value -> how the share of positive decisions would change if every row had it.

        A category's values are texts. A number's are all that occur, or else some quantiles. `of`
        and `label` are as in `difference`.
        """
        concept, table = self._found(name)
        if table is None:
            return {}
        field, output = _field(table.head, of), output_of(table.head, label)
        plain = concept.labels is None and not concept.dates
        return {
            value if plain else concept.say(value): table.difference(
                table.towards(i), field, output
            )
            for i, value in enumerate(table.values.tolist())
        }

    def gap(self, name: str, first: Any, second: Any, *, label: Any = None) -> Gap:
        """The share of positive decisions in the group `second`, less that in the group `first`.

        It is divided by Fairlie's (2005) nonlinear Oaxaca-Blinder decomposition. Rows of the two
        groups are paired at random, and one becomes the other a column at a time. The order is
        random, so each part is a Shapley value. It assumes that the model's answers for such mixed
        rows mean something. It says what the model does with a column, and not why the groups
        differ in it. If x has no columns, all that is not direct goes through "else".

        This runs the model, once for each column on the rows of both groups.
        """
        concept, table = self._found(name)
        if (live := self._predictor.live) is None:
            raise ValueError("A gap needs the model and its rows, which saved effects lack.")
        values = [self._predictor.value_of(concept, one) for one in (first, second)]
        return live.gap(concept.name, values, output_of(live.head, label), table, self._among)

    def _found(self, name: str) -> tuple["Concept", Counterfactuals | None]:
        concept = self._predictor.concepts[self._predictor.place_of(name)]
        if self._predictor.head is None:
            raise ValueError("These effects were saved without signs. Run pij.intervene again.")
        return concept, self._tables.get(concept.name)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Subgroup(Signed):
    """The figures of `Effects` within some of the rows.

    Attributes:
        rows: How many rows of x it has.
    """

    _tables: Mapping[str, Counterfactuals]
    _predictor: Fitted
    _unsure: tuple[str, ...]
    _overall: Mapping[str, str]
    _among: np.ndarray

    @property
    def rows(self) -> int:
        return int(self._among.sum())

    @functools.cached_property
    def flips(self) -> dict[str, Estimate]:
        return {c.name: UNKNOWN if t is None else t.effect().flips for c, t in self._each()}

    @functools.cached_property
    def nats(self) -> dict[str, Estimate]:
        return {c.name: UNKNOWN if t is None else t.effect().nats for c, t in self._each()}

    @functools.cached_property
    def verdicts(self) -> dict[str, str]:
        found = dict.fromkeys(self._overall, CANNOT_TELL)
        for concept, table in self._each():
            if table is not None and concept.name not in self._unsure:
                size = table.size(concept.labels is None)
                # Few rows cannot show as small what is so in them all. That convicts no subgroup.
                if size.small or size.large or self._overall[concept.name] != UNUSED:
                    found[concept.name] = verdict(self.flips[concept.name], size)
        return found

    def _each(self) -> list[tuple["Concept", Counterfactuals | None]]:
        return [(one, self._tables.get(one.name)) for one in self._predictor.concepts]

    def __repr__(self) -> str:
        lines = [[name, self.verdicts[name], str(flips)] for name, flips in self.flips.items()]
        return formatting.aligned([[f"{self.rows:,} rows", "verdict", "flips"], *lines])


def direction(concept: "Concept", table: Counterfactuals) -> Direction:
    """A number's least and greatest values are left out, as they may be strays."""
    head, count = table.head, len(table.values)
    outputs = [1] if head.kind == CLASSES and len(head.names) == 2 else [*range(len(head.names))]
    pairs = table.comparisons(concept.labels is None)
    if concept.labels is None and table.ends is None:
        pairs = [
            (first, last) for first, last in pairs if count < 5 or 0 < first < last < count - 1
        ]

    def size(pair: tuple[int, int]) -> tuple[float, float, int]:
        before, after, _ = table.between(*pair)
        means = np.abs((after - before).mean(axis=0))[:, outputs]
        best = int(np.lexsort(means)[-1])
        return round(float(means[DECIDED, best]), 9), float(means[SCORE, best]), outputs[best]

    pair = max(pairs, key=size)
    compared, output, tries = table.between(*pair), size(pair)[2], len(pairs) * len(outputs)
    decided, score = (table.difference(compared, f, output, tries) for f in (DECIDED, SCORE))
    values = concept.say(table.values[pair[0]]), concept.say(table.values[pair[1]])
    score = score if head.scored else UNKNOWN
    return Direction(values, head.names[output], decided, score, (*pair, output))


def _field(head: Head, of: str) -> int:
    if of not in _FIELDS:
        raise ValueError(f'of must be "decision" or "score", not {of!r}.')
    if of == "score" and not head.scored:
        raise ValueError("The model gives only decisions, and no scores.")
    return _FIELDS[of]


def output_of(head: Head, label: Any) -> int:
    names = head.names
    if label is None and len(names) == 1 + (head.kind == CLASSES):
        return len(names) - 1
    keys = [*map(class_key, names)]
    if label is not None and class_key(label) in keys:
        return keys.index(class_key(label))
    numbered = all(key.lstrip("-").isdecimal() for key in keys)  # Then a place would be ambiguous.
    if isinstance(label, numbers.Integral) and 0 <= int(label) < len(names) and not numbered:
        return int(label)
    what = "outputs" if head.kind == NUMBERS else head.kind
    listed = formatting.first_few([*map(repr, names)], 12)
    raise ValueError(f"The model has the {what} {listed}. Name one of them as label=.")


def _interpolated(table: Counterfactuals, values: list[float], field: int, output: int) -> Estimate:
    """Between the values of the curve. The interval holds those of the values on either side."""
    places = np.interp(values, table.values, np.arange(len(table.values)))
    sides = [
        {math.floor(place): 1 - place % 1} | {math.ceil(place): place % 1 or 1} for place in places
    ]
    each = [
        (weight * other, table.difference(table.between(first, second), field, output))
        for first, weight in sides[0].items()
        for second, other in sides[1].items()
    ]
    value = float(sum(weight * one.value for weight, one in each))
    return Estimate(value, min(one.low for _, one in each), max(one.high for _, one in each))
