"""The arguments of `pij.discover`, in whatever containers they come, as understood columns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pij._discovery import given as giving
from pij._discovery import source
from pij._discovery.embedding import Tools
from pij._discovery.gather import Request
from pij._discovery.given import Given
from pij._discovery.source import IMAGE, REST, TEXT, Seen
from pij._inputs import containers, table
from pij._inputs.examples import TARGET, check_rows
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.multiple_choice import MultipleChoice
from pij._inputs.sheet import Sheet, listed

_MOST_CODES = 100  # Integers outside a table are categories, up to so many.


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
    sheets = {name: source.sheet_of(name, one) for name, one in parts.items() if _has_any(one)}
    roles = {TARGET: given.y, "groups": given.groups, "test": given.test}
    taken = {role: _taken(role, one, sheets) for role, one in roles.items() if one is not None}
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.cells}
    targets = taken[TARGET]
    for name, sheet in (sheets | taken).items():
        check_rows(f"'{name}'", len(sheet.places), "y", len(targets.places))
    kinds = _found(given.kinds, [targets, *sheets.values()])

    named = sheets.get("concepts")
    plain = {} if containers.is_table(given.y) or isinstance(given.y, str) else targets.cells
    plain = plain | (named.cells if named and containers.is_mapping(given.concepts) else {})
    codes = [n for n, c in plain.items() if c.dtype.kind in "iu" and c.ndim == 1]
    coded = {name: CATEGORICAL for name in codes if plain[name].nunique() <= _MOST_CODES}
    hints = Hints({n: kind for n, kind in kinds.items() if kind not in (TEXT, IMAGE)})
    groups, test = (
        read(taken[role], next(iter(taken[role].cells)), hints) if role in taken else None
        for role, read in (("groups", table.groups), ("test", table.test_rows))
    )
    read = giving.read(
        named.join(targets) if named else targets,
        [*named.cells] if named else [],
        [*targets.cells],
        Hints(coded | dict(hints.kinds)),
        groups,
        test,
    )
    stated = {name: kind for name, kind in kinds.items() if kind in (TEXT, IMAGE)}

    def seen(name: str) -> Seen | None:
        if name not in sheets:
            return None
        lone = sheets[name].cells.get(name)
        texts = lone is not None and name != "candidates" and _are_texts(lone)
        own = {name: TEXT} if texts and name not in kinds else {}
        return source.understand(sheets[name], hints, stated | own)

    rest, describe = seen(REST), seen("describe")
    if tools.model is None:
        source.check_usable(rest, tools)
    elif describe is None:
        describe = _own_words(given.rest)
    return read, Request(rest or given.rest, describe, seen("candidates"), tools, seed, mask)


def _check(given: Arguments, tools: Tools, mask: Any) -> None:
    if given.rest is None or given.y is None:
        raise ValueError(f"{'y' if given.y is None else 'rest'} must be given, and is None.")
    for name in ("concepts", "candidates"):
        if (one := getattr(given, name)) is not None and not containers.has_columns(one):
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


def _has_any(one: Any) -> bool:
    return one is not None and not (containers.has_columns(one) and not containers.columns_of(one))


def _taken(role: str, value: Any, sheets: dict[str, Sheet]) -> Sheet:
    """The columns of a role. One that is given by name is taken out of every sheet that has it."""
    if not isinstance(value, str):
        several = role == TARGET and containers.has_columns(value)
        return Sheet.of(containers.columns_of(value) if several else [(role, value)])
    if not sheets:
        raise ValueError(f"'{value}' would be the name of a column, and no table was given.")
    every = {name: cells for sheet in sheets.values() for name, cells in sheet.cells.items()}
    name = Sheet(every, np.zeros(0)).find(value)
    for key, sheet in sheets.items():
        cells = {other: one for other, one in sheet.cells.items() if other != name}
        sheets[key] = dataclasses.replace(sheet, cells=cells)
    return Sheet.of([(name, every[name])])


def _found(kinds: Mapping[str, str], sheets: list[Sheet]) -> dict[str, str]:
    """By the columns' own names. "target" stands for every task."""
    allowed = [CATEGORICAL, CONTINUOUS, TEXT, IMAGE]
    for name, kind in (item for item in kinds.items() if item[1] not in allowed):
        raise ValueError(f"The kind of '{name}' must be one of {listed(allowed)}, not {kind!r}.")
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
        return source.understand(sheet, Hints(), {REST: TEXT} if texts else {})
    except ValueError:  # Too wide, or nothing that has a name.
        return None
