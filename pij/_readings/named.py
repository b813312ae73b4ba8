"""The named partitions as the columns of a MODL data grid, for estimating reliance."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pij._engine.feeding import Matrix
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._readings.task import Task
from pij._reliance.assess import Concept
from pij._reliance.columns import column_of, is_single
from pij._reliance.grid import Codes, Grid
from pij._reliance.loss import blurred
from pij._reliance.outcome import Outcome
from pij._reliance.vectors import with_vector


class ConceptGrid(NamedTuple):
    """One seed's named partitions as a grid of all the rows, with a discretisation of each."""

    grid: Grid
    concepts: list[Concept]
    codes: Codes

    @classmethod
    def of(
        cls,
        outcome: Outcome,
        known: Knowledge,
        values: Mapping[str, np.ndarray],
        rows: np.ndarray,
        search: tuple[Grid, Codes] | None = None,
    ) -> "ConceptGrid":
        """Discretises the columns on `rows`, unless a solver passes its own `search`."""
        if search is not None:
            columns, codes = search[0].columns, search[1]
            concepts = [Concept((place,)) for place in range(len(columns))]
            return cls(Grid(columns, blurred(outcome)), concepts, codes)
        spaces = [partition.space for partition in knowledge.named(known)]
        singles = [space for space in spaces if is_single(values[space.name])]
        grid = Grid([column_of(values[s.name], s.width) for s in singles], blurred(outcome))
        placed = {space.name: Concept((place,)) for place, space in enumerate(singles)}
        named = cls(grid, [], grid.take(rows).search())
        for space in spaces:
            if space.name not in placed:
                named, placed[space.name], _ = named.beside(values[space.name], rows)
        return named._replace(concepts=[placed[space.name] for space in spaces])

    def beside(self, x: Matrix, rows: np.ndarray) -> tuple["ConceptGrid", Concept, np.ndarray]:
        """Adds a vector's columns, and also returns their concept and their directions in x."""
        grid, concept, directions = with_vector(self.grid, self.codes, x, rows)
        return self._replace(grid=grid, codes=grid.take(rows).search()), concept, directions


def needed_directions(known: Knowledge, task: Task, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The directions [width, count] of x [rows, width] that add to the given partitions."""
    values = {name: task.examples.values[name][rows] for name in known.names}
    some, every = task.outcome.take(rows), np.arange(len(rows))
    wider, concept, directions = ConceptGrid.of(some, known, values, every).beside(x, every)
    return directions[:, [place in wider.codes for place in concept.places]]
