"""The arguments of `pij.discover`, in whatever containers they come, as understood columns."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pij._base.doubt import Doubt
from pij._discovery import source
from pij._discovery.embedding import NONE, Tools
from pij._discovery.source import IMAGE, REST, TEXT, Seen
from pij._inputs import containers, division, schema
from pij._inputs.column import Column
from pij._inputs.examples import TARGET, check_rows
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.multiple_choice import MultipleChoice
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, listed

MAX_TASKS, MAX_CONCEPTS, MIN_ROWS = 50, 50, 100


class Given(NamedTuple):
    """Of all the rows. `seen` has each argument that is columns, by its name."""

    concepts: list[Column]
    targets: list[Column]
    held: division.HeldOut
    seen: dict[str, Seen]
    accounts: dict[str, str]
    doubts: list[Doubt]


def understand(
    tools: Tools, y: Any, kinds: Mapping[str, str], groups: Any, test: Any, **parts: Any
) -> Given:
    """The `parts` are concepts, rest, describe and candidates."""
    _check(y, parts)
    rest = parts[REST] if tools.model is None else parts.pop(REST)
    parts = {n: one for n, one in parts.items() if not (one is None or containers.is_empty(one))}
    sheets = {name: source.sheet_of(name, one) for name, one in parts.items()}
    held = division.read(groups, test, [*sheets.values(), y, rest])
    if isinstance(y, str):
        targets = division.column_named(y, list(sheets.values()))
    else:
        targets = Sheet.of_any(
            TARGET if containers.has_columns(y) else schema.name_of(y, TARGET), y
        )
    taken = {*held.columns, *(targets.cells if isinstance(y, str) else ())}
    sheets = {k: s.select(n for n in s.cells if n not in taken) for k, s in sheets.items()}
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.cells}
    if containers.has_columns(y):
        targets = targets.select(name for name in targets.cells if name not in taken)
    held.check_rows("y", len(targets.places))
    for name, sheet in sheets.items():
        check_rows(f"'{name}'", len(sheet.places), "y", len(targets.places))
    kinds = _found(kinds, [targets, *sheets.values()])
    plain = {name: kind for name, kind in kinds.items() if kind not in (TEXT, IMAGE)}
    columns = Columns.of(targets, plain)
    tasks = _tasks(columns, is_named=isinstance(y, str) or containers.has_columns(y))
    known = Columns.of(sheets.pop("concepts"), plain) if "concepts" in sheets else None
    named = _concepts(known) if known else []
    accounts = {c.name: f"concept; {c.account}" for c in named}
    for task in tasks:
        if task.name in accounts:
            raise ValueError(f"2 columns are named '{task.name}'. Give each a name of its own.")
        lacking = f"; {task.missing.sum():,} rows lack it" if task.missing.any() else ""
        accounts[task.name] = f"target; {task.account}{lacking}"
    seen = {name: source.understand(sheet, kinds) for name, sheet in sheets.items()}
    if tools.model is None:
        _check_usable(seen.get(REST), tools)
    elif "describe" not in seen and (own := _own_words(rest)):
        seen["describe"] = own
    accounts = {k: v for one in seen.values() for k, v in one.accounts.items()} | accounts
    doubted = [*doubts([*tasks, *named], columns.hints), *targets.doubts]
    doubted += [doubt for one in seen.values() for doubt in one.doubts]
    used = [column for column in named if column.values is not None]
    seen |= {"concepts": Seen(known, {}, {}, used, {}, [])} if known else {}
    return Given(used, tasks, held, seen, accounts, [*dict.fromkeys(doubted)])


def _check(y: Any, parts: Mapping[str, Any]) -> None:
    if parts[REST] is None or y is None:
        raise ValueError(f"{'y' if y is None else 'rest'} must be given, and is None.")
    for name in ("concepts", "candidates"):
        if parts[name] is not None and not containers.has_columns(parts[name]):
            raise ValueError(
                f"{name} must be a table, or map names to a label for each row, not "
                f"{containers.type_of(parts[name])}."
            )
    tasks = dict(y).values() if containers.is_mapping(y) else [y]
    if not tasks:
        raise ValueError("y has no task. Give a target, or a mapping of names to targets.")
    if any(isinstance(task, MultipleChoice) for task in tasks):
        raise ValueError(
            "discover needs a target for each row. Read a MultipleChoice with pij.interpret, and "
            "give the codes that it draws from 'else' as the target."
        )


def _check_usable(rest: Seen | None, tools: Tools) -> None:
    if rest is None or not rest.width:
        why = [f"'{name}' is {account}" for name, account in rest.accounts.items()] if rest else []
        raise ValueError(f"No column is left to look in. {'; '.join(why[:5])}".strip())
    if tools.encoder not in (None, NONE) and not (rest.texts or rest.images):
        raise ValueError("An encoder is for texts or images, and no column was read as those.")
    unspaced = [doubt.message for doubt in rest.doubts if doubt.code == "no_spaces"]
    if tools.encoder == NONE and len(unspaced) == len(rest.accounts):
        raise ValueError(f"{unspaced[0]} Or give an encoder= of its language.")


def _concepts(columns: Columns) -> list[Column]:
    if (count := len(columns.sheet.cells)) > MAX_CONCEPTS:
        raise ValueError(f"There are {count:,} concepts; the limit is {MAX_CONCEPTS}.")
    named = [columns.read(name) for name in columns.sheet.cells]
    for column in named:
        if column.values is None:
            columns.hints.on_unusable_concept(column.name, column.account)
    return named


def _tasks(columns: Columns, is_named: bool) -> list[Column]:
    """A lone array goes by "target", although the name of a series helps to type it."""
    rows, names = len(columns.sheet.places), list(columns.sheet.cells)
    if rows < MIN_ROWS:
        raise ValueError(
            f"There are {rows} rows. Give at least {MIN_ROWS}, and thousands if you can."
        )
    if not 0 < len(names) <= MAX_TASKS:
        raise ValueError(f"There are {len(names):,} tasks. Give from 1 to {MAX_TASKS}.")
    tasks = [columns.target(name) for name in names]
    return tasks if is_named else [dataclasses.replace(tasks[0], name=TARGET)]


def _found(kinds: Mapping[str, str], sheets: list[Sheet]) -> dict[str, str]:
    """By the columns' own names. "target" stands for every task."""
    allowed = [CATEGORICAL, CONTINUOUS, TEXT, IMAGE]
    for name, kind in kinds.items():
        if kind not in allowed:
            raise ValueError(
                f"The kind of '{name}' must be one of {listed(allowed)}, not {kind!r}."
            )
    every = Sheet({n: c for sheet in sheets for n, c in sheet.cells.items()}, np.zeros(0))
    return {
        name: kind
        for wanted, kind in kinds.items()
        for name in (sheets[0].cells if wanted == TARGET else every.find_all(wanted))
    }


def _own_words(x: Any) -> Seen | None:
    """What a model takes can describe its layer, if that is texts, images or a table."""
    if containers.is_mapping(x):
        return None
    try:
        sheet = source.sheet_of(REST, x)
        are_tokens = any(c.ndim == 2 and c.dtype.kind != "f" for c in sheet.cells.values())
        return None if are_tokens else source.understand(sheet, {})
    except ValueError:  # Too wide, or nothing that has a name.
        return None
