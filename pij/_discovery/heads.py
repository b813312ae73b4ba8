"""Which products of codes and named concepts a task needs, by forward selection (Friedman 1991)."""

import itertools
from typing import NamedTuple

import numpy as np

from pij._discovery.bottleneck import FLOOR, TERMS

Product = tuple[
    int, ...
]  # Places among the atoms, which are the named concepts and then the codes.
_PRICE, _JOINT = 1.5, 6.0  # Nats for a term, and for a product, which is one choice of many.
_DEGREE, _TRIED = 3, 2


class Task(NamedTuple):
    """y is [rows, columns] of one-hot classes, or of one standardised number; zero if unknown."""

    y: np.ndarray
    known: np.ndarray


class Head(NamedTuple):
    """`score` is the log-likelihood less the `cost` of the terms."""

    terms: list[Product]
    residuals: np.ndarray
    score: float
    cost: float


def products(atoms: np.ndarray, terms: list[Product]) -> np.ndarray:
    """[rows, terms], from [atoms, rows]."""
    return np.array([atoms[list(term)].prod(axis=0) for term in terms]).T


def strengths(residuals: np.ndarray, parents: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[parents, features]: about the nats that each product of centred columns would add.

    It is half the score statistic, with a variance that allows for unequal noise (White 1980).
    """
    sums = sum(((parents * r[:, None]).T @ x) ** 2 for r in residuals.T)
    squares = np.mean(residuals**2, axis=1, keepdims=True)
    variance = (parents**2 * (squares + squares.mean() + 1e-6)).T @ x**2
    return sums / (variance + 1e-6) / min(residuals.shape[1], 2)


def _fit(task: Task, atoms: np.ndarray, terms: list[Product]) -> Head:
    (y, known), x = task, products(atoms, terms) * task.known[:, None]
    residuals = y - x @ np.linalg.solve(x.T @ x + 1e-2 * np.eye(len(terms), dtype="f"), x.T @ y)
    if y.shape[1] > 1:
        likelihood = known @ np.log(np.sum(y * (y - residuals), axis=1).clip(FLOOR, 1 - FLOOR))
    else:
        likelihood = -known.sum() / 2 * np.log(np.sum(residuals**2) / known.sum() + 1e-3)
    cost = sum(_JOINT if term[1:] else _PRICE for term in terms) * max(y.shape[1] - 1, 1) ** 0.5
    return Head(terms, residuals, float(likelihood) - cost, cost)


def select(task: Task, atoms: np.ndarray, terms: list[Product]) -> Head:
    """Adds a product with all its parts, for as long as that pays."""
    head, centred = _fit(task, atoms, terms), atoms - atoms.mean(axis=1, keepdims=True)
    while True:
        parents = [*dict.fromkeys([*head.terms, *((i,) for i in range(len(atoms)))])]
        parents = [one for one in parents if len(one) < _DEGREE]
        for last in (False, True):  # Only then three that tell nothing in pairs, as in a parity.
            if last:
                parents = [*itertools.combinations(range(len(atoms))[-6:], 2)] or [()]
            found = strengths(head.residuals, products(centred, parents), centred.T)
            order = (divmod(int(i), len(atoms)) for i in np.argsort(-found, axis=None))
            offers = ({*parents[i], j} for i, j in order if found[i, j] > 2 * _PRICE)
            new = (term for term in map(tuple, map(sorted, offers)) if term not in head.terms)
            trials = (_with(head.terms, term) for term in itertools.islice(new, _TRIED))
            fits = [_fit(task, atoms, trial) for trial in trials if len(trial) <= TERMS]
            best = max(fits, key=lambda one: one.score, default=head)
            if best.score > head.score + 2 * _PRICE:
                head = best
                break
        else:
            return head


def _with(terms: list[Product], term: Product) -> list[Product]:
    parts = (part for size in range(_DEGREE) for part in itertools.combinations(term, size + 1))
    return [*dict.fromkeys([*terms, *parts])]
