"""Codes for columns whose effects add up, of which a table has room for only a few."""

import numpy as np

from pij._reliance.cells import Cells
from pij._reliance.grid import Grid, completed, recode
from pij._reliance.outcome import Outcome
from pij._reliance.regression import Regression


def refined(grid: Grid, codes: list[np.ndarray], regression: Regression) -> list[np.ndarray]:
    """The table's codes, with the distinctions that each column's own terms bear out."""
    outcome, levels = grid.outcome, [column.levels for column in grid.columns]
    outputs, codes = regression.outputs(levels), list(codes)
    joined = {i for term in regression.terms if len(term.places) > 1 for i in term.places}
    for place, column in enumerate(grid.columns):
        own = regression.outputs(levels, only=place)
        if not own.any():
            continue
        left = (
            outcome.vectors
            - outcome.embedding @ regression.link(outputs - own + own.mean(axis=0)).T
        )
        left -= left.mean(axis=1, keepdims=True)
        partial = Outcome(left.T / (left.std() or 1.0), 0, outcome.groups)
        whole = Cells.one(outcome.rows)
        code = recode(column, 0 * codes[place], whole, partial, grid.dilutions[place]).code
        if place not in joined and (column.ruler or not code.any()):
            codes[place] = code  # The table's code made up for what the table had no room for.
        elif column.ruler is None:
            pairs = Cells.of(codes[place]).cross(Cells.of(code))
            codes[place] = completed(pairs.of_row[column.counts > 0], column.counts)
        elif code.max() > codes[place].max():
            codes[place] = code
    return codes
