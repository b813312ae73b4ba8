"""A sheet whose columns have been understood and given their parts."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.types import ELSE
from pij._inputs.column import Column
from pij._inputs.examples import TARGET
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.holdout import MIN_ROWS
from pij._inputs.parse_cells import Text
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, listed
from pij._inputs.targets import MAX_CLASSES

_RARE_CLASS = 20
_IS_TEST = {"1", "1.0", "true", "yes", "test"}
_IS_NOT_TEST = {"0", "0.0", "false", "no", "train", "training", "val", "valid", "validation", "dev"}


@dataclasses.dataclass(frozen=True)
class Parts:
    """The names of the columns that have a special part."""

    target: str
    concepts: Sequence[str] = ()
    ignored: Sequence[str] = ()
    group: str | None = None
    test: str | None = None

    def special(self) -> dict[str, str]:
        pairs = [(self.target, "target"), (self.group, "group"), (self.test, "test rows")]
        pairs += [(name, "concept") for name in self.concepts]
        parts: dict[str, str] = {}
        for name, part in [*pairs, *((name, "ignored") for name in self.ignored)]:
            if name is not None and parts.setdefault(name, part) != part:
                raise ValueError(f"'{name}' is given two parts: {parts[name]} and {part}.")
        return parts


@dataclasses.dataclass(frozen=True)
class Table:
    """Ready to learn from.

    Attributes:
        sheet: The rows that have a target.
        features: The columns to predict from, concepts included.
        accounts: Every column's name -> how it was understood.
        notes: What was done about rows.
    """

    sheet: Sheet
    hints: Hints
    target: Column
    features: dict[str, Column]
    concepts: tuple[str, ...]
    groups: np.ndarray | None
    test: np.ndarray | None
    accounts: dict[str, str]
    notes: list[str]
    doubts: list[Doubt]

    @property
    def rows(self) -> int:
        return len(self.sheet.places)

    @property
    def y(self) -> np.ndarray:
        labels = self.target.labels
        return self.target.data if labels is None else np.array(labels)[self.target.data]

    @property
    def partitions(self) -> dict[str, Column]:
        """The columns that are partitions, under names that are not reserved."""
        return {
            f"{name} (column)" if name in (ELSE, TARGET) else name: self.features[name]
            for name in self.concepts or self.features
        }

    @property
    def others(self) -> list[Column]:
        """The columns that are split into "else"."""
        return [c for c in self.features.values() if self.concepts and c.name not in self.concepts]

    def __str__(self) -> str:
        return formatting.accounts(self.accounts, [*self.notes, f"{self.rows:,} rows are used."])


def understand(sheet: Sheet, parts: Parts, hints: Hints) -> Table:
    special, notes = parts.special(), list(sheet.notes)
    check_kinds(hints)
    _check_rows(len(sheet.places), "")
    lacking = _target(sheet, parts.target, hints).missing
    if lacking.any():
        places = listed(sheet.places[lacking].tolist(), 5)
        spellings = sorted({str(cell).strip() for cell in sheet.cells[parts.target][lacking]})
        notes.append(
            f"Left out {lacking.sum():,} row(s) with no target ({listed(spellings)}): "
            f"{sheet.unit} {places}."
        )
        sheet = sheet.take(~lacking)
        _check_rows(len(sheet.places), " with a target")
    target, columns = _target(sheet, parts.target, hints), Columns(sheet, hints)
    notes += _rare_classes(target)
    read = {n: columns.read(n) for n in sheet.cells if special.get(n, "concept") == "concept"}
    features = {name: column for name, column in read.items() if column.values is not None}
    if not features or (parts.concepts and not {*parts.concepts} & {*features}):
        unused = [f"'{name}' is {read[name].account}" for name in parts.concepts or read][:5]
        raise ValueError(
            f"No {'concept' if parts.concepts else 'column'} is left to predict '{target.name}' "
            f"from. {'; '.join(unused)}".strip()
        )
    accounts = dict.fromkeys(sheet.cells, "") | special
    for column in (target, *read.values()):
        part = special.get(column.name)
        accounts[column.name] = f"{part}; {column.account}" if part else column.account
    for name in (name for name in parts.concepts if name not in features):
        hints.on_unusable_concept(name, read[name].account)
    return Table(
        sheet,
        hints,
        target,
        features,
        tuple(name for name in dict.fromkeys(parts.concepts) if name in features),
        None if parts.group is None else groups(sheet, parts.group, hints),
        None if parts.test is None else test_rows(sheet, parts.test, hints),
        accounts,
        notes,
        [*sheet.doubts, *doubts([target, *read.values()], hints)],
    )


def check_kinds(hints: Hints) -> None:
    for name, kind in hints.kinds.items():
        if kind not in (CATEGORICAL, CONTINUOUS):
            raise ValueError(
                f"The kind of '{name}' must be '{CATEGORICAL}' or '{CONTINUOUS}', not {kind!r}."
            )


def _check_rows(rows: int, which: str) -> None:
    if rows < MIN_ROWS:
        raise ValueError(
            f"The table has {rows} row(s){which}. Give at least {MIN_ROWS}, and hundreds for a "
            "usable result."
        )


def _target(sheet: Sheet, name: str, hints: Hints) -> Column:
    column = Columns(sheet, hints).read(name, is_target=True)
    if column.values is None:
        why = column.account.removeprefix("left out: ")
        raise ValueError(f"The target '{name}' is {why}, so there is nothing to predict.")
    if len(column.labels or ()) > MAX_CLASSES:
        raise ValueError(f"The target '{name}' has {column.account}; the limit is {MAX_CLASSES:,}.")
    return column


def _rare_classes(target: Column) -> list[str]:
    if target.labels is None:
        return []
    counts = np.bincount(target.data)
    rare = [target.labels[i] for i in np.argsort(counts, kind="stable") if counts[i] < _RARE_CLASS]
    note = f"Classes with under {_RARE_CLASS} rows are kept, and are too rare to learn well"
    return [f"{note}: {listed(rare, 5)}."] if rare else []


def whole(sheet: Sheet, name: str, hints: Hints) -> np.ndarray:
    """A column for which no cell may be missing, such as a model's decisions."""
    cells = sheet.cells[name]
    if sheet.unit == "row":  # The file's types say what it is.
        return np.asarray(cells)
    column = _target(sheet, name, hints)
    for row in np.flatnonzero(column.missing)[:1]:
        raise ValueError(f"'{name}' is missing in {sheet.place(row)}. Fill it in.")
    return column.data


def _text(sheet: Sheet, name: str, hints: Hints) -> Text:
    if not isinstance(sheet.cells[name], pd.Series):
        raise ValueError(f"'{name}' must have one value for each row.")
    return Text.of(sheet.cells[name], hints)


def groups(sheet: Sheet, name: str, hints: Hints) -> np.ndarray:
    """Numbered as they first appear, so that their spelling does not move the division."""
    cells = _text(sheet, name, hints)
    for row in np.flatnonzero(cells.missing[cells.index])[:1]:
        raise ValueError(f"The group '{name}' is missing in {sheet.place(row)}. Fill it in.")
    return pd.factorize(cells.distinct.str.lower())[0][cells.index]


def test_rows(sheet: Sheet, name: str, hints: Hints) -> np.ndarray:
    cells = _text(sheet, name, hints)
    words = cells.distinct.str.lower()
    for row in np.flatnonzero(~words.isin([*_IS_TEST, *_IS_NOT_TEST]).to_numpy()[cells.index])[:1]:
        raise ValueError(
            f"'{name}' marks the test rows, but {sheet.place(row)} holds "
            f"'{cells.distinct[cells.index[row]]:.40}'. Use test and train, true and false, or "
            "1 and 0."
        )
    return words.isin(_IS_TEST).to_numpy(bool)[cells.index]
