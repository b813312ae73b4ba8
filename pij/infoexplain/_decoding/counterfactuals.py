"""Counterfactuals (Wachter et al. 2017): the least change that alters a decoder's prediction."""

import dataclasses
from typing import Any

import numpy as np

from pij.infoexplain._decoding.columns import Columns
from pij.infoexplain._decoding.learners import Opaque, Scaling
from pij.infoexplain._decoding.rules import EVERYWHERE, Box, Rules

_STARTS = 4
_ROUNDS = 200
_MOVES = 64
_KEPT = np.array([0, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 31 / 32, 127 / 128])


@dataclasses.dataclass(frozen=True, eq=False)
class Counterfactuals:
    """The nearest explanation found for each row that the decoder reads as another class.

    Attributes:
        explanation: In the form that was given, in double precision.
        decisions: What the decoder says of it, [n].
        distance: Euclidean, in standard deviations of each column. Another category counts as 1.
        changes: For each row, column -> (old value, new value).
        exact: Whether none is nearer. That holds for trees, and for rule lists of two classes.
    """

    explanation: Any
    decisions: np.ndarray
    distance: np.ndarray
    changes: list[dict[str, tuple[float, float]]]
    exact: bool


class CounterfactualSearch:
    """Searches the feasible explanations, in which categories stay one-hot and counts whole."""

    def __init__(self, model: Rules | Opaque, columns: Columns, training: np.ndarray) -> None:
        self.model, self.training, self.answers = model, training, model.predict(training)
        self.exact = isinstance(model, Rules) and model.disjoint
        scale = Scaling.of(training, columns.rounding).scale
        self.unit = np.where(np.isinf(scale), 1.0, scale)
        self.whole = columns.whole
        self.category = {c: span for span in columns.one_hot for c in range(span.start, span.stop)}
        self.unit[list(self.category)] = np.sqrt(2)

    def distance(self, row: np.ndarray, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm((points - row) / self.unit, axis=-1)

    def nearest(self, row: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
        """A point that is read as a class for which `wanted` is true, if one is found."""
        points = [row]
        if isinstance(self.model, Rules):
            boxes = [box for box, _ in self.model.rules]
            if not self.exact:  # Leaving a rule can matter as much as meeting one.
                boxes += [outside for box in boxes for outside in _outsides(box)]
            points += [self._into(box, row) for box in boxes]
        found = np.array(points)[wanted[self.model.predict(np.array(points))]]
        if not self.exact:
            found = np.vstack([found, self.training[wanted[self.answers]]])
        if not len(found):
            return None
        found = found[np.argsort(self.distance(row, found), kind="stable")[:_STARTS]]
        if not self.exact:
            found = np.array([self._drawn_back(row, point, wanted) for point in found])
        return found[self.distance(row, found).argmin()]

    def _into(self, box: Box, row: np.ndarray) -> np.ndarray:
        """The feasible point of a box that is nearest to `row`, if the box has one."""
        point = row.copy()
        for column, (low, high) in box.items():
            if low < point[column] <= high:
                continue
            below = point[column] <= low
            if span := self.category.get(column):
                ends = [box.get(c, EVERYWHERE) for c in range(span.start, span.stop)]
                allowed = [2 * (least >= 0) + (most >= 1) for least, most in ends]
                point[span] = np.arange(len(ends)) == np.argmax(allowed)
            elif self.whole[column]:
                point[column] = np.floor(low) + 1 if below else np.floor(high)
            else:  # Far enough inside to survive rounding to single precision.
                margin = 1e-5 * self.unit[column] + 2e-7 * abs(low if below else high)
                margin = min(margin, (high - low) / 2)
                point[column] = low + margin if below else high - margin
        return point

    def _drawn_back(self, row: np.ndarray, point: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """`point`, moved towards the row for as long as its class stays wanted."""
        numeric = ~np.isin(np.arange(len(row)), list(self.category))
        for _ in range(_ROUNDS):
            change = point - row
            nearer = row + _KEPT[:, None] * change
            nearer = np.where(self.whole, np.round(nearer), nearer)
            moves = [np.where(numeric, nearer, point)]
            order = np.argsort(-np.abs(change) / self.unit)[: min(np.count_nonzero(change), _MOVES)]
            for column in order.tolist():
                span = self.category.get(column, slice(column, column + 1))
                move = np.tile(point, (len(_KEPT) if numeric[column] else 1, 1))
                move[:, span] = nearer[: len(move), span]
                moves.append(move)
            tried = np.vstack(moves)
            # The class must hold after rounding to single precision too.
            holds = [wanted[self.model.predict(t)] for t in (tried, np.float32(tried) * np.ones(1))]
            distances = np.where(holds[0] & holds[1], self.distance(row, tried), np.inf)
            if not distances.min() < self.distance(row, point) * (1 - 1e-9):
                break
            point = tried[distances.argmin()]
        return point


def _outsides(box: Box) -> list[Box]:
    """The half-spaces that break one condition of a box."""
    below: list[Box] = [{c: (-np.inf, low)} for c, (low, _) in box.items() if low > -np.inf]
    return below + [{c: (high, np.inf)} for c, (_, high) in box.items() if high < np.inf]
