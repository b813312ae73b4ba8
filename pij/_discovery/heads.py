"""Which products of codes and named concepts a task needs, by forward selection (Friedman 1991)."""

import itertools
from typing import NamedTuple

import numpy as np

from pij._discovery.bottleneck import LABEL_NOISE, TERMS

Product = tuple[int, ...]  # Places among the atoms: the named concepts, and then the codes.
_DEGREE, _TRIED = 3, 2


class Task(NamedTuple):
    """y is [rows, columns] of one-hot classes, or of one standardised number; zero if unknown."""

    y: np.ndarray
    known: np.ndarray

    @property
    def price(self) -> float:
        """Nats for each factor of a term: the BIC's (Schwarz 1978), and more for many classes."""
        return float(np.log(self.known.sum()) / 2 * max(self.y.shape[1] - 1, 1) ** 0.5)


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
    if residuals.shape[1] == 2:  # The second class mirrors the first.
        residuals = residuals[:, :1]
    sums = sum(((parents * r[:, None]).T @ x) ** 2 for r in residuals.T)
    squares = np.mean(residuals**2, axis=1, keepdims=True)
    variance = (parents**2 * (squares + squares.mean() + 1e-6)).T @ x**2
    return sums / (variance + 1e-6) / min(residuals.shape[1], 2)


def _fit(task: Task, atoms: np.ndarray, terms: list[Product]) -> Head:
    (y, known), x = task, products(atoms, terms) * task.known[:, None]
    residuals = y - x @ np.linalg.solve(x.T @ x + 1e-2 * np.eye(len(terms), dtype="f"), x.T @ y)
    if y.shape[1] > 1:
        chances = np.einsum("ij,ij->i", y, y - residuals)
        likelihood = known @ np.log(chances.clip(LABEL_NOISE, 1 - LABEL_NOISE))
    else:
        likelihood = -known.sum() / 2 * np.log(np.sum(residuals**2) / known.sum() + 1e-3)
    cost = task.price * sum(map(len, terms))
    return Head(terms, residuals, float(likelihood) - cost, cost)


def select(task: Task, atoms: np.ndarray, terms: list[Product]) -> Head:
    """Adds a product with all its parts, for as long as that pays."""
    head, centred = _fit(task, atoms, terms), atoms - atoms.mean(axis=1, keepdims=True)

    def extended(parents: list[Product]) -> Head:
        found = strengths(head.residuals, products(centred, parents), centred.T)
        order = np.argsort(-found, axis=None)[: np.sum(found > task.price)].tolist()
        offers = (tuple(sorted({*parents[i // len(atoms)], i % len(atoms)})) for i in order)
        new = itertools.islice((term for term in offers if term not in head.terms), _TRIED)
        trials = (trial for term in new if len(trial := _with(head.terms, term)) <= TERMS)
        return max([head, *(_fit(task, atoms, one) for one in trials)], key=lambda h: h.score)

    while True:
        parents = dict.fromkeys([*head.terms, *((i,) for i in range(len(atoms)))])
        best = extended([one for one in parents if len(one) < _DEGREE])
        if best is head:  # Only then three that tell nothing in pairs, as in a parity.
            best = extended([*itertools.combinations(range(len(atoms))[-6:], 2)] or [()])
        if best is head:
            return head
        head = best


def _with(terms: list[Product], term: Product) -> list[Product]:
    parts = (part for size in range(_DEGREE) for part in itertools.combinations(term, size + 1))
    return [*dict.fromkeys([*terms, *parts])]
