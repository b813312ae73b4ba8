"""From the chosen candidates to small discrete concepts, and whether each is only a known one."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells, crossed
from pij._counting.columns import Column
from pij._counting.grid import completed
from pij._counting.outcome import Outcome
from pij._discovery.candidates import BLEND, CLUSTER, Candidate, explained
from pij._discovery.features import ABSENT, Reader
from pij._discovery.search import Chosen, Search
from pij._stats.linear import discriminant
from pij.information import entropy, mutual_information

MOST_LEVELS = 6  # Of a concept that is cut from a number.
_MOST_VALUES = 17  # Of one that is made of splits.
_EMPTY, _EXPECTED = 0.12, 8  # A cell is empty under that share of so many expected rows or more.
_MOSTLY = 0.7  # Of the entropy. Two fair flags share so much if they agree in 95% of the rows.
_PARTLY = 0.25  # And so much in 80%.
_ALONG = 0.8  # Of a blend's variance.
_UNREAD = 0.03  # Of a named concept's variance, below which `rest` tells no more about it.


class Shaped(NamedTuple):
    """A concept, and the first of the candidates that it was made from."""

    reader: Reader
    origin: Candidate


def shape(search: Search, chosen: Chosen) -> list[Shaped]:
    splits = [c for c in chosen if c.kind == CLUSTER]
    fits = search.judge.fits(tuple(c.column for c in chosen))
    users = {c: [fit.code_of(c.column) is not None for fit in fits] for c in splits}
    found = [Shaped(_discriminant(search, cells), first) for first, cells in _merged(users)]
    for one in (one for one in chosen if one.kind != CLUSTER):
        codes = [code for fit in fits if (code := fit.code_of(one.column)) is not None]
        found.append(Shaped(_cut(search, one, _code(one.column, codes)), one))
    return [one for one in found if one.reader.size > 1]


def _merged(users: dict[Candidate, list[bool]]) -> list[tuple[Candidate, Cells]]:
    """Splits that exclude each other, as "cube" and "sphere" do, are values of one concept.

    `users` says which tasks draw on each.
    """
    groups = [(c, Cells(c.column.levels, 2)) for c in users]
    while True:
        for some in (
            c for size in (2, 3, 4) for c in itertools.combinations(range(len(groups)), size)
        ):
            firsts, (*earlier, last) = zip(*(groups[i] for i in some), strict=True)
            same_tasks = all(users[first] == users[firsts[0]] for first in firsts)
            if same_tasks or len(some) == 2:
                both = _refined(crossed(earlier, len(last.of_row)).compact(), last, same_tasks)
                if both is not None:
                    others = [group for i, group in enumerate(groups) if i not in some]
                    groups = [(firsts[0], both), *others]
                    break
        else:
            return groups


def _refined(one: Cells, other: Cells, same_tasks: bool) -> Cells | None:
    """Their crossing, if each only divides one value of the other.

    Where no task tells them apart, any empty cell is enough.
    """
    pairs = one.of_row * other.size + other.of_row
    seen = np.bincount(pairs, minlength=one.size * other.size)
    expected = np.outer(one.counts(), other.counts()).ravel() / len(pairs)
    full = (seen >= _EMPTY * expected) | ((expected < _EXPECTED) & (seen > 0))
    sure = expected[~full].max(initial=0) >= _EXPECTED
    most = _MOST_VALUES if same_tasks else one.size + other.size - 1
    if not (sure and max(one.size, other.size) < full.sum() <= most):
        return None
    # The few rows of an empty cell were misread, and the discriminant will place them.
    return Cells((np.cumsum(full) - 1).clip(0)[pairs], int(full.sum()))


def _discriminant(search: Search, cells: Cells) -> Reader:
    """Fisher's, on all the rows of the search. The commonest value is 0."""
    labels = cells.of_row
    for _ in range(2):
        members = labels[:, None] == np.arange(cells.size)
        scores, coefficients = search.proposals.space.regress(members)
        counts = np.maximum(members.sum(axis=0), 1)
        turn, offsets = discriminant(scores, labels, counts, 1e-5)
        offsets += np.log(counts)
        labels = np.argmax(scores @ turn + offsets, axis=1)
    weights, shifts = search.proposals.space.weights(coefficients @ turn)
    present = np.flatnonzero(np.bincount(labels, minlength=cells.size))
    order = present[np.argsort(-counts[present], kind="stable")]
    weights, offsets = weights[:, order].astype(np.float32), (shifts + offsets)[order]
    return Reader(search.proposals.features.dense, weights, offsets, None, np.arange(len(order)))


def _code(column: Column, codes: list[np.ndarray]) -> np.ndarray:
    """The symbol of each level: what any task tells apart, unless that is too much or nothing."""
    joint = np.unique(np.array(codes or [column.bins(3)]), axis=1, return_inverse=True)[1].ravel()
    joint = completed(joint[column.counts > 0], column.counts)
    if column.ruler is not None and np.count_nonzero(np.diff(joint)) >= MOST_LEVELS:
        return column.bins(MOST_LEVELS)
    if joint.max() == 1 or column.ruler is None:  # The commonest is 0, unless they have an order.
        return np.argsort(np.argsort(-np.bincount(joint, column.counts), kind="stable"))[joint]
    first = np.unique(joint, return_index=True)[1]
    return np.argsort(np.argsort(first))[joint]


def _cut(search: Search, one: Candidate, code: np.ndarray) -> Reader:
    ruler, places = one.column.ruler, np.array([term.place for term in one.terms], int)
    if ruler is None:  # The score is the place of a row's category, from 1.
        weights = np.arange(1.0, len(places) + 1)
        return Reader(places, weights[:, None], np.zeros(1), weights - 0.5, code)
    cuts = np.flatnonzero(np.diff(code))
    edges, symbols = ruler.edges[cuts].clip(ABSENT / 2), code[np.append(0, cuts + 1)]
    if one.weights is None:
        return Reader(places, np.ones((1, 1)), np.zeros(1), edges, symbols)
    dense = search.proposals.features.dense
    return Reader(dense, one.weights[:-1, None], one.weights[-1:], edges, symbols)


def shared(values: np.ndarray, cells: Cells) -> tuple[float, float]:
    """What they share, over the entropy of the values, and over that of the cells."""
    table = Outcome(values, int(values.max()) + 1).table(cells)
    nats = mutual_information(table)
    own, other = (max(float(entropy(table.sum(axis))), 1e-9) for axis in (0, 1))
    return nats / own, nats / other


def restated_target(search: Search, concept: Shaped, described: bool) -> str | None:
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


def restated_concept(search: Search, concept: Shaped, columns: Mapping[str, Column]) -> str | None:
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
