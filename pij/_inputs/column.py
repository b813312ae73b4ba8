"""Whether a column is a number, a category, or nothing that a model should learn from."""

import dataclasses
import re

import numpy as np
import pandas as pd

from pij._inputs import stand_ins
from pij._inputs.fields import CATEGORICAL, CONTINUOUS
from pij._inputs.hints import Hints
from pij._inputs.parse_cells import Text
from pij._inputs.sheet import listed

MISSING, RARE = "(missing)", "(rare)"
MAX_CATEGORIES = 250
FEW = 20
_MAX_CODES = 12
_LEAST_ROWS = 5
_MUCH_POOLED = 0.1
_AMOUNT = {"age", "count", "cnt", "n", "num", "number", "quantity", "total", "years"}
_RANKING = {"rank", "ranks", "ranked", "ranking", "place", "placing", "position", "standing"}
_ROW_NUMBER = {"row", "rownames", "index", "line", "n", "no", "nr", "num", "number"}


@dataclasses.dataclass(frozen=True)
class Column:
    """A column as it was understood.

    Attributes:
        values: Places among `labels` [n], with -1 for missing; or numbers [n] with NaN for missing;
            or an array [n, ...]. None if it is left out.
        account: How it was read, in a few words.
        doubt: Why that may be wrong, if it may.
        stand_ins: Values that may stand for a missing one.
        origin: For dates, the day from which `values` count, in days since 1970.
        instead: If it is left out on a guess, the kind as which it could be used.
    """

    name: str
    values: np.ndarray | None
    account: str
    labels: tuple[str, ...] | None = None
    doubt: str | None = None
    stand_ins: tuple[float, ...] = ()
    origin: float = 0.0
    instead: str | None = None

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
    return Column(name, None, f"left out: {why}")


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
    kind, words, doubt = hints.kinds.get(name), {*_words(name)}, None
    if kind is None and whole and len(distinct) > FEW:
        named = _words(name)[-1] in ("id", "idx") or name.lower() in ("index", "key")
        if not is_target and (what := _identifier(name, present, distinct, named, labels_rows)):
            return taken_for(name, what, hints, CATEGORICAL if what == "an ID" else CONTINUOUS)
        kind = CATEGORICAL if named and not is_target else CONTINUOUS
        if kind == CONTINUOUS and not words & (_AMOUNT | _RANKING):
            doubt = _other_reading(name, distinct, counts, hints, is_target)
    if kind is None:
        coded = whole and not _AMOUNT & words and _are_codes(distinct, counts, is_target)
        kind = CATEGORICAL if coded or len(distinct) <= 2 else CONTINUOUS
    piles = () if hints.kinds.get(name) == CATEGORICAL else stand_ins.find(distinct, counts)
    if kind == CONTINUOUS:
        account = f"{'whole ' * whole}numbers, {ends(distinct)}"
        return Column(name, values, account, None, doubt, piles)
    index = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
    column = _categories(name, index, [f"{value:.15g}" for value in distinct], is_target)
    return dataclasses.replace(column, stand_ins=piles)


def ends(values: np.ndarray) -> str:
    return f"{values.min():.6g} to {values.max():.6g}" if len(values) else "none"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def _identifier(
    name: str, values: np.ndarray, distinct: np.ndarray, named: bool, labels_rows: bool
) -> str | None:
    """What many whole numbers are, if they only tell the rows apart."""
    words, each_once = {*_words(name)}, len(distinct) == len(values)
    if named and len(distinct) > min(len(values) / 10, MAX_CATEGORIES):
        return "an ID"
    if words & _RANKING:
        return None
    # A ranking has each number once too, but in no order.
    steps, gapless = np.diff(values), each_once and len(distinct) == np.ptp(distinct) + 1
    counts_up = (gapless or len(distinct) > 100) and np.mean(steps == 1) > 0.8
    so_named = labels_rows or "unnamed" in words or (gapless and words <= _ROW_NUMBER)
    if counts_up or (gapless and np.all(steps == -1)) or (each_once and so_named):
        return "a row number"
    return "probably an ID" if _is_serial(values, distinct) else None


def _other_reading(
    name: str, distinct: np.ndarray, counts: np.ndarray, hints: Hints, is_target: bool
) -> str | None:
    """A doubt about whole numbers that are read as numbers, and skip none."""
    if distinct[0] not in (0, 1) or len(distinct) != np.ptp(distinct) + 1:
        return None
    if counts.max() == 1 and not is_target:
        return (
            f"'{name}' has each number once, in no order, and was read as a ranking. If it numbers "
            f"the rows, {hints.to_leave_out(name)}; to confirm, {hints.to_read(name, CONTINUOUS)}."
        )
    if counts.min() >= _LEAST_ROWS and _all_common(counts):
        return (
            f"'{name}' has {len(distinct):,} whole numbers that are all common, and was read as a "
            f"number. If they are codes, {hints.to_read(name, CATEGORICAL)}; to confirm, "
            f"{hints.to_read(name, CONTINUOUS)}."
        )
    return None


def _all_common(counts: np.ndarray) -> bool:
    return bool(counts.min() > counts.mean() / 3)


def _is_serial(values: np.ndarray, distinct: np.ndarray) -> bool:
    rising = np.mean(np.diff(values) >= 0) > 0.75
    return bool(len(distinct) > 0.9 * len(values) and rising and distinct[0] >= 10_000)


def _are_codes(distinct: np.ndarray, counts: np.ndarray, is_target: bool) -> bool:
    """Codes run from 0 or 1 and are all in use, where a count thins out towards its top."""
    if is_target or not len(distinct):
        return len(distinct) <= FEW
    consecutive = distinct[0] in (0, 1) and np.ptp(distinct) + 1 == len(distinct) <= _MAX_CODES
    return bool(consecutive and _all_common(counts))


def _lower(cells: pd.Series) -> pd.Series:
    return cells.str.lower().str.removesuffix(".")


def spelt_alike(cells: pd.Series) -> pd.Series:
    """Without case or a final stop. Short codes keep theirs, as the genotypes Aa and AA differ."""
    lower = _lower(cells)
    return lower.where((cells.str.len() > 2).fillna(False) | lower.isin(["no"]), cells)


def of_text(name: str, text: Text, hints: Hints, is_target: bool) -> Column:
    stated, cells = name in hints.kinds, text.distinct.mask(text.missing)
    lower, keys = _lower(cells), cells if stated else spelt_alike(cells)
    group, _ = pd.factorize(lower + "\t" + keys, sort=True)
    index = group[text.index]
    counts = np.bincount(index[index >= 0], minlength=group.max() + 1)
    common = counts[counts >= _LEAST_ROWS].sum()
    remarks = len(counts) > 5 and text.distinct.str.fullmatch(r"(\S+ ){3,}\S+\.").mean() > 0.5
    if not stated and (remarks or (len(counts) > FEW and common < counts.sum() / 2)):
        wordy = cells.str.count(" ").mean() >= 1
        what = "free text" if wordy else "an ID, or text that seldom repeats"
        return taken_for(name, what, hints, CATEGORICAL)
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
    doubt = None
    if not is_target and len(labels) > FEW and np.sum(~kept) > 1:
        account += f"; the {np.sum(~kept):,} rarest are pooled"
        if (share := counts[~kept].sum() / counts.sum()) > _MUCH_POOLED:
            doubt = (
                f"The {np.sum(~kept):,} rarest values of '{name}', in {share:.0%} of its rows, "
                "were pooled as one, so nothing here says whether their differences matter."
            )
        index = np.where(index < 0, -1, np.where(kept, np.cumsum(kept) - 1, kept.sum())[index])
        labels = [labels[i] for i in np.flatnonzero(kept)] + [RARE]
    return Column(name, index.astype(np.int32), account, tuple(labels), doubt)
