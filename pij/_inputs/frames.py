"""The arguments of `measure` as a table, where one of them is a table."""

from collections.abc import Mapping
from typing import Any

from pij._inputs import containers, table
from pij._inputs.examples import TARGET
from pij._inputs.hints import Hints
from pij._inputs.sheet import Sheet, check_size, tidy


def understand(
    concepts: Any, y: Any, rest: Any, kinds: Mapping[str, str] | None, groups: Any, test: Any
) -> table.Table:
    """`y`, `groups` and `test` are each an array or the name of a column."""
    if not containers.has_columns(concepts):
        raise ValueError(
            f"concepts must be a table, or map names to arrays, not {containers.type_of(concepts)}."
        )
    if y is None:
        raise ValueError("y must be an array or the name of a column, not None.")
    named = sheet = Sheet.of(containers.columns_of(concepts))
    if rest is not None:
        others = containers.columns_of(rest) if containers.has_columns(rest) else [("rest", rest)]
        sheet = sheet.join(Sheet.of(others)) if others else sheet
    has_rest = sheet is not named
    found = {}
    for role, given in {TARGET: y, "groups": groups, "test": test}.items():
        if isinstance(given, str):
            found[role] = sheet.find(given)
        elif given is not None:
            label = tidy(getattr(given, "name", None) or role)
            found[role] = label if label not in sheet.cells else f"{label} (as {role})"
            sheet = sheet.join(Sheet.of([(found[role], given)]))
            found[role] = sheet.find(found[role])
    check_size(len(sheet.places), len(sheet.cells))
    chosen = [name for name in named.cells if name not in found.values()]
    parts = table.Parts(
        found[TARGET], chosen if has_rest else (), (), found.get("groups"), found.get("test")
    )
    stated = {
        name: kind
        for wanted, kind in (kinds or {}).items()
        for name in ([found[TARGET]] if wanted == TARGET else sheet.find_all(wanted))
    }
    return table.understand(sheet, parts, Hints(stated))
