"""Which rows change to which value, and the real rows that already have those labels."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from pij._interventions.concepts import with_one
from pij._interventions.study import Study
from pij._stats import uncertainty
from pij._stats.uncertainty import Mean

_MOST_CHANGES = 5000
_LEAST_APART = 5
_DONORS_AT_ONCE = 250_000  # Distances, so that they stay in the cache.
_LEAST_WEIGHT = 0.25  # Of a concept that seems to move nothing, as it may do so with another.


class Change(NamedTuple):
    """What a swap needs to know of some rows: their values and their rows of the design."""

    source: np.ndarray
    target: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def take(self, places: np.ndarray | slice) -> "Change":
        return Change(*(part[places] for part in self))


@dataclasses.dataclass(frozen=True, eq=False)
class Changes:
    """Of one concept, in rows that nothing was fitted to.

    Attributes:
        place: Of the concept.
        rows: Places in the study.
        donors: For each, another such row with the new value, and as nearly as possible the same
            other labels.
        seen: Whether the new value occurs beside each of the row's other labels.
    """

    study: Study
    place: int
    rows: np.ndarray
    change: Change
    donors: np.ndarray
    seen: np.ndarray

    def first(self, count: int) -> "Changes":
        some = slice(count)
        parts = self.rows[some], self.change.take(some), self.donors[some], self.seen[some]
        return Changes(self.study, self.place, *parts)

    @property
    def groups(self) -> np.ndarray:
        return self.study.groups[self.rows]

    def mean(self, values: np.ndarray, among: np.ndarray | None = None) -> Mean:
        """Of something that rests on a row and its donor, either of which may serve many times."""
        kept = slice(None) if among is None else among
        by_row = uncertainty.estimate(values[kept], self.groups[kept])
        by_donor = uncertainty.estimate(values[kept], self.study.groups[self.donors[kept]])
        return Mean(by_row.mean, np.hypot(by_row.error, by_donor.error))


def rows_apart(study: Study, place: int) -> float:
    """About how many rows have another value than the other concepts would lead one to expect."""
    known, concept = ~np.isnan(study.values[:, place]), study.concepts[place]
    own = (study.blocks[place] if concept.knots is None else study.values[:, place, None])[known]
    if len(own) < 2 or not np.ptp(own, axis=0).any():
        return 0.0
    # At its centre the concept zeroes its own columns, and those of its interactions.
    absent = np.broadcast_to(study.design.centres[place], study.blocks[place].shape)
    others = study.design.matrix(with_one(study.blocks, place, absent))[known].astype(float)
    fitted, _, rank, _ = np.linalg.lstsq(others.T @ others, others.T @ own, rcond=1e-9)
    left = np.square(own - others @ fitted).sum() * len(own) / max(len(own) - rank, 1)
    return float(left / (2 if concept.knots is None else 4 * own.var()))


def varies_apart(study: Study, place: int) -> bool:
    return rows_apart(study, place) >= _LEAST_APART


def draw(study: Study, place: int, rng: np.random.Generator) -> Changes:
    concept, values = study.concepts[place], study.values[:, place]
    pool = np.flatnonzero(~study.fitting & ~np.isnan(values))
    rows = pool[:_MOST_CHANGES]
    target = concept.other_values(values, rng)[rows]
    after = with_one([block[rows] for block in study.blocks], place, concept.encode(target))
    change = Change(values[rows], target, study.matrix[rows], study.design.matrix(after))
    seen = np.isin(after[place].argmax(axis=1), study.blocks[place][pool].argmax(axis=1))
    for block, wanted in zip(study.blocks, after, strict=True):
        met = np.zeros((concept.width, block.shape[1]), bool)
        met[study.blocks[place][pool].argmax(axis=1), block[pool].argmax(axis=1)] = True
        seen &= met[after[place].argmax(axis=1), wanted.argmax(axis=1)]
    return Changes(study, place, rows, change, _donors(study, place, pool, after, rng), seen)


def importance(study: Study) -> np.ndarray:
    """How much each concept counts in matching: as much as it moves the decisions, up to 1."""
    ends = itertools.pairwise(np.cumsum([1, *(concept.width for concept in study.concepts)]))
    moved = np.array([(study.matrix[:, a:b] @ study.shares[a:b]).std() for a, b in ends])
    return np.maximum(moved / (moved.max() + 1e-12), _LEAST_WEIGHT)


def _donors(
    study: Study, place: int, pool: np.ndarray, wanted: list[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """The nearest in labels."""
    weights = importance(study)
    weights[place], concept = 1.0, study.concepts[place]

    def points(blocks: list[np.ndarray]) -> np.ndarray:
        parts = [
            # Summed up to each knot, a number's encoding is further from that of a further number.
            weight * (block if each.knots is None else block.cumsum(axis=1))
            for each, block, weight in zip(study.concepts, blocks, weights, strict=True)
        ]
        angles = rng.uniform(0, 2 * np.pi, (len(blocks[0]), 1))  # These break the ties.
        return np.hstack([*parts, 1e-2 * np.cos(angles), 1e-2 * np.sin(angles)])

    offered, sought = points([block[pool] for block in study.blocks]), points(wanted)
    nearest = np.empty(len(sought), int)
    for code in range(concept.width) if concept.labels else [None]:
        everyone = np.ones(len(pool), bool)
        has = everyone if code is None else study.values[pool, place] == code
        among = np.flatnonzero(has if has.any() else everyone)
        rows = np.arange(len(sought)) if code is None else np.flatnonzero(wanted[place][:, code])
        # The last column makes one product of the squared distance, less a constant.
        theirs = np.c_[offered[among], -np.square(offered[among]).sum(axis=1) / 2]
        for some in np.array_split(rows, 1 + len(rows) * len(among) // _DONORS_AT_ONCE):
            nearest[some] = among[(np.c_[sought[some], np.ones(len(some))] @ theirs.T).argmax(1)]
    return pool[nearest]
