"""One pass of the model over the rows, and the outputs and activations that are kept of it."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pij._interventions import probes
from pij._interventions.concepts import Concept, Design, encode
from pij._interventions.labels import Labels
from pij._interventions.probes import Imputer, Linear
from pij._models.layers import Layers
from pij._models.outputs import CLASSES, DECIDED, SCORE, Head
from pij._models.passes import Passes, real_tokens
from pij._stats.splits import halves

_BANKED_TOKENS = 4096  # In a layer. That is 13 MB of a base model's.
_LEAST_BANKED, _MOST_BANKED = 16, 512
MIN_ROWS, MIN_GROUPS, MOST_ROWS = 40, 4, 20_000
MAX_KEPT = 250_000_000  # Values of summaries and banks: 1 GB.
_LEAST_SAMPLE = 1000


class Bank(NamedTuple):
    """A few rows of the study to match against, their tokens [tokens, width], and row offsets."""

    rows: np.ndarray
    tokens: np.ndarray
    starts: np.ndarray


def _bank_rows(length: float) -> int:
    """How many rows a bank holds, for sequences of this mean length."""
    return 2 * int(np.clip(_BANKED_TOKENS / length, _LEAST_BANKED, _MOST_BANKED) / 2)


class _BankCollector:
    """Fills a bank as batches go by. Combinations of labels take turns, two rows at a time."""

    def __init__(self, blocks: list[np.ndarray], fitting: np.ndarray, length: float) -> None:
        pool = np.flatnonzero(fitting)
        codes = np.stack([(b.argmax(axis=1) + 1) * b.any(axis=1) for b in blocks], axis=1)[pool]
        cell = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(cell, kind="stable")
        turn = np.empty(len(pool), int)
        turn[order] = (np.arange(len(pool)) - np.searchsorted(cell[order], cell[order])) // 2
        missing = (codes == 0).sum(axis=1)
        self._rows = pool[np.lexsort((cell, turn + missing))][: _bank_rows(length)]
        self._kept: dict[int, np.ndarray | None] = dict.fromkeys(self._rows.tolist())

    def add(self, places: np.ndarray, values: np.ndarray, mask: np.ndarray | None) -> None:
        for place, row, real in zip(places, values, real_tokens(values, mask), strict=True):
            if place in self._kept:
                self._kept[place] = row[real].astype(np.float32, copy=False)

    def bank(self) -> Bank:
        each = [tokens for tokens in self._kept.values() if tokens is not None]
        return Bank(self._rows, np.concatenate(each), np.cumsum([0, *map(len, each)]))


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Every array has a row for each of `rows`, which are in random order.

    Attributes:
        rows: Of x.
        groups, given_groups: Numbered in the order of these rows, and as in x.
        values: The labels, [rows, concepts].
        blocks: Each concept's encoding, with missing labels filled in.
        test: Marks the user's test rows, if any. Nothing is fitted to them.
        fitting: Marks the rows that fit swaps and probes: all the others, or else half the groups.
        banks: For each layer of tokens that may be swapped.
    """

    passes: Passes
    head: Head
    layers: Layers
    concepts: tuple[Concept, ...]
    rows: np.ndarray
    groups: np.ndarray
    given_groups: np.ndarray
    values: np.ndarray
    blocks: list[np.ndarray]
    test: np.ndarray
    fitting: np.ndarray
    answers: np.ndarray
    summaries: dict[str, np.ndarray]
    banks: dict[str, Bank]
    imputer: Imputer
    _probes: dict[str, list[Linear]] = dataclasses.field(default_factory=dict)
    _means: dict[str, tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def design(self) -> Design:
        return Design.of([block[~self.test] for block in self.blocks])

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        return self.design.matrix(self.blocks)

    @functools.cached_property
    def _split(self) -> tuple[int, float]:
        scores = self.answers[self.fitting, SCORE]
        output = int((scores.std(axis=0) > 0).argmax())
        return output, float(np.median(scores[:, output]))

    def sides(self, answers: np.ndarray) -> np.ndarray:
        """Each row's class, one-hot. Of other outputs, whether the first is over its median."""
        if self.head.kind == CLASSES:
            return answers[:, DECIDED]
        output, median = self._split
        return np.eye(2)[1 * (answers[:, SCORE, output] > median)]

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """Coefficients for the share of each side, given the labels."""
        rows = self.fitting & self.agrees
        return self.design.fit(self.matrix[rows], self.sides(self.answers[rows]))[0]

    def means(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients for that layer's mean given the labels, and the rows that agree with it."""
        if layer not in self._means:
            fit = self.design.robust_fit(self.matrix, self.summaries[layer], self.fitting)
            self._means[layer] = fit
        return self._means[layer]

    @functools.cached_property
    def agrees(self) -> np.ndarray:
        """Marks the rows whose labels the earliest layer does not plainly contradict."""
        source = self.layers.source
        return np.ones(len(self.rows), bool) if source is None else self.means(source)[1]

    def probes(self, layer: str) -> list[Linear]:
        """A probe of that layer for each concept, fitted on the fitting rows."""
        if layer not in self._probes:
            blocks = encode(self.concepts, self.values[self.fitting])
            self._probes[layer] = probes.fit_probes(self.summaries[layer][self.fitting], blocks)
        return self._probes[layer]


def as_features(head: Head, answers: np.ndarray) -> np.ndarray:
    """The outputs, for a probe where there is no layer."""
    scores = answers[:, SCORE]
    return special.log_expit(scores) if head.kind == CLASSES else scores


def sample(labels: Labels, fits: bool, rng: np.random.Generator) -> np.ndarray:
    """The rows that have a label, in random order. Those in and out of `test` take turns.

    `fits` says that swaps or probes are to be fitted to them.
    """
    rows = rng.permutation(np.flatnonzero(~np.isnan(labels.values).all(axis=1)))
    sides, groups, test = {"": rows}, labels.groups, labels.test
    if test is not None:
        sides = {" in test=": rows[test[rows]], " outside test=": rows[~test[rows]]}
    least, least_groups = MIN_ROWS // len(sides), MIN_GROUPS // len(sides)
    for where, own in sides.items() if fits else ():
        if len(own) < least or len(np.unique(groups[own])) < least_groups:
            raise ValueError(
                f"There are {len(own)} rows with a label{where}, in {len(np.unique(groups[own]))} "
                f"groups. Give at least {least} rows in {least_groups} groups, and thousands for a "
                "usable result."
            )
    turns = np.concatenate([np.arange(len(own)) for own in sides.values()])
    return np.concatenate([*sides.values()])[np.argsort(turns, kind="stable")][:MOST_ROWS]


def run(passes: Passes, layers: Layers, labels: Labels, rows: np.ndarray, swaps: bool) -> Study:
    lengths = passes.x.lengths
    length = layers.tokens if lengths is None else float(lengths[rows].mean())
    swapped = (layers.source, *layers.asked) if swaps else ()
    wanted = [name for name, form in layers.forms.items() if form.tokens and name in swapped]
    banked = sum(layers.forms[name].width * length * _bank_rows(length) for name in wanted)
    rows = _within_memory(rows, layers, int(banked))
    concepts, values = labels.concepts, labels.values[rows]
    groups, known = pd.factorize(labels.groups[rows])[0], encode(concepts, values)
    test = np.zeros(len(rows), bool) if labels.test is None else labels.test[rows]
    fitting = ~test if test.any() else halves(groups)
    collectors = {name: _BankCollector(known, fitting, length) for name in wanted}
    collect = {name: collector.add for name, collector in collectors.items()}
    raw, summaries = passes.summaries(rows, layers.forms, layers.asked, collect)
    head = Head.of(raw, passes.model.declared, passes.model.options)
    passes, answers, middle = (
        dataclasses.replace(passes, head=head),
        head.answers(raw),
        layers.middle,
    )
    features = as_features(head, answers) if middle is None else summaries[middle]
    imputer = Imputer.of(middle, concepts, known, features, groups, ~test)
    blocks = imputer(concepts, known, features)
    kept = {name: collector.bank() for name, collector in collectors.items()}
    found = values, blocks, test, fitting, answers, summaries, kept, imputer
    return Study(passes, head, layers, concepts, rows, groups, labels.groups[rows], *found)


def _within_memory(rows: np.ndarray, layers: Layers, besides: int) -> np.ndarray:
    width = sum(form.width for form in layers.forms.values())
    room = (MAX_KEPT - besides) // max(width, 1)
    if room < min(len(rows), _LEAST_SAMPLE):
        raise ValueError(
            f"These layers are too wide: the limit of {MAX_KEPT:,} values has room for "
            f"{max(room, 0):,} rows of them. Name fewer layers, or narrower ones."
        )
    return rows[:room]
