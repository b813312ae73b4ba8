"""Where candidates come from: the residuals of the tasks point to them."""

from collections.abc import Iterator, Sequence

import numpy as np

from pij._discovery import candidates
from pij._discovery.candidates import Candidate, Splits
from pij._discovery.clusters import Clusters, taught
from pij._discovery.features import CATEGORY, COORDINATE, NUMBER, Features
from pij._discovery.judge import SIGN, screened
from pij._discovery.space import Space
from pij._reliance.cells import Cells

_HINTS = 5  # Directions that are followed in a round.
_FOLDS = 5
_IN_TABLES = (CATEGORY, NUMBER)


class Proposals:
    """On the search rows alone. Each method takes the contrasts of `Judge`.

    Args:
        order: Those rows at random, with each group's together.
        grouped: Whether any group has several rows.
        named: The named concepts that are categories.

    Attributes:
        splits: All that have been seen so far.
        columns: One for each plain column of a table.
    """

    def __init__(
        self, features: Features, order: np.ndarray, grouped: bool, named: Sequence[Cells]
    ) -> None:
        self.features, self.space = features, Space(features.vectors)
        self._folds = np.array_split(order, _FOLDS) if grouped else []
        self._clusters = Clusters(features.vectors, order)
        self._singles: dict[int, Candidate] = {}
        self.splits = Splits(self.space, features.vectors, named)
        self.splits.add(self._clusters.unprompted(), taught=False)
        in_table = [term for term in features.terms if term.kind in _IN_TABLES]
        self.columns = candidates.of_columns(features, in_table)

    def follow(self, contrasts: np.ndarray) -> None:
        """Adds the splits in and near the directions that best predict the contrasts."""
        hints = [self._direction(one, np.flatnonzero(one))[0] for one in self._clearest(contrasts)]
        self.splits.add([s for hint in hints for s in taught(self.space, hint)], taught=True)
        hints += [c.scores for c in self.singles(contrasts)[:2] if c.terms[0].kind == COORDINATE]
        if hints:
            self.splits.add(self._clusters.near(np.transpose(hints)), taught=False)

    def singles(self, contrasts: np.ndarray) -> list[Candidate]:
        """The likeliest words, regions or coordinates."""
        terms = self.features.terms
        signs = np.abs(screened(contrasts, self.features.named)).max(axis=0, initial=0)
        signs *= [term.kind not in _IN_TABLES for term in terms]
        places = [i for i in np.argsort(-signs, kind="stable")[:_HINTS] if signs[i] > SIGN]
        for i in (i for i in places if i not in self._singles):
            self._singles[i] = candidates.of_terms(self.features, [terms[i]])
        return [self._singles[i] for i in places]

    def blends(self, contrasts: np.ndarray) -> Iterator[Candidate]:
        for target in self._clearest(contrasts)[:2]:
            rows = np.flatnonzero(target)  # A direction for one context is fitted to its rows.
            scores, weights = self._direction(target, rows)
            for fold in self._folds:  # A row's own group would give its target away.
                scores[fold] = self._direction(target, np.setdiff1d(rows, fold))[0][fold]
            if _strengths(target, scores) > SIGN:
                yield candidates.of_blend(scores / scores.std(), weights / scores.std())

    def _clearest(self, contrasts: np.ndarray) -> list[np.ndarray]:
        """Those that the vectors predict best, less any whose direction a better one has."""
        scores = self.space.regress(contrasts).scores
        strengths = _strengths(contrasts, scores)
        units = scores / (np.linalg.norm(scores, axis=0) + 1e-30)
        kept: list[int] = []
        for place in np.argsort(-strengths, kind="stable"):
            if len(kept) == _HINTS or strengths[place] < SIGN / 2:
                break
            if np.all(np.abs(units[:, place] @ units[:, kept]) < 0.9):
                kept.append(int(place))
        return [contrasts[:, place] for place in kept]

    def _direction(self, target: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fitted to those rows: a score for every row, and the weights with their offset."""
        x = self.features.vectors
        if len(rows) < 2:
            return np.zeros(len(x)), np.zeros(x.shape[1] + 1)
        space = self.space if len(rows) == len(x) else Space(x[rows])
        own, coefficients = space.regress(target[rows, None])
        weights = np.append(*space.weights(coefficients))
        scores = x @ weights[:-1] + weights[-1]
        scores[rows] = own[:, 0]
        return scores, weights


def _strengths(contrasts: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """In standard errors, with a sign: a fit that leaves a row out can only err against it."""
    products = contrasts * (scores - scores.mean(axis=0))
    return products.sum(axis=0) / np.sqrt(np.sum(products**2, axis=0) + 1e-30)
