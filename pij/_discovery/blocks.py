"""Each kind of column as features, in a way that is fixed once and then serves for new rows too.

A block's `parse` checks a column and gives what can be cut into rows. Its `values` are the
features of some such rows, `terms` name those that have names, and `dense` is how many of the
first are fit for directions.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from pij._discovery import regions
from pij._discovery.features import ABSENT, CATEGORY, COORDINATE, NUMBER, REGION, WORD, Term
from pij._inputs import scaling, schema
from pij._inputs.column import MISSING, Column
from pij._inputs.parse_columns import Columns
from pij._inputs.scaling import Scaling

_FOREIGN = 50  # Images that are so many times brighter or darker are in other units.
_MOST_PHRASES = 3000
_LEAST_TEXTS = 5  # That a word or a phrase must be in.
_WORD = r"\w+(?:['’]\w+)?|[^\w\s.,'’\"]"  # A mark such as ! or an emoji counts as a word.


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A missing one gets the median. If `gaps` were seen, a second feature keeps them apart."""

    name: str
    fill: float
    gaps: bool
    scaling: Scaling

    dense = 1

    @classmethod
    def fit(cls, column: Column) -> "Numbers":
        present = column.data[~column.missing] + column.origin
        fitted = scaling.fit(present[:, None])
        return cls(column.name, float(np.median(present)), bool(column.missing.any()), fitted)

    def parse(self, columns: Columns) -> np.ndarray:
        return schema.numbers(columns, columns.sheet.find(self.name))

    def values(self, data: np.ndarray) -> np.ndarray:
        filled = self.scaling.apply(np.where(np.isnan(data), self.fill, data)[:, None])
        apart = np.where(np.isnan(data), ABSENT, filled[:, 0])
        return np.c_[filled, apart] if self.gaps else filled

    def terms(self) -> list[Term]:
        centre, scale = (one.item() for one in self.scaling)
        return [Term(int(self.gaps), NUMBER, self.name, self.name, centre, scale, self.gaps)]


@dataclasses.dataclass(frozen=True)
class Categories:
    """One that is new counts as none of these, or as rare if the rare ones were pooled."""

    name: str
    labels: tuple[str, ...]

    dense = 0

    @classmethod
    def fit(cls, column: Column) -> "Categories":
        labels = tuple(column.labels or ())
        return cls(column.name, (*labels, MISSING) if column.missing.any() else labels)

    def parse(self, columns: Columns) -> np.ndarray:
        return schema.match(self.labels, columns, columns.sheet.find(self.name))

    def values(self, data: np.ndarray) -> np.ndarray:
        return data[:, None] == np.arange(len(self.labels))

    def terms(self) -> list[Term]:
        return [Term(i, CATEGORY, self.name, label) for i, label in enumerate(self.labels)]


def texts_of(columns: Columns, name: str) -> np.ndarray:
    """A missing one is empty."""
    cells = columns.sheet.cells[columns.sheet.find(name)]
    if cells.ndim > 1 or (cells.notna().any() and pd.api.types.is_numeric_dtype(cells)):
        raise ValueError(f"'{name}' must hold a text in each row, and holds numbers.")
    return np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)


def _counter(**options: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(token_pattern=_WORD, ngram_range=(1, 2), binary=True, **options)


@dataclasses.dataclass(frozen=True)
class Words:
    """Whether a text has each of the commonest words, and pairs of words, in any letter case."""

    name: str
    phrases: tuple[str, ...]
    dense: int

    @classmethod
    def fit(cls, name: str, texts: np.ndarray, alone: bool) -> "Words":
        """With no encoder they are `alone`, and directions are sought among them."""
        try:
            counter = _counter(min_df=_LEAST_TEXTS, max_features=_MOST_PHRASES).fit(texts)
        except ValueError:  # No word recurs.
            return cls(name, (), 0)
        # Single words go first, so that one is preferred to a pair that always has it.
        phrases = sorted(counter.get_feature_names_out().tolist(), key=lambda p: p.count(" "))
        return cls(name, tuple(phrases), sum(" " not in p for p in phrases) if alone else 0)

    def parse(self, columns: Columns) -> np.ndarray:
        return texts_of(columns, self.name)

    def values(self, data: np.ndarray) -> np.ndarray:
        if not self.phrases:
            return np.zeros((len(data), 0))
        return _counter(vocabulary=self.phrases, dtype=np.uint8).transform(data).toarray()

    def terms(self) -> list[Term]:
        return [Term(i, WORD, self.name, phrase) for i, phrase in enumerate(self.phrases)]


def arrays_of(columns: Columns, name: str, shape: tuple[int, ...], images: bool) -> np.ndarray:
    data = columns.parse(columns.sheet.find(name)).values
    data = regions.as_images(data) if images else data
    if data is None or data.shape[1:] != shape:
        found = columns.sheet.cells[columns.sheet.find(name)].shape[1:]
        raise ValueError(f"A row of '{name}' had the shape {list(shape)}, and now has {[*found]}.")
    return data


@dataclasses.dataclass(frozen=True)
class Regions:
    """With no encoder, directions are sought among them. `peak` is the largest pixel's size."""

    name: str
    shape: tuple[int, ...]
    peak: float
    scaling: Scaling
    dense: int

    @classmethod
    def fit(cls, name: str, images: np.ndarray, alone: bool) -> "Regions":
        values = regions.features(images)
        fitted = scaling.fit(values, shared=True)
        return cls(name, images.shape[1:], _peak(images), fitted, values.shape[1] if alone else 0)

    def parse(self, columns: Columns) -> np.ndarray:
        images = arrays_of(columns, self.name, self.shape, images=True)
        peaks = sorted([self.peak, _peak(images)])
        _check_units(self.name, peaks[0] > 0 and peaks[1] > _FOREIGN * peaks[0])
        return images

    def values(self, data: np.ndarray) -> np.ndarray:
        return self.scaling.apply(regions.features(data))

    def terms(self) -> list[Term]:
        each = zip(regions.labels(self.shape), *self.scaling, strict=True)
        return [Term(i, REGION, self.name, *one) for i, one in enumerate(each)]


@dataclasses.dataclass(frozen=True)
class Vectors:
    """Embeddings, or any other arrays of numbers."""

    name: str
    shape: tuple[int, ...]
    scaling: Scaling

    @property
    def dense(self) -> int:
        return len(self.scaling.mean)

    @classmethod
    def fit(cls, name: str, data: np.ndarray) -> "Vectors":
        return cls(name, data.shape[1:], scaling.fit(data.reshape(len(data), -1)))

    def parse(self, columns: Columns) -> np.ndarray:
        data = arrays_of(columns, self.name, self.shape, images=False)
        _check_units(self.name, self.scaling.is_foreign(data[:200].reshape(-1, self.dense)))
        return data

    def values(self, data: np.ndarray) -> np.ndarray:
        return self.scaling.apply(data.reshape(len(data), -1))

    def terms(self) -> list[Term]:
        each = zip(np.ndindex(self.shape), *self.scaling, strict=True)
        return [
            Term(i, COORDINATE, self.name, f"{self.name}{[*index]}", centre, scale)
            for i, (index, centre, scale) in enumerate(each)
        ]


def _peak(images: np.ndarray) -> float:
    return max(abs(float(images.min())), float(images.max()))


def _check_units(name: str, is_foreign: bool) -> None:
    if is_foreign:
        raise ValueError(
            f"'{name}' is on another scale than the rows that the concepts were found in, as "
            "pixels of 0 to 255 are to those of 0 to 1. Give it in the same units."
        )


Block = Numbers | Categories | Words | Regions | Vectors


def width(block: Block) -> int:
    """How many features it has. The last always has a name."""
    return max((term.place + 1 for term in block.terms()), default=0)
