"""The arguments of `pij.discover`, in whatever containers they come, as understood columns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pij._discovery import given as giving
from pij._discovery import source
from pij._discovery.embedding import Tools
from pij._discovery.gather import Request
from pij._discovery.given import MAX_TASKS, MIN_ROWS, Given
from pij._discovery.source import IMAGE, REST, TEXT, Seen
from pij._inputs import containers, division, schema
from pij._inputs.column import Column
from pij._inputs.examples import TARGET, check_rows
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.multiple_choice import MultipleChoice
from pij._inputs.parse_columns import Columns
from pij._inputs.sheet import Sheet, listed


@dataclasses.dataclass(frozen=True)
class Arguments:
    """As `pij.discover` describes them."""

    concepts: Any
    y: Any
    rest: Any
    describe: Any
    candidates: Any
    kinds: Mapping[str, str]
    groups: Any
    test: Any


def understand(given: Arguments, tools: Tools, seed: int, mask: Any) -> tuple[Given, Request]:
    _check(given, tools, mask)
    parts = {"concepts": given.concepts, "describe": given.describe, "candidates": given.candidates}
    parts[REST] = given.rest if tools.model is None else None
    parts = {n: one for n, one in parts.items() if not (one is None or containers.is_empty(one))}
    sheets = {name: source.sheet_of(name, one) for name, one in parts.items()}
    held = division.read(given.groups, given.test, [*sheets.values(), given.y, given.rest])
    targets = _targets(given.y, list(sheets.values()))
    taken = {*held.columns, *(targets.cells if isinstance(given.y, str) else ())}
    sheets = {k: s.select(n for n in s.cells if n not in taken) for k, s in sheets.items()}
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.cells}
    if containers.has_columns(given.y):
        targets = targets.select(name for name in targets.cells if name not in taken)
    held.check_rows("y", len(targets.places))
    for name, sheet in sheets.items():
        check_rows(f"'{name}'", len(sheet.places), "y", len(targets.places))
    kinds = _found(given.kinds, [targets, *sheets.values()])
    plain = {name: kind for name, kind in kinds.items() if kind not in (TEXT, IMAGE)}
    columns = Columns.of(targets, plain)
    tasks = _tasks(columns, is_named=isinstance(given.y, str) or containers.has_columns(given.y))
    concepts = Columns.of(sheets["concepts"], plain) if "concepts" in sheets else None
    read = giving.read(concepts, tasks, columns.hints, held)
    read.doubts.extend(targets.doubts)

    def seen(name: str) -> Seen | None:
        if name not in sheets:
            return None
        lone = sheets[name].cells.get(name)
        texts = lone is not None and name != "candidates" and _are_texts(lone)
        own = {name: TEXT} if texts and name not in kinds else {}
        return source.understand(sheets[name], kinds | own)

    rest, describe = seen(REST), seen("describe")
    if tools.model is None:
        source.check_usable(rest, tools)
    elif describe is None:
        describe = _own_words(given.rest)
    return read, Request(rest or given.rest, describe, seen("candidates"), tools, seed, mask)


def _check(given: Arguments, tools: Tools, mask: Any) -> None:
    if given.rest is None or given.y is None:
        raise ValueError(f"{'y' if given.y is None else 'rest'} must be given, and is None.")
    for name, one in {"concepts": given.concepts, "candidates": given.candidates}.items():
        if one is not None and not containers.has_columns(one):
            raise ValueError(
                f"{name} must be a table, or map names to a label for each row, not "
                f"{containers.type_of(one)}."
            )
    tasks = dict(given.y).values() if containers.is_mapping(given.y) else [given.y]
    if not tasks:
        raise ValueError("y has no task. Give a target, or a mapping of names to targets.")
    if any(isinstance(task, MultipleChoice) for task in tasks):
        raise ValueError(
            "discover needs a target for each row. Read a MultipleChoice with pij.interpret, and "
            "give the codes that it draws from 'else' as the target."
        )
    if (tools.model is None) != (tools.layer is None):
        raise ValueError("model= and layer= go together: the layer is where discover looks.")
    if tools.model is None and not (mask is None and tools.tokenizer is None):
        raise ValueError("mask= and tokenizer= are for a model. Pass model= and layer= too.")


def _targets(y: Any, sheets: list[Sheet]) -> Sheet:
    if isinstance(y, str):
        return division.column_named(y, sheets)
    return Sheet.of_any(schema.name_of(y, TARGET) if not containers.has_columns(y) else TARGET, y)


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


def _are_texts(cells: Any) -> bool:
    return cells.ndim == 1 and all(isinstance(cell, str) for cell in cells.dropna())


def _own_words(x: Any) -> Seen | None:
    """What a model takes can describe its layer, if that is texts, images or a table."""
    if containers.is_mapping(x):
        return None
    sheet = source.sheet_of(REST, x)
    texts = REST in sheet.cells and _are_texts(sheet.cells[REST])
    cells = sheet.cells.get(REST)
    if cells is not None and not texts and cells.ndim == 2 and cells.dtype.kind != "f":
        return None  # Tokens.
    try:
        return source.understand(sheet, {REST: TEXT} if texts else {})
    except ValueError:  # Too wide, or nothing that has a name.
        return None
