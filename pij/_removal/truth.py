"""The right answers, the groups that they form with the concepts, and the division of the rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pij._base.formatting import first_few
from pij._inputs import containers
from pij._inputs.examples import check_rows
from pij._interventions.concepts import Concept
from pij._interventions.labels import Labels
from pij._models.options import LABELS, NUMBERS
from pij._models.outputs import Head, class_key

TRAINING, VALIDATION, TEST = 0, 1, 2
# Each run of ten like groups is dealt out so. The test needs many rows to show a small effect.
_DEAL = np.array([0, 2, 0, 1, 0, 2, 0, 1, 0, 2])
LEAST_ROWS, LEAST_GROUPS = 100, 20
_LEAST_AGAINST = 10  # Rows of one class that go against its usual value of a concept.
_BINS = 3


def cells_of(y: Any, count: int) -> pd.Series:
    cells = y if isinstance(y, pd.Series) else containers.to_numpy("y", y)
    if cells.ndim == 2 and cells.shape[1] == 1:
        cells = cells[:, 0]
    if cells.ndim != 1:
        raise ValueError(
            f"y must have one class or number for each row, not the shape {[*cells.shape]}. For a "
            "model of several outputs, leave out y and name them among the concepts."
        )
    check_rows("y", len(cells), "x", count)
    return pd.Series(cells).reset_index(drop=True).infer_objects()


def answers_of(cells: pd.Series, head: Head) -> np.ndarray:
    """Each row's place among the model's classes, or its number. NaN is a missing one."""
    if head.kind == LABELS or (head.kind == NUMBERS and len(head.names) > 1):
        raise ValueError("y is for a model of classes or of one number. Name it as a concept.")
    if head.kind == NUMBERS:
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if (wrong := cells.notna() & ~np.isfinite(numbers)).any():
            raise ValueError(f"The model gives a number, and y has {cells[wrong].iloc[0]!r:.40}.")
        return numbers
    codes, distinct = pd.factorize(cells)
    keys = [class_key(one).strip() for one in distinct]
    names = [class_key(name).strip() for name in head.names]
    places = [*map(str, range(len(names)))]
    for spell, known in ((str, names), (str.casefold, names), (str, places)):
        known = [*map(spell, known)]
        if len({*known}) == len(known) and all(spell(key) in known for key in keys):
            return np.array([*(known.index(spell(key)) for key in keys), np.nan])[codes]
    raise ValueError(
        f"y has the values {first_few(keys, 6)}, and the model's classes are "
        f"{first_few(names, 6)}. Give their names, or their places from 0."
    )


def binned(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Numbers cut into thirds, with -1 where missing, and each third in words."""
    known = ~np.isnan(values)
    inner = np.quantile(values[known], np.arange(1, _BINS) / _BINS, method="lower")
    cuts = np.unique(inner[inner < values[known].max()])
    cuts = cuts if len(cuts) else np.unique(values[known])[-2:-1]
    words = [f"≤ {cut:.4g}" for cut in cuts] + [f"> {cut:.4g}" for cut in cuts[-1:]]
    return np.where(known, np.searchsorted(cuts, values), -1), words


def codes_of(concept: Concept, values: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
    if concept.labels is None:
        return binned(values)
    return np.nan_to_num(values, nan=-1).astype(int), concept.labels


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """The groups of worst-group accuracy: a class, with a value of each concept that is removed.

    Attributes:
        codes: The class and then each concept, [rows, 1 + concepts]. A missing one is -1.
        words: For each of those columns, its name and what its codes stand for.
    """

    codes: np.ndarray
    words: list[tuple[str, Sequence[str]]]

    @classmethod
    def of(cls, y: np.ndarray, head: Head, labels: Labels, places: Sequence[int]) -> "Cells":
        classes = Concept("y", None if head.kind == NUMBERS else head.names, None, {})
        concepts = [classes, *(labels.concepts[place] for place in places)]
        each = [*map(codes_of, concepts, [y, *labels.values[:, places].T])]
        words = [(concept.name, one[1]) for concept, one in zip(concepts, each, strict=True)]
        return cls(np.stack([codes for codes, _ in each], axis=1), words)

    def say(self, codes: Sequence[int]) -> str:
        return ", ".join(f"{name} {w[c]}" for (name, w), c in zip(self.words, codes, strict=False))

    def check_varies(self, column: int) -> None:
        """Refuses a concept whose labels cannot set it apart from the class."""
        known = (self.codes[:, [0, column]] >= 0).all(axis=1)
        counts = pd.crosstab(self.codes[known, 0], self.codes[known, column])
        against, name = counts.sum(axis=1) - counts.max(axis=1), self.words[column][0]
        cure = "or give edit= or pairs=, which need no such rows."
        if not against.any():
            raise ValueError(
                f"'{name}' never varies apart from y, so nothing shows what the model should do "
                f"without it. Add rows in which they disagree, {cure}"
            )
        if against.min() < _LEAST_AGAINST:
            usual = self.words[column][1][counts.loc[against.idxmin()].idxmax()]
            raise ValueError(
                f"A group has too few rows: with {self.say([against.idxmin()])}, only "
                f"{against.min()} have another '{name}' than {usual}. Give at least "
                f"{_LEAST_AGAINST}, and a hundred for a good fix; {cure}"
            )


def divide(
    strata: np.ndarray, groups: np.ndarray, test: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Each row's part. Groups stay whole, and rare `strata` [rows, columns] are shared evenly."""
    rows = np.arange(len(groups)) if test is None else np.flatnonzero(~test)
    if len(rows) < LEAST_ROWS or len(np.unique(groups[rows])) < LEAST_GROUPS:
        raise ValueError(
            f"There are {len(rows):,} rows to fit on, in {len(np.unique(groups[rows])):,} groups. "
            f"Give at least {LEAST_ROWS} rows in {LEAST_GROUPS} groups, and thousands if you can."
        )
    _, cell, sizes = np.unique(strata[rows], axis=0, return_inverse=True, return_counts=True)
    rarest = np.lexsort([rng.random(len(rows)), cell, sizes[cell]])
    order = pd.unique(groups[rows[rarest]])
    deal, parts = _DEAL if test is None else _DEAL[_DEAL != TEST], np.full(groups.max() + 1, TEST)
    parts[order] = np.resize(deal, len(order))
    return parts[groups]


def balancing(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Weights under which each class has all its `values` [rows, columns] equally often.

    The classes keep their own rates, so that the model's calibration does too.
    """
    cells, cell, sizes = np.unique(
        np.c_[classes, values], axis=0, return_inverse=True, return_counts=True
    )
    own = np.unique(classes, return_inverse=True)[1]
    kinds = np.unique(cells[:, 0], return_counts=True)[1]
    return np.bincount(own)[own] / kinds[own] / sizes[cell]


def log_priors(
    classes: np.ndarray, values: np.ndarray, drawn: np.ndarray, count: int
) -> np.ndarray:
    """What a row's `values` say of each of `count` classes among those `drawn`, [rows, count].

    Added to the logits in training, it leaves the model nothing to gain from them. That is logit
    adjustment (Menon et al. 2021).
    """
    cell = np.unique(values, axis=0, return_inverse=True)[1]
    table = np.full((cell.max() + 1, count), 0.5)
    np.add.at(table, (cell[drawn], classes[drawn]), 1)
    rates = (np.bincount(classes, minlength=count) + 0.5) / len(classes)
    return np.log(table / table.sum(axis=1, keepdims=True) / rates)[cell]
