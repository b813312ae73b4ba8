"""Each kind of column as features, in a way that is fixed once and then serves for new rows too.

A block's `parse` checks a column and gives what can be cut into rows. Its `values` are the
features of some such rows, `terms` name those that have names, and `dense` is how many of the
first are fit for directions.
"""

import dataclasses
import functools
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from pij._discovery import regions
from pij._discovery.features import ABSENT, CATEGORY, COORDINATE, NUMBER, REGION, WORD, Term
from pij._inputs import scaling, schema
from pij._inputs.column import MISSING, Column
from pij._inputs.parse_columns import Columns
from pij._inputs.scaling import Scaling
from pij._models import pictures

_FOREIGN = 50  # Images that are so many times brighter or darker are in other units.
_MOST_PHRASES = 3000
_LEAST_TEXTS = 5  # That a word or a phrase must be in.


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A missing one gets the median. If `gaps` were seen, a second feature keeps them apart."""

    name: str
    fill: float
    gaps: bool
    scaling: Scaling
    dates: bool = False

    dense = 1

    @classmethod
    def fit(cls, column: Column) -> "Numbers":
        present = column.data[~column.missing] + column.origin
        fitted = scaling.fit(present[:, None])
        fill, gaps = float(np.median(present)), bool(column.missing.any())
        return cls(column.name, fill, gaps, fitted, bool(column.origin))

    def parse(self, columns: Columns) -> np.ndarray:
        return schema.numbers(columns, columns.sheet.find(self.name))

    def values(self, data: np.ndarray) -> np.ndarray:
        filled = self.scaling.apply(np.where(np.isnan(data), self.fill, data)[:, None])
        apart = np.where(np.isnan(data), ABSENT, filled[:, 0])
        return np.c_[filled, apart] if self.gaps else filled

    def terms(self) -> list[Term]:
        centre, scale = (one.item() for one in self.scaling)
        gaps = self.values(np.array([np.nan]))[0].tolist() if self.gaps else [None]
        term = Term(0, NUMBER, self.name, self.name, centre, scale, dates=self.dates)
        return [term._replace(place=i, gap=gap) for i, gap in enumerate(gaps)]


@dataclasses.dataclass(frozen=True)
class Categories:
    """One that is new counts as none of these, or as rare if the rare ones were pooled."""

    name: str
    labels: tuple[str, ...]

    @property
    def dense(self) -> int:
        return len(self.labels)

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


@functools.cache
def _marks() -> str:
    """Vowel signs, accents and joiners, which belong to a word but are no letters to `re`."""
    every = map(chr, range(0x20000))
    return "\u200c\u200d" + "".join(one for one in every if unicodedata.category(one)[0] == "M")


def _counter(marks: bool, **options: Any) -> Any:
    """A sign such as ! or an emoji counts as a word."""
    from sklearn.feature_extraction.text import CountVectorizer

    word = rf"\w[\w{_marks()}]*" if marks else r"\w+"
    pattern = rf"{word}(?:['’]{word})?|[^\w\s.,'’\"]"
    return CountVectorizer(token_pattern=pattern, ngram_range=(1, 2), binary=True, **options)


@dataclasses.dataclass(frozen=True)
class Words:
    """Whether a text has each of the commonest words, and pairs of words, in any letter case."""

    name: str
    phrases: tuple[str, ...]
    dense: int
    marks: bool = False  # Whether they stay in their words. Earlier releases cut words at them.

    @classmethod
    def fit(cls, name: str, texts: np.ndarray, alone: bool) -> "Words":
        """With no encoder they are `alone`, and directions are sought among them."""
        try:
            counter = _counter(True, min_df=_LEAST_TEXTS, max_features=_MOST_PHRASES).fit(texts)
        except ValueError:  # No word recurs.
            return cls(name, (), 0)
        # Single words go first, so that one is preferred to a pair that always has it.
        phrases = sorted(counter.get_feature_names_out().tolist(), key=lambda p: p.count(" "))
        return cls(name, tuple(phrases), sum(" " not in p for p in phrases) if alone else 0, True)

    def parse(self, columns: Columns) -> np.ndarray:
        return texts_of(columns, self.name)

    def values(self, data: np.ndarray) -> np.ndarray:
        if not self.phrases:
            return np.zeros((len(data), 0))
        return (
            _counter(self.marks, vocabulary=self.phrases, dtype=np.uint8).transform(data).toarray()
        )

    def terms(self) -> list[Term]:
        return [Term(i, WORD, self.name, phrase) for i, phrase in enumerate(self.phrases)]


def images_of(columns: Columns, name: str, size: tuple[int, ...] = ()) -> np.ndarray | None:
    """From an array, or from paths of files, which are opened."""
    cells = columns.sheet.cells[name := columns.sheet.find(name)]
    if cells.ndim > 1:
        return regions.as_images(columns.parse(name).values)
    others = [row for row, cell in enumerate(cells) if not pictures.is_path(cell)]
    if 2 * len(others) > len(cells):
        return None
    if others:
        place = f"{columns.sheet.unit} {columns.sheet.places[others[0]]}"
        raise ValueError(f"'{name}' holds paths of images, but {place} has none. Drop that row.")
    return regions.as_images(regions.stacked(cells, size))


def _checked(block: "Regions | Vectors", data: np.ndarray | None) -> np.ndarray:
    if data is None or data.shape[1:] != block.shape:
        now = "is of another kind" if data is None else f"has {[*data.shape[1:]]}"
        raise ValueError(f"A row of '{block.name}' had the shape {[*block.shape]}, and now {now}.")
    if block.is_foreign(data):
        raise ValueError(
            f"'{block.name}' is on another scale than the rows that the concepts were found in, as "
            "pixels of 0 to 255 are to those of 0 to 1. Give it in the same units."
        )
    return data


@dataclasses.dataclass(frozen=True)
class Regions:
    """With no encoder, directions are sought among them. `peak` is the largest pixel's size."""

    name: str
    shape: tuple[int, ...]
    peak: float
    scaling: Scaling
    dense: int
    textures: Scaling | None = None

    @classmethod
    def fit(cls, name: str, images: np.ndarray, alone: bool) -> "Regions":
        colours = scaling.fit(regions.colours(images), shared=True)
        textures = scaling.fit(np.array([*map(regions.texture, images)]))
        dense = len(colours.mean) + len(textures.mean) if alone else 0
        return cls(name, images.shape[1:], _peak(images), colours, dense, textures)

    def is_foreign(self, images: np.ndarray) -> bool:
        low, high = sorted([self.peak, _peak(images)])
        return 0 < _FOREIGN * low < high

    def parse(self, columns: Columns) -> np.ndarray:
        return _checked(self, images_of(columns, self.name, self.shape))

    def values(self, data: np.ndarray) -> np.ndarray:
        colours = self.scaling.apply(regions.colours(data))
        if self.textures is None:
            return colours
        return np.c_[colours, self.textures.apply(np.array([*map(regions.texture, data)]))]

    def terms(self) -> list[Term]:
        sizes = regions.labels(self.shape)
        each = [*zip(sizes, *self.scaling, strict=True)]
        each += zip(regions.TEXTURES, *self.textures, strict=True) if self.textures else []
        return [
            Term(i, REGION, self.name, label, centre, scale, None, sizes.get(label, 1))
            for i, (label, centre, scale) in enumerate(each)
        ]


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
        return _checked(self, columns.parse(columns.sheet.find(self.name)).values)

    def is_foreign(self, data: np.ndarray) -> bool:
        return self.scaling.is_foreign(data[:200].reshape(-1, self.dense))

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


Block = Numbers | Categories | Words | Regions | Vectors
