"""A quick choice of the parts that go with an outcome, with no search for codes."""

import itertools
from collections.abc import Sequence

import numpy as np

from pij._reliance.agreement import agreements
from pij._reliance.cells import Cells, crossed
from pij._reliance.outcome import Outcome

_SURELY = 4.0  # Nats of evidence, for a part to count.
_MOST_ENTRIES = 20_000_000


def stratify(
    outcome: Outcome, parts: Sequence[Cells], least_rows: int = 0
) -> tuple[Cells, list[int]]:
    """The cells of those parts, each taken whole, that have the most evidence; and which they are.

    Args:
        outcome: Of classes.
        parts: What there is to choose from.
        least_rows: Cells must hold so many rows on average.
    """

    def worth(cells: Cells) -> float:
        if (
            cells.size * max(least_rows, 1) > outcome.rows
            or cells.size * outcome.classes > _MOST_ENTRIES
        ):
            return -np.inf
        table = outcome.table(cells)
        return float(outcome.prior(table).evidence(table))

    def joined(places: Sequence[int]) -> Cells:
        return crossed([cells, *(parts[i] for i in places)], outcome.rows)

    cells, chosen = Cells.one(outcome.rows), list[int]()
    best = worth(cells)
    while left := [i for i in range(len(parts)) if i not in chosen]:
        score, added = max((worth(joined([i])), [i]) for i in left)
        # Two parts may settle it together, as those of an XOR do. All of them would then show it.
        if score <= best + _SURELY and 1 < len(left) <= 5 and _agree(joined(left), cells, outcome):
            score, added = max((worth(joined(s)), [*s]) for s in itertools.combinations(left, 2))
        if score <= best + _SURELY:
            break
        best, chosen, cells = score, chosen + added, joined(added)
    return cells, chosen


def _agree(cells: Cells, base: Cells, outcome: Outcome) -> bool:
    """Whether rows that share a cell agree more than those that share only a cell of the base."""
    residuals = base.centred(outcome.vectors[:2])
    return agreements(cells, residuals, base, outcome.groups)[0][0].z > 3
