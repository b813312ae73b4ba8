"""Concepts as the columns of a regression with interactions, for any conditional mean."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pij._stats import pca
from pij._stats.linear import RidgePath, ridge

_MOST_INTERACTIONS = 400  # Columns. A fit's time grows with their square.
_RIDGE = 1e-3  # On a concept's own effect, only so that the equations have one solution.
_MOST_AXES, _REWEIGHTINGS = 20, 8
_GROSS = 7.0  # Median absolute residuals, which is 4.7 deviations of a normal one.
_FAINT = 0.05  # Of the labels' largest effect. A smaller effect or residual is nothing.
_PENALTIES = 10.0 ** np.arange(-1, 4.1, 0.5)  # On interactions, in rows.


@dataclasses.dataclass(frozen=True, eq=False)
class Concept:
    """A value is a place among `labels`, or else a number. NaN is a missing one.

    Attributes:
        labels: Of a category.
        knots: Of a number, which is encoded by how near it lies to each. Between them a
            regression is linear.
        spellings: How the user has written a category's values -> their places, or -1 if missing.
        dates: Whether its numbers are days since 1970.
    """

    name: str
    labels: tuple[str, ...] | None
    knots: np.ndarray | None
    spellings: dict[str, int]
    dates: bool = False

    @property
    def width(self) -> int:
        return len(self.labels or ()) if self.knots is None else len(self.knots)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """[rows, width]. A row sums to 1, or is zero if its value is missing."""
        if self.knots is None:
            return (values[:, None] == np.arange(self.width)).astype(float)
        hats = [np.interp(values, self.knots, peak) for peak in np.eye(self.width)]
        return np.nan_to_num(np.stack(hats, axis=1))

    def ordinal(self, block: np.ndarray) -> np.ndarray:
        """An encoding in one column: a number's rank, or a category's place."""
        return block @ np.arange(self.width, dtype=float)[:, None]

    def say(self, value: float) -> str:
        if self.labels is not None:
            return self.labels[int(value)]
        if math.isnan(value):
            return "(missing)"
        return str(np.datetime64(math.floor(value), "D")) if self.dates else f"{value:.6g}"

    def other_values(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each of a category's other values is as likely. A number becomes that of a random row."""
        if self.labels is None:
            return rng.choice(values[~np.isnan(values)], len(values))
        return (np.nan_to_num(values) + rng.integers(1, self.width, len(values))) % self.width


def encode(concepts: Sequence[Concept], values: np.ndarray) -> list[np.ndarray]:
    """Each concept's encoding of its column of `values` [rows, concepts]."""
    return [concept.encode(column) for concept, column in zip(concepts, values.T, strict=True)]


def with_one(blocks: Sequence[np.ndarray], place: int, block: np.ndarray) -> list[np.ndarray]:
    return [*blocks[:place], block, *blocks[place + 1 :]]


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The columns of the regression.

    Attributes:
        centres: The mean of each concept's encoding.
        interactions: The places of the concepts in each.
    """

    centres: tuple[np.ndarray, ...]
    interactions: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, blocks: Sequence[np.ndarray]) -> "Design":
        """With as many pairs, and then triples, as the limit allows. The narrowest go first."""

        def width(term: tuple[int, ...]) -> int:
            return math.prod(blocks[place].shape[1] for place in term)

        terms, total = [], 0
        for order in (2, 3):
            for term in sorted(itertools.combinations(range(len(blocks)), order), key=width):
                if (total := total + width(term)) <= _MOST_INTERACTIONS:
                    terms.append(term)
        return cls(tuple(block.mean(axis=0) for block in blocks), tuple(terms))

    def matrix(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        centred = [block - centre for block, centre in zip(blocks, self.centres, strict=True)]
        products = [functools.reduce(_outer, (centred[i] for i in t)) for t in self.interactions]
        return np.hstack([np.ones((len(blocks[0]), 1)), *centred, *products], dtype=np.float32)

    def fit(
        self, matrix: np.ndarray, targets: np.ndarray, weights: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        """Coefficients [columns, targets], and then those under each of the rows' `weights`.

        The penalty on interactions is chosen by generalised cross-validation.
        """
        mean = targets.mean(axis=0)
        centred = (targets - mean).astype(np.float32, copy=False)
        # Rows with the same labels are summed first. Of categories there are few such cells.
        keys = (matrix * np.random.default_rng(0).normal(size=(1, matrix.shape[1]))).sum(axis=1)
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        cells = matrix[first].astype(float)

        def sums(each: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            adding = sparse.csr_array((each.astype(np.float32), (cell, np.arange(len(cell)))))
            return (cells.T * np.bincount(cell, each)) @ cells, cells.T @ (adding @ centred)

        gram, moments = sums(np.ones(len(cell)))
        is_main = np.arange(len(gram)) <= sum(map(len, self.centres))
        path = RidgePath(gram, np.where(is_main, _PENALTIES[-1] / _RIDGE, 1.0))
        strength = path.best(moments, np.square(centred).sum(dtype=float), len(matrix), _PENALTIES)
        penalty = np.where(is_main, _RIDGE, strength)
        fits = [ridge(*each, penalty) for each in [(gram, moments), *map(sums, weights)]]
        for coefficients in fits:
            coefficients[0] += mean
        return [coefficients.astype(np.float32) for coefficients in fits]

    def robust_fit(
        self, matrix: np.ndarray, targets: np.ndarray, fitting: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients for the `fitting` rows, and which of all the rows agree with their labels.

        A wrong label leaves a gross residual in a direction that the labels explain. Any concept
        that goes with the true value would be fitted to that. So those directions are first fitted
        by least absolute deviations, and rows far from that fit are rejected (Hampel 1974).
        """
        (coefficients,) = self.fit(matrix[fitting], targets[fitting])
        fitted = matrix[fitting] @ coefficients
        axes, variances = pca.principal(fitted - fitted.mean(axis=0), _MOST_AXES)
        real = variances >= _FAINT**2 * variances[0]
        axes, variances = axes[:, real], variances[real]
        along, least = targets @ axes, _FAINT * np.sqrt(variances[0]) + 1e-30
        apart = np.abs(along - matrix @ (coefficients @ axes))
        for _ in range(_REWEIGHTINGS):
            scale = np.median(apart[fitting], axis=0) + least
            weights = 1 / np.maximum((apart[fitting] / scale).max(axis=1), 1)
            apart = np.abs(along - matrix @ self.fit(matrix[fitting], along[fitting], [weights])[1])
        # The rows of some values vary more than others, so each value has a scale of its own, and a
        # row goes by the largest of its values'. A wrong label also moves a row about as far as
        # the labels differ, or further.
        limits = np.sqrt(variances)[None] / 2
        ends = np.cumsum([1, *map(len, self.centres)])
        for centre, start, end in zip(self.centres, ends, ends[1:], strict=False):
            codes = (matrix[:, start:end] + centre[None]).argmax(axis=1)
            scales = np.tile(np.median(apart[fitting], axis=0), (len(centre), 1))
            for code in np.unique(codes[fitting]):
                scales[code] = np.median(apart[fitting & (codes == code)], axis=0)
            limits = np.maximum(limits, _GROSS * scales[codes])
        kept = (apart <= limits + least).all(axis=1)
        if kept[fitting].mean() < 0.5:
            return coefficients, np.ones_like(kept)
        if kept[~fitting].sum() < (~fitting).sum() / 2:  # Test rows of another kind altogether.
            kept |= ~fitting
        if not kept[fitting].all():
            (coefficients,) = self.fit(matrix[kept & fitting], targets[kept & fitting])
        return coefficients, kept


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
