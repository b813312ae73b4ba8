"""Whether a concept is only a target, or a named concept, over again."""

from collections.abc import Mapping

import numpy as np

from pij._discovery.candidates import BLEND, CLUSTER, explained
from pij._discovery.search import Search
from pij._discovery.shaping import Shaped
from pij._reliance.cells import Cells
from pij._reliance.columns import Column
from pij._reliance.outcome import Outcome
from pij.information import entropy, mutual_information

_MOSTLY = 0.7  # Of the entropy. Two fair flags share so much if they agree in 95% of the rows.
_PARTLY = 0.25  # And so much in 80%.
_ALONG = 0.8  # Of a blend's variance.
_UNREAD = 0.03  # Of a named concept's variance, below which `rest` tells no more about it.


def _table(values: np.ndarray, cells: Cells) -> np.ndarray:
    return Outcome(values, int(values.max()) + 1).table(cells)


def shared(values: np.ndarray, cells: Cells) -> tuple[float, float]:
    """What they share, over the entropy of the values, and over that of the cells."""
    table = _table(values, cells)
    nats = mutual_information(table)
    own, other = (max(float(entropy(table.sum(axis))), 1e-9) for axis in (0, 1))
    return nats / own, nats / other


def target(search: Search, concept: Shaped, described: bool) -> str | None:
    """One that has the same values; or one whose plain prediction it is, if no words fit it."""
    values = concept.reader.read(search.proposals.features.values)
    for task, fit in zip(search.judge.tasks, search.judge.fits(()), strict=True):
        outcome, own = task.grid.outcome, values[task.rows]
        if outcome.classes:
            same = min(shared(own, Cells(outcome.values, outcome.classes))) >= _MOSTLY
        else:
            same = explained(outcome.vectors[0], own[:, None] == np.unique(own)) >= 0.9
            same &= concept.origin.kind != BLEND
        if concept.origin.kind == BLEND and not described:
            residuals = np.zeros((len(values), len(fit.residuals)))
            residuals[task.rows] = fit.residuals.T
            guess = search.proposals.space.regress(residuals).scores
            same |= explained(concept.origin.scores, guess) >= _ALONG
        if same:
            return task.name
    return None


def named(search: Search, concept: Shaped, columns: Mapping[str, Column]) -> str | None:
    """One that all but settles it, or that goes with it and shows in `rest` in no other way.

    The second is what wrong labels look like. A factor that only goes with a named concept leaves
    that concept a direction of its own.
    """
    values = concept.reader.read(search.proposals.features.values)
    for name, column in columns.items():
        cells = column.binned(16)
        share = shared(values, cells)[0]
        if share >= _MOSTLY:
            return name
        if share >= _PARTLY and concept.origin.kind == CLUSTER and column.ruler is None:
            labels = Outcome(cells.of_row, cells.size).vectors
            left = Cells.of(values).centred(labels).T
            guess = search.proposals.space.regress(left).scores
            if np.sum(guess * left) / max(np.sum(left**2), 1e-12) < _UNREAD:
                return name
    return None
