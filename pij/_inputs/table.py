"""A sheet whose columns have been typed and given their parts: target, concepts and the rest."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pij._base.doubt import Doubt
from pij._base.types import ELSE
from pij._inputs import containers, division, schema
from pij._inputs.column import CONSTANT, Column
from pij._inputs.examples import TARGET
from pij._inputs.hints import Hints
from pij._inputs.holdout import MIN_ROWS
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, check_size, listed

_RARE_CLASS = 20


@dataclasses.dataclass(frozen=True)
class Parts:
    """The names of the columns that have a special part.

    Attributes:
        kept: Those that are used even if they are constant, as the user will look them up.
    """

    target: str
    concepts: Sequence[str] = ()
    ignored: Sequence[str] = ()
    group: str | None = None
    test: str | None = None
    kept: Sequence[str] = ()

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
    """Typed columns, ready to learn from.

    Attributes:
        sheet: The rows that have a target.
        features: The columns to predict from, concepts included.
        accounts: Every column's name -> how it was understood.
        notes: What was done about rows.
        unused: Why each column that was left out was so.
    """

    sheet: Sheet
    target: Column
    features: dict[str, Column]
    concepts: tuple[str, ...]
    held: division.HeldOut
    accounts: dict[str, str]
    notes: list[str]
    doubts: list[Doubt]
    unused: dict[str, str]

    @property
    def rows(self) -> int:
        return len(self.sheet.places)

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


def of_arguments(
    concepts: Any,
    y: Any,
    rest: Any = None,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
) -> Table:
    """Types the arguments of `measure`. `y`, `groups` and `test` are arrays or columns' names."""
    if y is None:
        raise ValueError("y must be an array or the name of a column, not None.")
    named = sheet = Sheet.of_any("concepts", concepts)
    if rest is not None and not containers.is_empty(rest):
        others = Sheet.of_any(ELSE, rest)
        if shared := [name for name in others.cells if name in named.cells]:
            raise ValueError(f"'{shared[0]}' is in both concepts and rest. Give it in one only.")
        sheet = sheet.join(others)
    has_rest, found = sheet is not named, {}
    for role, given in {TARGET: y, "groups": groups, "test": test}.items():
        if isinstance(given, str):
            found[role] = sheet.find(given)
        elif given is not None:
            label = schema.name_of(given, role)
            found[role] = label if label not in sheet.cells else f"{label} (as {role})"
            sheet = sheet.join(Sheet.of_column(found[role], given))
    if containers.is_table(concepts) or containers.is_table(rest):
        check_size(len(sheet.places), len(sheet.cells))
    chosen = [name for name in named.cells if name not in found.values()]
    parts = Parts(
        found[TARGET],
        chosen if has_rest else (),
        group=found.get("groups"),
        test=found.get("test"),
        kept=chosen if containers.is_mapping(concepts) else (),
    )
    aliases = {TARGET: found[TARGET]}
    if has_rest and not containers.has_columns(rest):
        aliases["rest"] = ELSE
        if Columns.of(sheet).parse(ELSE).values is None and not {"rest", ELSE} & {*(kinds or ())}:
            raise ValueError(f"rest would be {Columns.of(sheet).parse(ELSE).account}.")
    stated = {
        name: kind
        for wanted, kind in (kinds or {}).items()
        for name in ([aliases[wanted]] if wanted in aliases else sheet.find_all(wanted))
    }
    return understand(sheet, parts, Columns.of(sheet, stated).hints)


def understand(sheet: Sheet, parts: Parts, hints: Hints) -> Table:
    """Leaves out the rows that have no target, and types every column that is in use."""
    special, notes = parts.special(), list(sheet.notes)
    sheet = dataclasses.replace(sheet, hints=hints)
    _check_rows(len(sheet.places), "")
    whole = Columns.of(sheet).target(parts.target)
    lacking = whole.missing
    if lacking.any():
        places = listed(sheet.places[lacking].tolist(), 5)
        spellings = sorted({str(cell).strip() for cell in sheet.cells[parts.target][lacking]})
        notes.append(
            f"Left out {lacking.sum():,} row(s) with no target ({listed(spellings)}): "
            f"{sheet.unit} {places}."
        )
        sheet = sheet.take(~lacking)
        _check_rows(len(sheet.places), " with a target")
    columns = Columns.of(sheet)
    target = columns.target(parts.target)
    target = dataclasses.replace(target, doubt=whole.doubt)
    notes += _rare_classes(target)
    read = {n: columns.read(n) for n in sheet.cells if special.get(n, "concept") == "concept"}
    read |= {name: columns.parse(name) for name in parts.kept if read[name].unused == CONSTANT}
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
    for name in parts.concepts:
        if name not in features:
            hints.on_unusable_concept(name, read[name].account)
    held = division.read(parts.group, parts.test, [sheet])
    return Table(
        sheet,
        target,
        features,
        tuple(name for name in dict.fromkeys(parts.concepts) if name in features),
        held,
        accounts,
        notes,
        [*sheet.doubts, *doubts([target, *read.values()], hints)],
        {name: column.unused for name, column in read.items() if column.unused},
    )


def _check_rows(rows: int, which: str) -> None:
    if rows < MIN_ROWS:
        raise ValueError(
            f"{rows} rows{which} are too few. Give at least {MIN_ROWS}, and hundreds for a "
            "usable result."
        )


def _rare_classes(target: Column) -> list[str]:
    if target.labels is None:
        return []
    counts = np.bincount(target.data)
    rare = [target.labels[i] for i in np.argsort(counts, kind="stable") if counts[i] < _RARE_CLASS]
    note = f"Classes with under {_RARE_CLASS} rows are kept, and are too rare to learn well"
    return [f"{note}: {listed(rare, 5)}."] if rare else []
