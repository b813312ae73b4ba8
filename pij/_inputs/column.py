"""Whether a column is a number, a category, or nothing that a model should learn from."""

import dataclasses

import numpy as np
import pandas as pd

from pij._inputs import sentinels, whole_numbers
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.parse_cells import Text
from pij._inputs.sheet import listed
from pij._inputs.whole_numbers import FEW, LEAST_ROWS

MISSING, RARE = "(missing)", "(rare)"
CONSTANT, FREE_TEXT = "constant", "free text"  # Two reasons to leave a column out.
_MOST_UNPOOLED = 250
_MUCH_POOLED = 0.1
# One word with a digit or an underscore in it, or with a capital after a small letter.
_LIKE_AN_ID = r"\S*(?:[0-9_]|[a-z][A-Z])\S*"


@dataclasses.dataclass(frozen=True)
class Column:
    """A column as it was understood.

    Attributes:
        values: Places among `labels` [n], with -1 for missing; or numbers [n] with NaN for missing;
            or an array [n, ...]. None if it is left out.
        account: How it was read, in a few words.
        doubt: Why that may be wrong, if it may.
        sentinels: Values that may stand for a missing one.
        origin: For dates, the day from which `values` count, in days since 1970.
        unused: Why it is left out, if it is.
        instead: If it is left out on a guess, the kind as which it could be used.
        unpooled: If its rare categories are pooled, `values` as they were before.
    """

    name: str
    values: np.ndarray | None
    account: str
    labels: tuple[str, ...] | None = None
    doubt: str | None = None
    sentinels: tuple[float, ...] = ()
    origin: float = 0.0
    unused: str | None = None
    instead: str | None = None
    unpooled: np.ndarray | None = None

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


def left_out(name: str, why: str) -> Column:
    return Column(name, None, f"left out: {why}", unused=why)


def taken_for(name: str, what: str, hints: Hints, kind: str = CONTINUOUS) -> Column:
    """A column that is left out on a guess. `kind` is how it might be used instead."""
    doubt = (
        f"'{name}' was left out as {what}, so nothing here says whether it matters. To use it, "
        f"{hints.to_read(name, kind)}; to confirm, {hints.to_leave_out(name)}."
    )
    return dataclasses.replace(left_out(name, what), doubt=doubt, instead=kind)


def of_numbers(
    name: str, values: np.ndarray, hints: Hints, is_target: bool, labels_rows: bool = False
) -> Column:
    """`labels_rows` says that it stands where row labels do: first, with no name of its own."""
    present = values[~np.isnan(values)]
    distinct, counts = np.unique(present, return_counts=True)
    whole = np.array_equal(distinct, np.round(distinct))
    kind, doubt = hints.kinds.get(name), None
    if kind is None and counts.tolist() == [len(values)]:
        kind = CONTINUOUS  # A constant, which later rows need not share.
    if kind is None and whole:
        if not is_target and _is_mere_id(name, counts):
            return taken_for(name, "an ID", hints, CATEGORICAL)
        what = whole_numbers.identifier(name, present, len(distinct), labels_rows)
        if not is_target and what:
            return taken_for(name, what, hints)
        guess = whole_numbers.guess(name, distinct, counts, is_target)
        kind = CATEGORICAL if guess.codes else CONTINUOUS
        doubt = _other_reading(name, kind, counts, hints, is_target) if guess.doubtful else None
    elif kind is None:
        kind = CATEGORICAL if len(distinct) <= 2 else CONTINUOUS
    piles = () if hints.kinds.get(name) == CATEGORICAL else sentinels.find(distinct, counts)
    if kind == CONTINUOUS:
        account = f"{'whole numbers' if whole else 'numbers'}, {ends(distinct)}"
        return Column(name, values, account, None, doubt, piles)
    index = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
    column = _categories(name, index, [f"{value:.15g}" for value in distinct], is_target)
    return dataclasses.replace(column, doubt=doubt, sentinels=piles)


def ends(values: np.ndarray) -> str:
    return f"{values.min():.6g} to {values.max():.6g}" if len(values) else "none"


def _is_mere_id(name: str, counts: np.ndarray) -> bool:
    """Whether it is named as an ID, and has too many values to learn anything about each."""
    most = np.clip(counts.sum() / 10, FEW, _MOST_UNPOOLED)
    return whole_numbers.is_named_as_id(name) and len(counts) > most


def _other_reading(name: str, kind: str, counts: np.ndarray, hints: Hints, is_target: bool) -> str:
    confirm = f"to confirm, {hints.to_read(name, kind)}."
    if counts.max() == 1 and not is_target:
        return (
            f"'{name}' has each number once, in no order, and was read as a ranking. If it numbers "
            f"the rows, {hints.to_leave_out(name)}; {confirm}"
        )
    seen = f"'{name}' has {len(counts):,} different whole numbers, and was read as"
    if kind == CONTINUOUS:
        return f"{seen} a number. If they are codes, {hints.to_read(name, CATEGORICAL)}; {confirm}"
    read = "classes" if is_target else "categories"
    return f"{seen} {read}. If they are amounts, {hints.to_read(name, CONTINUOUS)}; {confirm}"


def _lower(cells: pd.Series) -> pd.Series:
    return cells.str.lower().str.removesuffix(".")


def spelt_alike(cells: pd.Series) -> pd.Series:
    """Words without case or a final stop. IDs keep theirs, as do short codes: Aa is not AA."""
    lower = _lower(cells)
    word = (cells.str.len() > 2) & ~cells.str.fullmatch(_LIKE_AN_ID)
    return lower.where(word.fillna(False) | lower.isin(["no"]), cells)


def of_text(name: str, text: Text, hints: Hints, is_target: bool, typed: bool = False) -> Column:
    """`typed` says that the container has a type for categories, and the column is of it."""
    stated, cells = name in hints.kinds, text.distinct.mask(text.missing)
    named_id, sure = whole_numbers.is_named_as_id(name), stated or typed
    ids = named_id or cells.dropna().str.fullmatch(_LIKE_AN_ID).sum() > cells.count() / 2
    lower, keys = _lower(cells), cells if sure or ids else spelt_alike(cells)
    group, _ = pd.factorize(lower + "\t" + keys, sort=True)
    index = group[text.index]
    counts = np.bincount(index[index >= 0], minlength=group.max() + 1)
    common = counts[counts >= LEAST_ROWS].sum()
    remarks = len(counts) > 5 and text.distinct.str.fullmatch(r"(\S+ ){3,}\S+\.").mean() > 0.5
    wordy = cells.str.count(" ").mean() >= 1
    # Codes that most rows share with another can be used, and their credit would go to the rest.
    shared = counts[counts > 1].sum() > len(index) / 2 and not wordy
    if not sure and (remarks or (len(counts) > FEW and common < counts.sum() / 2 and not shared)):
        what = FREE_TEXT if wordy else "an ID, or text that seldom repeats"
        return taken_for(name, what, hints, CATEGORICAL)
    if not (stated or is_target) and _is_mere_id(name, counts):
        return taken_for(name, "an ID", hints, CATEGORICAL)
    spelt = pd.DataFrame({"cell": cells, "group": group, "rows": np.bincount(text.index)}).dropna()
    usual = spelt.sort_values("rows", ascending=False, kind="stable").drop_duplicates("group")
    column = _categories(name, index, usual.sort_values("group")["cell"].tolist(), is_target)
    if not (stated or is_target or named_id):
        column = _pooled(column, counts)
    account, doubts = column.account, [column.doubt]
    if cells.nunique() > len(counts):
        account += "; case and final stops ignored"
    if is_target and cells.count() > len(counts):  # A model's decisions are spelt with care.
        doubts.append(
            f"Classes of '{name}' that differ only in case, spaces or a final stop were merged. "
            f"To keep them apart, {hints.to_read(name, CATEGORICAL)}."
        )
    if not (sure or named_id) and lower.nunique() < len(counts):
        doubts.append(
            f"'{name}' has codes or short values that differ only in letter case, and they were "
            f"kept apart. Spell them alike, or {hints.to_read(name, CATEGORICAL)} to confirm it."
        )
    return dataclasses.replace(
        column, account=account, doubt=" ".join(filter(None, doubts)) or None
    )


def _categories(name: str, index: np.ndarray, labels: list[str], is_target: bool) -> Column:
    account = f"{len(labels):,} {'classes' if is_target else 'categories'}: {listed(labels, 4)}"
    return Column(name, index.astype(np.int32), account, tuple(labels))


def _pooled(column: Column, counts: np.ndarray) -> Column:
    """With the rarest of many categories as one."""
    kept = np.zeros(len(counts), bool)
    kept[np.argsort(-counts, kind="stable")[:_MOST_UNPOOLED]] = True
    kept &= counts >= LEAST_ROWS
    rare, share, doubt = np.sum(~kept), counts[~kept].sum() / max(counts.sum(), 1), None
    if len(counts) <= FEW or rare <= 1:
        return column
    if share > _MUCH_POOLED:
        doubt = (
            f"The {rare:,} rarest values of '{column.name}', in {share:.0%} of its rows, were "
            "pooled as one, so only `reliance` says whether their differences matter."
        )
    places = np.array([*np.where(kept, np.cumsum(kept) - 1, kept.sum()), -1], np.int32)
    labels = (*(label for label, keep in zip(column.labels or (), kept, strict=True) if keep), RARE)
    account = f"{column.account}; the {rare:,} rarest are pooled"
    return Column(column.name, places[column.data], account, labels, doubt, unpooled=column.data)
