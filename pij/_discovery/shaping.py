"""From the candidates that a search chose to small discrete concepts."""

from typing import NamedTuple

import numpy as np

from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.recode import completed
from pij._discovery.candidates import CLUSTER, Candidate
from pij._discovery.reader import Reader
from pij._discovery.search import Chosen, Search

MOST_LEVELS = 6  # Of a concept that is cut from a number.
_EMPTY, _EXPECTED = 0.12, 10  # A cell is empty under that share of so many expected rows or more.


class Shaped(NamedTuple):
    """A concept, and the first of the candidates that it was made from."""

    reader: Reader
    origin: Candidate


def shape(search: Search, chosen: Chosen) -> list[Shaped]:
    splits = [c for c in chosen if c.kind == CLUSTER]
    found = [Shaped(_discriminant(search, cells), first) for first, cells in _merged(splits)]
    fits = search.judge.fits(tuple(c.column for c in chosen))
    for one in (one for one in chosen if one.kind != CLUSTER):
        codes = [code for fit in fits if (code := fit.code_of(one.column)) is not None]
        found.append(Shaped(_cut(search, one, _code(one.column, codes)), one))
    return [one for one in found if one.reader.size > 1]


def _merged(splits: list[Candidate]) -> list[tuple[Candidate, Cells]]:
    """Splits that exclude each other, as "cube" and "sphere" do, are values of one concept."""
    groups = [(c, Cells(c.column.levels, 2)) for c in splits]
    while True:
        pairs = ((i, j) for j in range(len(groups)) for i in range(j))
        for i, j in pairs:
            if (both := _refined(groups[i][1], groups[j][1])) is not None:
                groups[i] = groups[i][0], both
                del groups[j]
                break
        else:
            return groups


def _refined(one: Cells, other: Cells) -> Cells | None:
    """Their crossing, if it has only as many values as when each divides one of the other's."""
    pairs = one.of_row * other.size + other.of_row
    seen = np.bincount(pairs, minlength=one.size * other.size)
    expected = np.outer(one.counts(), other.counts()).ravel() / len(pairs)
    full = (seen >= _EMPTY * expected) | ((expected < _EXPECTED) & (seen > 0))
    sure = expected[~full].sum() >= _EXPECTED
    if not (sure and max(one.size, other.size) < full.sum() < one.size + other.size):
        return None
    # The few rows of an empty cell were misread, and the discriminant will place them.
    return Cells((np.cumsum(full) - 1).clip(0)[pairs], int(full.sum()))


def _discriminant(search: Search, cells: Cells) -> Reader:
    """Fisher's, on all the rows of the search. The commonest value is 0."""
    labels = cells.of_row
    for _ in range(2):
        members = labels[:, None] == np.arange(cells.size)
        scores, coefficients = search.space.regress(members)
        counts = np.maximum(members.sum(axis=0), 1)
        means = members.T @ scores.astype(float) / counts[:, None]
        within = np.cov((scores - means[labels]).T) + 1e-5 * np.eye(cells.size)
        turn = np.linalg.solve(within, means.T)
        offsets = np.log(counts) - np.sum(means * turn.T, axis=1) / 2
        labels = np.argmax(scores @ turn + offsets, axis=1)
    weights, shifts = search.space.weights(coefficients @ turn)
    present = np.flatnonzero(np.bincount(labels, minlength=cells.size))
    order = present[np.argsort(-counts[present], kind="stable")]
    weights, offsets = weights[:, order].astype(np.float32), (shifts + offsets)[order]
    return Reader(search.features.dense, weights, offsets, None, np.arange(len(order)))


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
    edges, symbols = ruler.edges[cuts], code[np.append(0, cuts + 1)]
    if one.weights is None:
        return Reader(places, np.ones((1, 1)), np.zeros(1), edges, symbols)
    return Reader(search.features.dense, one.weights[:-1, None], one.weights[-1:], edges, symbols)
