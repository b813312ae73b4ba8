"""What is left to know about the target, given any set of the columns."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._counting.grid import Codes, Grid, price
from pij._counting.outcome import Outcome
from pij._counting.terms import FEW_COLUMNS, Chosen, Pool
from pij._reliance import loss as losses
from pij._reliance.loss import Loss

_BEHIND = 0.05  # Nats by which a table may trail a regression, and still be tried.
_MOST_REGRESSED = 50  # Classes.
NEXT_TO_NOTHING = 0.001  # Nats. A table that leaves less has no need of a regression.
_ROWS_A_CELL = 8  # In a check of a fit, where there is any choice.
_SLIGHT_BIAS = 0.002  # Nats. A table whose counts can be off by less needs no fit.
_NARROW = 0.02  # Nats of doubt in such a table, below which no better codes are sought.
_MISFIT = 3.0  # Standard errors, beyond which a subset's codes are searched for again.


def only_counts(grid: Grid) -> bool:
    """Whether tables suffice, or else a regression would need too many weights."""
    categories = all(column.ruler is None for column in grid.columns)
    few = categories and bool(grid.outcome.classes) and len(grid.columns) <= FEW_COLUMNS
    return few or not grid.columns or grid.outcome.classes > _MOST_REGRESSED


def regressed_rows(grid: Grid) -> int:
    """How many rows a regression takes, which bounds its time and memory."""
    width = grid.outcome.width * 10 + 6 * len(grid.columns)
    return int(np.clip(12_000_000 / width, 5000, 200_000))


class Fitted(NamedTuple):
    """A loss, and the residuals [dims, n] of the fit behind it.

    Attributes:
        base: The cells of that fit, if it is a table.
    """

    loss: Loss
    residuals: np.ndarray
    base: Cells | None


class Study:
    """The fits for the subsets of a grid's columns, given the codes that were found for all."""

    def __init__(self, grid: Grid, codes: Codes) -> None:
        self.grid, self.outcome, self.codes = grid, grid.outcome, codes
        self.pool = None if only_counts(grid) else Pool(grid, codes)
        self.loss = functools.lru_cache(max(20_000_000 // grid.outcome.rows, 8))(self._loss)

    @functools.cached_property
    def binned(self) -> list[Cells]:
        return [column.binned() for column in self.grid.columns]

    def _loss(self, places: frozenset[int]) -> Loss:
        grid, outcome = self.grid, self.outcome
        finest = self._finest(places)
        counted, doubt = None, np.inf
        if self._can_count(places):
            counted = losses.of_table(finest, outcome)
            bias = counted.below + counted.above
            if bias < _SLIGHT_BIAS and (self.pool is None or len(places) < 2):
                return counted
            doubt = bias + 2 * np.sqrt(finest.size * outcome.classes) / outcome.rows
        codes = {i: code for i, code in self.codes.items() if i in places}
        fitted = self.fit(places, codes)
        found, misfit = self._checked(fitted, finest)
        # Without the columns that they were found beside, other codes may serve better.
        table_led = fitted.base is not None or len(grid.columns) <= FEW_COLUMNS
        if misfit > _MISFIT and doubt > _NARROW and table_led and len(places) < len(grid.columns):
            found, _ = self._checked(self.fit(places, grid.search(sorted(places), codes)), finest)
        return counted if counted and doubt < found.below + found.above else found

    def _checked(self, fitted: Fitted, finest: Cells) -> tuple[Loss, float]:
        cells = finest if fitted.base is None else fitted.base.cross(finest)
        return losses.checked(fitted.loss, cells, fitted.residuals, fitted.base, self.outcome)

    def _can_count(self, places: Collection[int]) -> bool:
        """Whether `_finest` is the whole table of these columns, and the outcome is classes."""
        columns = [self.grid.columns[i] for i in places]
        whole = len(self.grid.columns) <= FEW_COLUMNS or len(columns) < 2
        whole |= math.prod(c.size for c in columns) <= self.outcome.rows / _ROWS_A_CELL
        return whole and bool(self.outcome.classes) and not any(c.ruler for c in columns)

    def _finest(self, places: Collection[int]) -> Cells:
        """Where a fit is checked: in every category, and in numbers as finely as rows allow."""
        columns, rows = self.grid.columns, self.outcome.rows
        kept: list[int] = []
        size = 1
        for i in sorted(places, key=lambda i: (i not in self.codes, i)):
            more = 2 if columns[i].ruler else columns[i].size
            if len(columns) <= FEW_COLUMNS or not kept or size * more <= rows / _ROWS_A_CELL:
                kept, size = [*kept, i], size * more
        numbers = [i for i in kept if columns[i].ruler]
        cells = crossed([self.binned[i] for i in kept if i not in numbers], rows)
        bins = int(np.clip((rows / _ROWS_A_CELL / cells.size) ** (1 / max(len(numbers), 1)), 2, 24))
        return crossed([cells, *(columns[i].binned(bins) for i in numbers)], rows)

    def fit(self, places: Collection[int], codes: Codes | None = None) -> Fitted:
        """The better of the table of these columns' codes and a regression on them."""
        codes = {i: c for i, c in self.codes.items() if i in places} if codes is None else codes
        outcome, cells = self.outcome, self.grid.cells(codes)
        luck = sum(price(self.grid.columns[i], code) for i, code in codes.items())
        if outcome.classes:
            table = losses.of_table(cells, outcome)
            table = table.shifted(0, 0, min(luck / outcome.rows / 2, table.value))
            if self.pool and places and table.value > NEXT_TO_NOTHING:
                chosen = self.pool.choose(places)
                regressed = self._regressed(chosen)
                if _worst(regressed, chosen.fit.rank, outcome) < _worst(table, cells.size, outcome):
                    return Fitted(regressed, chosen.residuals, None)
            return Fitted(table, cells.centred(outcome.vectors), cells)
        return self._fit_numbers(places, codes, cells, luck)

    def _fit_numbers(
        self, places: Collection[int], codes: Codes, cells: Cells, luck: float
    ) -> Fitted:
        outcome, chosen = self.outcome, self.pool.choose(places) if self.pool and places else None
        binned = [self.binned[i] for i in places if i in codes or len(places) <= FEW_COLUMNS]

        def fitted(residuals: np.ndarray, part: Cells, rank: int, luck: float) -> Loss:
            loss = losses.of_residuals(residuals, [part, *binned], outcome)
            return self._unflattered(loss, rank * len(residuals), luck, residuals)

        residuals, rank = cells.centred(outcome.vectors), int(np.count_nonzero(cells.counts()))
        rivals = []
        if chosen is not None:
            part = losses.levels_of(chosen.fit.predictions[0].round(4), 12)
            loss = fitted(chosen.residuals, part, chosen.fit.rank, chosen.price)
            worst = _worst(loss, chosen.fit.rank, outcome)
            rivals.append((worst, Fitted(loss, chosen.residuals, None)))
        # A table keeps a pile of equal targets together, where a regression would smear it.
        tabled = np.log(np.mean(residuals**2, axis=1) + 1e-6).sum() / 2
        if chosen is None or (tabled - chosen.loss < _BEHIND and rank <= outcome.rows / 4):
            loss = fitted(residuals, cells, rank, luck)
            rivals.append((_worst(loss, rank, outcome), Fitted(loss, residuals, cells)))
        return min(rivals, key=lambda rival: rival[0])[1]

    def _regressed(self, chosen: Chosen) -> Loss:
        outcome, fit = self.outcome, chosen.fit
        # A class has no more weights to be flattered by than it has rows.
        weights = np.minimum(np.bincount(outcome.values), fit.rank).sum() - fit.rank + 1
        loss = losses.of_probabilities(fit.predictions, outcome).shifted(0, 1.5 * fit.held_back)
        return self._unflattered(loss, max(weights, 1), chosen.price, chosen.residuals)

    def _unflattered(self, loss: Loss, weights: int, luck: float, residuals: np.ndarray) -> Loss:
        """Each weight lowers the fitted rows' loss by half a nat, and more if they cluster."""
        least = weights / self.outcome.rows / 2
        most = least * self.outcome.clustering(residuals)
        doubt = (most - least) / 2 + least / 2
        return loss.shifted((least + most) / 2, doubt, doubt + luck / self.outcome.rows / 2)


def _worst(loss: Loss, weights: int, outcome: Outcome) -> float:
    """About what a fit would lose on new rows."""
    return loss.value + loss.above + weights / outcome.rows / 2


def members(concepts: Sequence[Sequence[int]], chosen: Collection[int]) -> frozenset[int]:
    """The columns of some concepts."""
    return frozenset(i for concept in chosen for i in concepts[concept])
