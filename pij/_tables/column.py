"""Whether a column is a number, a category, or nothing that a model should learn from."""

import dataclasses
import re

import numpy as np
import pandas as pd

from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._tables.hints import Hints
from pij._tables.parse_cells import Text
from pij._tables.sheet import listed

MISSING, RARE = "(missing)", "(rare)"
MAX_CATEGORIES = 250
_FEW = 20
_MAX_CODES = 12
_LEAST_ROWS = 5
_AMOUNT = {"age", "count", "cnt", "n", "num", "number", "quantity", "total", "years"}


@dataclasses.dataclass(frozen=True)
class Column:
    """A column as it was understood.

    Attributes:
        values: Places among `labels` [n], with -1 for missing; or numbers [n] with NaN for missing;
            or an array [n, ...]. None if it is left out.
        account: How it was read, in a few words.
        doubt: Why that may be wrong, if it may.
    """

    name: str
    values: np.ndarray | None
    account: str
    labels: tuple[str, ...] | None = None
    doubt: str | None = None

    @property
    def kind(self) -> str:
        return CONTINUOUS if self.labels is None else CATEGORICAL

    @property
    def data(self) -> np.ndarray:
        """The values of a column that is in use."""
        assert self.values is not None
        return self.values

    @property
    def missing(self) -> np.ndarray:
        if self.labels is not None:
            return self.data < 0
        return np.isnan(self.data) if self.data.ndim == 1 else np.zeros(len(self.data), bool)


def left_out(name: str, why: str, doubt: str | None = None) -> Column:
    return Column(name, None, f"left out: {why}", doubt=doubt)


def of_numbers(name: str, values: np.ndarray, hints: Hints, is_target: bool) -> Column:
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    whole = np.array_equal(distinct, np.round(distinct))
    kind = hints.kinds.get(name)
    if kind is None and whole and len(distinct) > _FEW and not is_target:
        named = _words(name)[-1] in ("id", "idx") or name.lower() in ("index", "key")
        if named and len(distinct) > min(len(present) / 10, MAX_CATEGORIES):
            return left_out(name, "an ID")
        if _numbers_the_rows(present, distinct):
            return left_out(name, "a row number")
        if _is_serial(present, distinct):
            doubt = (
                f"'{name}' was taken for an ID and left out, because its whole numbers seldom "
                f"repeat and mostly rise. To use it, {hints.to_read(name, CONTINUOUS)}."
            )
            return left_out(name, "probably an ID", doubt)
        kind = CATEGORICAL if named else CONTINUOUS
    if kind is None:
        coded = whole and not _AMOUNT & {*_words(name)} and _are_codes(distinct, counts, is_target)
        kind = CATEGORICAL if coded or len(distinct) <= 2 else CONTINUOUS
    if kind == CONTINUOUS:
        ends = f"{distinct[0]:.6g} to {distinct[-1]:.6g}" if len(distinct) else "none"
        return Column(name, values, f"{'whole ' * whole}numbers, {ends}")
    index = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
    return _categories(name, index, [f"{value:.15g}" for value in distinct], is_target)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def _numbers_the_rows(values: np.ndarray, distinct: np.ndarray) -> bool:
    each_once = len(distinct) == len(values) == np.ptp(distinct) + 1
    return bool(each_once or (len(distinct) > 100 and np.mean(np.diff(values) == 1) > 0.8))


def _is_serial(values: np.ndarray, distinct: np.ndarray) -> bool:
    rising = np.mean(np.diff(values) >= 0) > 0.75
    return bool(len(distinct) > 0.9 * len(values) and rising and distinct[0] >= 10_000)


def _are_codes(distinct: np.ndarray, counts: np.ndarray, is_target: bool) -> bool:
    """Codes run from 0 or 1 and are all in use, where a count thins out towards its top."""
    if is_target or not len(distinct):
        return len(distinct) <= _FEW
    consecutive = distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct) <= _MAX_CODES
    return bool(consecutive and counts.min() > counts.mean() / 3)


def of_text(name: str, text: Text, hints: Hints, is_target: bool) -> Column:
    stated, cells = name in hints.kinds, text.distinct.mask(text.missing)
    # Short codes can differ in case alone, as the genotypes Aa and AA do.
    lower = cells.str.lower().str.removesuffix(".")
    is_word = (text.distinct.str.len() > 2).to_numpy(bool) | lower.isin(["no"]).to_numpy(bool)
    keys = cells if stated else lower.where(is_word, cells)
    group, _ = pd.factorize(lower + "\t" + keys, sort=True)
    index = group[text.index]
    counts = np.bincount(index[index >= 0], minlength=group.max() + 1)
    common = counts[counts >= _LEAST_ROWS].sum()
    remarks = len(counts) > 5 and text.distinct.str.fullmatch(r"(\S+ ){3,}\S+\.").mean() > 0.5
    if not stated and (remarks or (len(counts) > _FEW and common < counts.sum() / 2)):
        wordy = cells.str.count(" ").mean() >= 1
        return left_out(name, "free text" if wordy else "an ID, or text that seldom repeats")
    spelt = pd.DataFrame({"cell": cells, "group": group, "rows": np.bincount(text.index)}).dropna()
    usual = spelt.sort_values("rows", ascending=False, kind="stable").drop_duplicates("group")
    column = _categories(name, index, usual.sort_values("group")["cell"].tolist(), is_target)
    if cells.nunique() > len(counts):
        return dataclasses.replace(
            column, account=f"{column.account}; case and final stops ignored"
        )
    if not stated and lower.nunique() < len(counts):
        doubt = (
            f"'{name}' has short values that differ only in letter case, and they were kept apart. "
            f"Spell them alike, or {hints.to_read(name, CATEGORICAL)} to confirm it."
        )
        return dataclasses.replace(column, doubt=doubt)
    return column


def _categories(name: str, index: np.ndarray, labels: list[str], is_target: bool) -> Column:
    account = f"{len(labels):,} {'classes' if is_target else 'categories'}: {listed(labels, 4)}"
    counts = np.bincount(index[index >= 0], minlength=len(labels))
    kept = np.zeros(len(labels), bool)
    kept[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]] = True
    kept &= counts >= _LEAST_ROWS
    if not is_target and len(labels) > _FEW and np.sum(~kept) > 1:
        account += f"; the {np.sum(~kept):,} rarest are pooled"
        index = np.where(index < 0, -1, np.where(kept, np.cumsum(kept) - 1, kept.sum())[index])
        labels = [labels[i] for i in np.flatnonzero(kept)] + [RARE]
    return Column(name, index.astype(np.int32), account, tuple(labels))
