"""What is left to know about the target given any set of the columns: counted, or cross-fitted."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting.agreement import agreement
from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._counting.grid import Codes, Grid, price
from pij._counting.outcome import LEAST_VARIANCE, Outcome
from pij._reliance import entropy, learners, neighbours
from pij._reliance.entropy import Loss
from pij._reliance.learners import NETWORK_ALONE, QUICK, THOROUGH, TREES_ALONE, Effort

Places = frozenset[int]

MOST_ROWS = 40_000  # That learners are given.
FEW_COLUMNS = 6  # With more, no two rows are neighbours in all of them.
_ROWS_A_CELL = 8  # On average, in a table of classes that is counted. Numbers need five times more.
_FAINT = 0.02  # Of the importance in the full fit. It sets only how many fits are made.
_MOST_PARTS = 6  # Columns that may change the shape of the residuals.
_MOST_CLASSES = 20  # That learners take. Their time grows with the square of that.


class Fit(NamedTuple):
    """One set of columns' prediction of the target.

    Attributes:
        score: What fits are compared by: the log-loss, or for numbers half the log of the variance.
        optimism: By how much less that is on the rows that were fitted. The best possible score
            lies between the two on average, if the learners can express the truth (Mak, Morton
            and Wood 1999). So this is the bound on the fit's own error.
        left: The residuals in the outcome's directions [dims, n]; or for a table, its cells.
        disagreement: The trees' residuals less the network's; None for a table.
        importance: Of each column, as in `Predicted`.
        counted: Whether it is the whole table of the columns, and so can have missed nothing.
        missed: Whether it is known to have missed something, so that `optimism` is no bound.
        network_leads: Whether the network's held-out error is less than the trees'.
    """

    places: Places
    loss: Loss
    score: float
    optimism: float
    left: np.ndarray | Cells
    importance: dict[int, float]
    disagreement: np.ndarray | None = None
    counted: bool = False
    missed: bool = False
    network_leads: bool = False


def can_count(columns: Sequence[Column], outcome: Outcome) -> bool:
    """Whether the columns are categories whose table is well filled."""
    if any(column.ruler is not None for column in columns):
        return False
    most = max(outcome.rows / _ROWS_A_CELL / (1 if outcome.classes else 5), 1)
    if math.prod(column.size for column in columns) <= most:
        return True
    cells = crossed((column.binned() for column in columns), outcome.rows)
    return bool(np.count_nonzero(cells.counts()) <= most)


def as_classes_if_few(columns: Sequence[Column], outcome: Outcome) -> Outcome:
    """A target of numbers that takes few values, as a model of categories gives, as those classes.

    They hold the same information. Their entropy can be counted, and they have no density.
    """
    if outcome.classes or len(np.unique(outcome.values[:, 0])) > outcome.rows / _ROWS_A_CELL:
        return outcome
    distinct, codes = np.unique(outcome.values, axis=0, return_inverse=True)
    classes = Outcome(codes.ravel(), len(distinct), outcome.groups)
    countable = len(distinct) <= outcome.rows / _ROWS_A_CELL and can_count(columns, classes)
    return (
        classes if len(distinct) > 1 and (len(distinct) <= _MOST_CLASSES or countable) else outcome
    )


class Study:
    """The fits for the subsets of a grid's columns.

    Args:
        grid: Its outcome may be any numbers. Only their order is used.
        codes: The distinctions that are known to matter, if a search has been made.
        progress: Called after each fit.
    """

    def __init__(
        self, grid: Grid, codes: Codes | None = None, progress: Callable[[], object] = lambda: None
    ) -> None:
        self.columns, self.outcome = grid.columns, entropy.ranked(grid.outcome)
        self.spread = entropy.ranked(self.outcome, spread=True)
        self.every = frozenset(range(len(grid.columns)))
        self.progress = progress
        self._known_codes = codes
        self._thorough: dict[Places, Fit] = {}
        self._networks: learners.Networks | None = None
        self._quick = functools.lru_cache(max(20_000_000 // self.outcome.rows, 8))(
            lambda places, effort: self._fit(places, effort).loss
        )

    @functools.cached_property
    def binned(self) -> list[Cells]:
        return [column.binned() for column in self.columns]

    @functools.cached_property
    def codes(self) -> Codes:
        known = self._known_codes
        return Grid(self.columns, self.spread).search() if known is None else known

    def cells(self, places: Iterable[int]) -> Cells:
        return crossed((self.binned[i] for i in places), self.outcome.rows)

    def fit(self, places: Places, effort: Effort = THOROUGH) -> Fit:
        """The fit to these columns, which is made once."""
        if places not in self._thorough:
            self._thorough[places] = self._fit(places, effort)
        return self._thorough[places]

    def residuals(self, fit: Fit) -> np.ndarray:
        left = fit.left
        return left.centred(self.outcome.vectors) if isinstance(left, Cells) else left

    def leave_out(self, concepts: Sequence[Places]) -> None:
        """Makes the fits that show what each of some concepts adds to all the other columns.

        Those that the full fit hardly uses are left out together, and halved for as long as that
        loses anything. So the time goes with the number that matter.
        """
        full = self.fit(self.every)

        def importance(concept: Places) -> float:
            return sum(full.importance[i] for i in concept)

        def together(some: list[Places]) -> None:
            without = self.fit(self.every.difference(*some))
            if len(some) > 1 and without.score > full.score + 1 / self.outcome.rows:
                together(some[: len(some) // 2])
                together(some[len(some) // 2 :])

        order = sorted(concepts, key=importance)
        faint = 0 if full.counted else int(np.sum(np.cumsum([*map(importance, order)]) < _FAINT))
        together(order[:faint])
        for concept in order[faint:]:
            self.fit(self.every - concept)
        if not full.counted:  # Learners do better without the columns that add nothing.
            self.fit(self.every.difference(*filter(self._is_spare, concepts)))
            for concept in [c for c in concepts if c & self.best(self.every).places]:
                self.fit(self.every - concept)

    def _is_spare(self, concept: Places) -> bool:
        full, without = self.fit(self.every), self.best(self.every - concept)
        error = np.std(without.loss.rows - full.loss.rows) / self.outcome.rows**0.5
        return bool(without.score <= full.score + error)

    def best(self, places: Places) -> Fit:
        """The best fit so far to these columns or to some of them, which bounds their entropy."""
        if places in self._thorough and self._thorough[places].counted:
            return self._thorough[places]
        within = [fit for some, fit in self._thorough.items() if some <= places]
        return min(within, key=lambda fit: fit.score)

    def loss(self, places: Places, rough: bool = False) -> Loss:
        """By the fit that there is, and otherwise by a quick one. A `rough` one has one learner."""
        if places in self._thorough:
            return self.best(places).loss
        if not rough:
            return self._quick(places, QUICK)
        best, columns = self.best(self.every), [self.columns[i] for i in places]
        if best.places <= places and not can_count(columns, self.outcome):
            return best.loss
        return self._quick(places, self._leader)

    @functools.cached_property
    def _leader(self) -> Effort:
        """The learner that did better in the best fit, with neighbours if that needed them."""
        best = self.best(self.every)
        if best.disagreement is None:
            return QUICK
        network = best.network_leads and learners.fits_network(self.columns, self.outcome)
        return (NETWORK_ALONE if network else TREES_ALONE)._replace(checked=best.missed)

    def _fit(self, places: Places, effort: Effort) -> Fit:
        columns = [self.columns[i] for i in sorted(places)]
        whole = not any(column.ruler for column in columns)
        many = self.outcome.classes > _MOST_CLASSES
        if can_count(columns, self.outcome) or (many and whole):
            fit = self._counted(places)
        elif many:
            fit = self._checked(self._coded(places))
        else:
            fit = self._learned(places, effort)
            if self.outcome.classes and effort is THOROUGH:
                fit = self._bounded(fit)
        self.progress()
        return fit

    def table(self, places: Places, cells: Cells) -> Fit:
        """The fit that gives each of some cells its own class shares, or its own mean."""
        outcome, importance = self.outcome, dict.fromkeys(places, 1.0)
        if outcome.classes:
            loss = entropy.of_table(cells, outcome)
            return Fit(places, loss, loss.value + loss.above, 0.0, cells, importance)
        loss = entropy.of_residuals(cells.centred(self.spread.vectors), cells, outcome)
        # Each cell's mean gains half a nat on its own rows, and would lose as much on new ones.
        gained = np.count_nonzero(cells.counts()) * outcome.width / outcome.rows / 2
        loss = Loss(loss.rows + gained, loss.below + gained, loss.above + gained)
        score = _gaussian(cells.centred(outcome.vectors)) + 2 * gained
        return Fit(places, loss, score, 2 * gained, cells, importance)

    def _coded(self, places: Places) -> Fit:
        """The table of the columns' codes. It gives only an upper bound, as codes merge values."""
        codes = {i: code for i, code in self.codes.items() if i in places}
        fit = self.table(places, Grid(self.columns, self.outcome).cells(codes))
        chosen = sum(price(self.columns[i], code) for i, code in codes.items()) / self.outcome.rows
        return fit._replace(
            loss=fit.loss._replace(above=fit.loss.above + min(chosen, fit.loss.value))
        )

    def _checked(self, fit: Fit) -> Fit:
        """A table of codes in place of learners, with what finer cells and neighbours show."""
        residuals, columns = self.residuals(fit), [self.columns[i] for i in sorted(fit.places)]
        missed = neighbours.agreement(columns, residuals, self.outcome, np.ones(len(columns)))
        left = None if missed else self._left_in_cells(fit.places, residuals)
        below = min(fit.loss.below + (math.inf if left is None else left), fit.loss.value)
        return fit._replace(loss=fit.loss._replace(below=below), missed=bool(missed))

    def _counted(self, places: Places) -> Fit:
        """The table of every combination of some categories."""
        fit = self.table(places, self.cells(places))._replace(counted=True)
        loss = fit.loss
        if not self.outcome.classes or loss.above < 0.1 / self.outcome.rows**0.5:
            return fit  # The bias is far smaller than any sampling error.
        return self._bounded(fit)

    def _bounded(self, fit: Fit) -> Fit:
        """The fit, with the loss and the residuals of the codes' table if its loss is surely less.

        Merging values cannot lower an entropy. So that fuller table bounds both the bias of a
        sparse one, and the error of learners, which are poor at tables with no pattern.
        """
        table = self._coded(fit.places)
        loss, coded = fit.loss, table.loss
        if coded.value + coded.above >= loss.value + loss.above:
            return fit
        if fit.counted:
            below = max(coded.value - loss.value, 0.0) + loss.below
            return fit._replace(loss=coded._replace(below=below))
        below = max(coded.value - loss.value + loss.below, coded.below)
        return fit._replace(
            loss=coded._replace(below=below),
            score=coded.value + coded.above,
            optimism=min(fit.optimism, below),
            left=self._left_out(table),
        )

    def _left_out(self, table: Fit) -> np.ndarray:
        """Each row's residual from the other rows of its cell, or of all if it is alone there."""
        assert isinstance(table.left, Cells)
        vectors, counts = self.outcome.vectors, table.left.counts()[table.left.of_row]
        within = self.residuals(table) * counts / np.maximum(counts - 1, 1)
        return np.where(counts > 1, within, vectors - vectors.mean(axis=1, keepdims=True))

    def _learned(self, places: Places, effort: Effort) -> Fit:
        """The stack of cross-fitted learners, joined by neighbours if those show a miss."""
        outcome, order = self.outcome, sorted(places)
        columns, y = [self.columns[i] for i in order], learners.responses(outcome)
        # Fits with the same folds start from the full fit's networks, which saves most steps.
        starts = self._networks if effort is THOROUGH else None
        effort = effort.for_rows(outcome.rows)
        members = learners.trained(columns, outcome, effort, starts)
        if places == self.every:
            self._networks = members[-1].networks
        held, seen = learners.stacked(members, outcome)
        importance = np.mean([one.importance for one in members], axis=0)
        missed: tuple[int, ...] = ()
        if effort.checked:
            missed = neighbours.agreement(columns, self._residuals(held), outcome, importance)
        if missed:
            folds = learners.folds_of(outcome, effort.folds)
            more = neighbours.corrections([columns[i] for i in missed], y - held, folds)
            held, seen = learners.stacked([*members, *more], outcome)
            importance[list(missed)] += 1 / len(missed)
        residuals, shares = self._residuals(held), dict(zip(order, importance, strict=True))
        trained = learners.trained_rows(outcome.rows, effort.folds, effort.rows)
        if outcome.classes:
            rows = learners.surprise(held, y)
            score = float(rows.mean())
            optimism = float(np.mean((rows - learners.surprise(seen, y))[trained]))
            sparse = (
                None if any(c.ruler for c in columns) else self._left_in_cells(places, residuals)
            )
            loss = Loss(rows, min(sparse or 0.0, score), 0.0)
        else:
            parts = [self.binned[i] for i in sorted(order, key=lambda i: -shares[i])[:_MOST_PARTS]]
            strata = entropy.strata_of(residuals[0], held[:, 0], parts, outcome)
            loss = entropy.of_residuals((self.spread.values - held).T, strata, outcome)
            # Ranks are themselves a sample, so normal scores are off by this much in variance.
            rough = math.log(math.log(outcome.rows + 16)) / outcome.rows
            floor = _gaussian(self._residuals(seen)[:, trained], less=rough)
            score, optimism = _gaussian(residuals), _gaussian(residuals[:, trained]) - floor
        optimism = max(optimism, 0.0)
        loss = loss._replace(below=loss.below + optimism)
        each = [self._residuals(learners.linked(one.held, outcome)) for one in members]
        trees, net = each[0], each[-1]
        fit = Fit(places, loss, score, optimism, residuals, shares, trees - net)
        return fit._replace(missed=bool(missed), network_leads=np.sum(net**2) < np.sum(trees**2))

    def unseen(self, fit: Fit) -> float:
        """The most nats that a few categories could hold together, beyond a fit of classes.

        However sparse their table is, a fit that leaves much may have missed a pattern in it.
        """
        few = len(self.columns) <= FEW_COLUMNS and not any(c.ruler for c in self.columns)
        if not few or not self.outcome.classes:
            return 0.0
        return min(self._between(self.cells(self.every), self.residuals(fit)), fit.loss.value)

    def _left_in_cells(self, places: Places, residuals: np.ndarray) -> float | None:
        """The most nats that the columns' sparse table could add to a fit, if it can say."""
        cells = self.cells(places)
        if np.sum(cells.counts() == 1) > self.outcome.rows / 2:
            return None
        return self._between(cells, residuals)

    def _between(self, cells: Cells, residuals: np.ndarray) -> float:
        """Pairs of rows that share a cell give the share of residual variance between the cells.

        Its upper 95% limit is turned into nats as for Gaussians.
        """
        found = agreement(cells, residuals, None, self.outcome.groups)
        share = np.clip(found.share + special.ndtri(0.95) * found.error, 0.0, 0.99)
        kept = np.mean(residuals**2, axis=1) / np.maximum(self.outcome.vectors.var(axis=1), 1e-12)
        return float(-np.log1p(-share) / 2 * kept.mean() * (self.outcome.classes - 1))

    def _residuals(self, predictions: np.ndarray) -> np.ndarray:
        outcome = self.outcome
        if outcome.classes == 2:
            predictions = np.hstack([1 - predictions, predictions])
        return outcome.vectors - outcome.embedding @ predictions.T


def _gaussian(residuals: np.ndarray, less: float = 0.0) -> float:
    """The entropy of Gaussians with the variances of [dims, n], up to a constant."""
    variances = np.maximum(np.mean(residuals**2, axis=1) - less, 0.0) + LEAST_VARIANCE
    return float(np.log(variances).sum() / 2)
