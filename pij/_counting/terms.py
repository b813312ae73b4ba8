"""Which terms a regression gets, for any subset of the columns.

A table cannot follow many smooth or additive effects at once, and a regression can. Its terms are
each column's line or categories, curves of rising detail, the grid's codes, and pairs of these.
"""

import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pij._counting import regression
from pij._counting.grid import Codes, Grid, price
from pij._counting.regression import Fit, Term, forms_of, indicators
from pij._stats import pca
from pij.information import entropy

_FEW_COLUMNS = 6  # Up to so many, a table has room for every way in which categories interact.
_MOST_CATEGORIES = 64  # Of one column. Rarer ones are left to the grid's code.
_ALL_CATEGORIES = 1000  # Of all the columns together.
_WIDEST_TERM = 160
_MOST_FEATURES = 400
_SCREENED_ROWS = 20_000
_ROWS_A_WEIGHT = 8  # While there are so many, a column's plain term is in without a test.
_ROUNDS = 3
_MOST_REGRESSED = 50  # Classes.
_NEXT_TO_NOTHING = 0.001  # Nats. A table that leaves less has no need of a regression.


@dataclasses.dataclass(frozen=True, eq=False)
class Chosen:
    """Some of a pool's terms, by their places in it, and their fit.

    Attributes:
        residuals: In the outcome's directions, [dims, n].
        price: The nats that choosing the terms may have gained by luck.
    """

    terms: tuple[int, ...]
    fit: Fit
    residuals: np.ndarray
    loss: float
    price: float


class Pool:
    """Every term that a subset may use, with their features worked out once."""

    def __init__(self, grid: Grid, codes: Codes) -> None:
        self.outcome, self.dilutions = grid.outcome, grid.dilutions
        self._levels = [column.levels for column in grid.columns]
        self.terms: list[Term] = []
        self.spans: list[np.ndarray] = []
        self.features = np.ones((grid.outcome.rows, 1), np.float32)
        self._fits: dict[tuple[int, ...], Chosen] = {}
        self._chosen: dict[frozenset[int], tuple[int, ...]] = {}
        categories = min(_MOST_CATEGORIES, _ALL_CATEGORIES // len(grid.columns))
        forms = [forms_of(column, categories) for column in grid.columns]
        plain = [Term((i,), (each[0],)) for i, each in enumerate(forms)]
        # A code that was found beside others need not be the one that serves without them.
        few = len(forms) <= _FEW_COLUMNS and len(codes) > 0
        numbers = [i for i, column in enumerate(grid.columns) if few and column.ruler]
        alone = [one for i in numbers for one in grid.search([i], {}).items()]
        steps = [
            Term((i,), (indicators(code),))
            for i, code in [*codes.items(), *alone]
            if (grid.columns[i].ruler or grid.columns[i].size > categories)
            and code.max() < _WIDEST_TERM
        ]
        detail = 4 if len(forms) <= _FEW_COLUMNS else 3 if len(forms) <= 40 else 1
        curves = [Term((i,), (f,)) for i, each in enumerate(forms) for f in each[1 : 1 + detail]]
        self.plain = len(plain)  # The first terms, one for each column.
        self._add([*plain, *curves, *steps])
        self.whole: Chosen | None = None  # On all the columns. Each subset sets out from it.
        self.whole = self.choose(range(len(forms)))
        coded = [Term((i,), (indicators(c),)) for i, c in codes.items() if c.max() < _WIDEST_TERM]
        joint = self._pairs([*plain, *coded], self.whole.residuals)
        if len(codes) > 2 and math.prod(int(c.max()) + 1 for c in codes.values()) <= _WIDEST_TERM:
            joint.append(Term(tuple(codes), tuple(map(indicators, codes.values()))))
        self._add(joint)
        self._chosen.clear()
        self.whole = self.choose(range(len(forms)))

    def _add(self, terms: Sequence[Term]) -> None:
        if not terms:
            return
        blocks = [term.features(self._levels) for term in terms]
        ends = np.cumsum([self.features.shape[1], *(block.shape[1] for block in blocks)])
        self.spans += [np.arange(*span) for span in itertools.pairwise(ends)]
        self.terms += terms
        self.features = np.hstack([self.features, *blocks])
        self.gram = regression.gram_of(self.features)

    def _pairs(self, singles: Sequence[Term], residuals: np.ndarray) -> list[Term]:
        """The products of two terms that go with the residuals, the surest first."""
        step = -(-self.outcome.rows // _SCREENED_ROWS)
        blocks = [term.features([one[::step] for one in self._levels]) for term in singles]
        blocks = [block - block.mean(axis=0) for block in blocks]
        wide, r = np.hstack(blocks), residuals[:, ::step].astype(np.float32)
        sums = sum(((wide.T * one) @ wide) ** 2 for one in r)
        squares = (wide.T**2 * np.sum(r**2, axis=0)) @ wide**2
        widths = np.array([block.shape[1] for block in blocks])
        starts = np.cumsum(widths) - widths
        ratios = np.add.reduceat(np.add.reduceat(sums / (squares + 1e-12), starts), starts, axis=1)
        sizes = np.outer(widths, widths)
        chances = special.chdtrc(sizes * len(r), ratios * len(r))
        pairs = [
            (chances[a, b], sizes[a, b], a, b)
            for a, b in itertools.combinations(range(len(singles)), 2)
            if singles[a].places != singles[b].places and sizes[a, b] <= _WIDEST_TERM
        ]
        made, room = [], _MOST_FEATURES
        for chance, size, a, b in sorted(pairs):
            if chance < min(2 / len(pairs), 0.3) and size <= room:
                one, other = singles[a], singles[b]
                made.append(Term(one.places + other.places, one.tables + other.tables))
                room -= size
        return made

    def columns_of(self, terms: Sequence[int]) -> np.ndarray:
        """Where those terms lie in `features`, after the constant."""
        return np.concatenate([[0], *(self.spans[term] for term in terms)])

    def choose(self, places: Collection[int]) -> Chosen:
        """A regression on some columns. In each round it adds what its residuals call for."""
        key = frozenset(places)
        if key not in self._chosen:
            self._chosen[key] = self._choose(key).terms
        return self._fitted(self._chosen[key], self.whole)

    def _choose(self, places: Collection[int]) -> Chosen:
        allowed = [t for t, term in enumerate(self.terms) if all(i in places for i in term.places)]
        nothing, whole = self._fitted((), None), self.whole
        plain = self._called_for(nothing, [t for t in allowed if t < self.plain], lenient=True)
        kept = [t for t in whole.terms if t in allowed] if whole else []
        best = self._fitted((*plain, *kept), whole)
        # Many columns have many subsets. Those that lack one look once for curves, and others not.
        rounds = _ROUNDS
        if self.plain > _FEW_COLUMNS and 1 < len(places) < self.plain:
            allowed = [t for t in allowed if len(self.terms[t].places) == 1]
            rounds = int(len(places) == self.plain - 1)
        for _ in range(rounds):
            more = self._called_for(best, [t for t in allowed if t not in best.terms])
            # The test is rough where the fit is nearly exact, so the fit itself has the last word.
            for some in dict.fromkeys([more, more[:1]] if more else []):
                trial = self._fitted((*best.terms, *some), best)
                if self.cost(trial) < self.cost(best):
                    best = trial
                    break
            else:
                break
        return best

    def cost(self, chosen: Chosen) -> float:
        return chosen.loss + chosen.fit.rank * len(chosen.residuals) / self.outcome.rows

    def _fitted(self, terms: tuple[int, ...], near: Chosen | None) -> Chosen:
        terms = tuple(sorted({*terms}))
        if terms not in self._fits:
            outcome, at = self.outcome, self.columns_of(terms)
            gram = self.gram[np.ix_(at, at)]
            fit = regression.fit(self.features[:, at], outcome, gram, near.fit if near else None)
            residuals = outcome.vectors - outcome.embedding @ fit.predictions
            if outcome.classes:
                loss = -np.log(fit.predictions[outcome.values, np.arange(outcome.rows)]).mean()
            else:
                loss = np.log(np.mean(residuals**2, axis=1) + 1e-6).sum() / 2
            luck = sum(t >= self.plain for t in terms) * np.log(len(self.terms))
            if len(self._fits) * residuals.size > 10_000_000:
                self._fits.clear()
            self._fits[terms] = Chosen(terms, fit, residuals, float(loss), float(luck))
        return self._fits[terms]

    def _called_for(self, now: Chosen, terms: list[int], lenient: bool = False) -> tuple[int, ...]:
        """Those whose score test passes, each given the fit and the stronger ones before it."""
        rows, r = self.outcome.rows, now.residuals
        if not terms or np.mean(r**2) < 1e-8:
            return ()
        variances, directions = np.linalg.eigh(r @ r.T / rows)
        # A rare class keeps a small weight, or any term that fits a few of its rows would pass.
        floored = np.maximum(variances, variances.mean() / 2)
        r, dims = (directions / np.sqrt(floored)).T @ r, np.sum(variances / floored)
        scores = (r.astype(np.float32) @ self.features).T.astype(np.float64)
        taken = self.columns_of(now.terms)
        to_white = regression.whitening(self.gram[np.ix_(taken, taken)])
        known = self.gram[:, taken] @ to_white
        scores -= known @ (to_white.T @ scores[taken])

        def test(term: int) -> tuple[float, np.ndarray, np.ndarray]:
            at = self.spans[term]
            partial = self.gram[np.ix_(at, at)] - known[at] @ known[at].T
            to_white = pca.whitening(partial, 1e-5 * self.gram[at, at].max() + 1e-9)
            gains = to_white.T @ scores[at]
            dilution = min(self.dilutions[i] for i in self.terms[term].places)
            df = max(len(gains) * dims, 1)
            # Wilson and Hilferty's normal deviate, which unlike a tail area does not underflow.
            z = (np.cbrt(np.sum(gains**2) / dilution / df) - 1 + 2 / (9 * df)) * np.sqrt(4.5 * df)
            # A term that gains less than a nat for each weight would be turned down once fitted.
            return z * (np.sum(gains**2) > 1.5 * gains.size), to_white, gains

        bar = -special.ndtri(min(0.2 / len(terms), 0.02))
        first = {term: test(term)[0] for term in terms}
        added = []
        most = min(_MOST_FEATURES, rows / 4, max(rows / _ROWS_A_WEIGHT / len(r), 12 + self.plain))
        passed = [term for term in terms if lenient or first[term] > bar]
        for term in sorted(passed, key=lambda t: -first[t]):
            z, to_white, gains = test(term)
            size = known.shape[1] + len(gains)
            roomy = lenient and size * len(r) * _ROWS_A_WEIGHT * self.dilutions[term] <= rows
            if len(gains) and (roomy or z > bar) and size <= most:
                at = self.spans[term]
                new = (self.gram[:, at] - known @ known[at].T) @ to_white
                known, scores = np.hstack([known, new]), scores - new @ gains
                added.append(term)
        return tuple(added)


def only_counts(grid: Grid) -> bool:
    """Whether tables suffice, or else a regression would need too many weights."""
    categories = all(column.ruler is None for column in grid.columns)
    few = categories and bool(grid.outcome.classes) and len(grid.columns) <= _FEW_COLUMNS
    return few or not grid.columns or grid.outcome.classes > _MOST_REGRESSED


def regressed_rows(grid: Grid) -> int:
    """How many rows a regression takes, which bounds its time and memory."""
    width = grid.outcome.width * 10 + 6 * len(grid.columns)
    return int(np.clip(6_000_000 / width, 2500, 100_000))


class BestFit(NamedTuple):
    """A loss in nats a row, the residuals [dims, n], and the regression unless a table won."""

    loss: float
    residuals: np.ndarray
    regression: regression.Regression | None


def best_fit(grid: Grid, codes: Codes) -> BestFit:
    """The table of the codes or a regression, by Akaike's criterion and the price of the choices.

    It is quick, and in-sample: it serves a search, and is no estimate of information.
    """
    outcome, cells = grid.outcome, grid.cells(codes)
    residuals, filled = cells.centred(outcome.vectors), int(np.count_nonzero(cells.counts()))
    if outcome.classes:
        table = outcome.table(cells)
        loss = float(cells.counts() @ entropy(table + 1e-12)) / outcome.rows
        weights = float(np.count_nonzero(table) - filled)
        # A class that a cell shows once would not have been predicted there.
        weights += np.sum(table == 1) * np.log(outcome.classes)
    else:
        loss = float(np.log(np.mean(residuals**2, axis=1) + 1e-6).sum() / 2)
        weights = filled * len(residuals) * outcome.rows / max(outcome.rows - filled, 1)
    chosen_codes = sum(price(grid.columns[i], code) for i, code in codes.items())
    counted = BestFit(loss + (weights + chosen_codes / 2) / outcome.rows, residuals, None)
    if only_counts(grid) or (outcome.classes and counted.loss < _NEXT_TO_NOTHING):
        return counted
    pool = Pool(grid, codes)
    chosen = pool.choose(range(len(grid.columns)))
    loss = pool.cost(chosen) + chosen.price / 2 / outcome.rows
    if loss >= counted.loss:
        return counted
    terms = [pool.terms[term] for term in chosen.terms]
    return BestFit(loss, chosen.residuals, regression.Regression.of(terms, chosen.fit, outcome))
