"""How a concept's value is read from a row's features."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """Linear scores, and then the highest of several, or the interval in which a single one lies.

    Attributes:
        places: Of the features that it reads.
        weights, offsets: [those features, scores] and [scores].
        edges: Where a single score's intervals meet. None for several scores.
        symbols: The concept's value for each score or interval.
    """

    places: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    edges: np.ndarray | None
    symbols: np.ndarray

    @property
    def size(self) -> int:
        return int(self.symbols.max()) + 1

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, self.places] @ self.weights + self.offsets

    def read(self, features: np.ndarray) -> np.ndarray:
        scores = self.scores(features)
        if self.edges is None:
            return self.symbols[scores.argmax(axis=1)]
        return self.symbols[np.searchsorted(self.edges, scores[:, 0])]

    def margins(self, features: np.ndarray) -> np.ndarray:
        """How far each row is from having another value."""
        scores = self.scores(features)
        if self.edges is None:
            return np.diff(np.sort(scores)[:, -2:])[:, 0]
        return np.abs(scores - self.edges).min(axis=1)
