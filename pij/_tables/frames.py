"""The arguments of `measure` as a table, where they are data frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pij._inputs.examples import TARGET
from pij._tables import table
from pij._tables.hints import Hints
from pij._tables.sheet import Sheet, tidy


def understand(
    concepts: Any, y: Any, rest: Any, kinds: Mapping[str, str] | None, groups: Any, test: Any
) -> table.Table:
    """`y`, `groups` and `test` are each an array or the name of a column."""
    if not hasattr(concepts, "items"):
        raise ValueError("concepts must be a data frame, or map names to arrays.")
    named = list(concepts.items())
    others = (
        [] if rest is None else list(rest.items()) if hasattr(rest, "items") else [("rest", rest)]
    )
    pairs, roles = named + others, {TARGET: y, "groups": groups, "test": test}
    indexes = [
        v.index for v in [*dict(pairs).values(), *roles.values()] if isinstance(v, pd.Series)
    ]
    if not all(index.equals(indexes[0]) for index in indexes if len(index) == len(indexes[0])):
        raise ValueError(
            "The frames and series have different indexes, so their rows may not line up. Align "
            "them, or pass .to_numpy() to go by position."
        )
    names = {}
    for role, given in roles.items():
        if isinstance(given, str):
            names[role] = given
        elif given is not None:
            label = tidy(getattr(given, "name", None) or role)
            taken = {tidy(name) for name, _ in pairs}
            names[role] = label if label not in taken else f"{label} (as {role})"
            pairs.append((names[role], given if np.ndim(given) else [given]))
    sheet = Sheet.of(pairs)
    if TARGET not in names:
        raise ValueError("y must be an array or the name of a column, not None.")
    found = {role: sheet.find(name) for role, name in names.items()}
    chosen = [n for n in list(sheet.cells)[: len(named)] if n not in found.values()]
    parts = table.Parts(
        found[TARGET], chosen if others else (), (), found.get("groups"), found.get("test")
    )
    stated = {found[TARGET] if n == TARGET else sheet.find(n): k for n, k in (kinds or {}).items()}
    return table.understand(sheet, parts, Hints(stated))
