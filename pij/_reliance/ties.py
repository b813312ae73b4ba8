"""A check that needs no fit: do rows that are equal in some columns always share their target?

A model can be too rough to fit, as a forest is on its training rows, where it returns the labels.
Whatever predicts those labels then helps a learner, though the model never saw it. But a model
gives equal inputs equal outputs. Where a set of columns is seen to determine the target (a
functional dependency), no column outside it can be said to add anything.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._reliance.study import Fit, Places, Study
from pij._reliance.verdicts import FEW_ROWS_APART

_CANDIDATES, _LARGEST_SET = 8, 5  # The most important columns, and how many of them make a set.
# Numbers are seldom equal by chance, so a few rows will do. Classes often are, so the fit must also
# leave a Brier score in those rows at which some ten would differ from their twins, were it noise.
_LEAST_TIED = 10
_LEAST_ERROR = 10.0


def refuted(study: Study, concepts: Sequence[Places], fit: Fit) -> list[bool]:
    """For each concept, whether it varies in rows whose other columns fix their target."""
    errors, dependencies = np.sum(study.residuals(fit) ** 2, axis=0), _dependencies(study)

    def shown(places: Places, cells: Cells) -> bool:
        values = _exact(study, places).cross(cells).compact().within(cells).counts()
        apart = values[cells.of_row] > 1
        if not study.outcome.classes:
            return bool(apart.sum() >= _LEAST_TIED)
        return bool(apart.sum() >= FEW_ROWS_APART and errors[apart].sum() >= _LEAST_ERROR)

    return [
        any(shown(places, cells) for others, cells in dependencies if not others & places)
        for places in concepts
    ]


def _exact(study: Study, places: Places) -> Cells:
    columns = (study.columns[i] for i in places)
    return crossed((Cells(c.levels.astype(np.intp), c.size) for c in columns), study.outcome.rows)


def _dependencies(study: Study) -> list[tuple[Places, Cells]]:
    """The least sets of columns in whose cells the target never varies, with those cells."""
    importance, values = study.fit(study.every).importance, study.outcome.values
    candidates = sorted(study.every, key=lambda i: -importance[i])[:_CANDIDATES]
    found: list[tuple[Places, Cells]] = []
    for places in _subsets(candidates):
        if not any(earlier <= places for earlier, _ in found):
            cells = _exact(study, places).compact()
            if np.array_equal(values, values[cells.members()[cells.of_row]]):
                found.append((places, cells))
    return found


def _subsets(columns: list[int]) -> Iterator[Places]:
    for size in range(1, _LARGEST_SET + 1):
        yield from map(frozenset, itertools.combinations(columns, size))
