"""Whether whole numbers are an amount, the codes of some categories, or labels of the rows.

The evidence is a column's name and its values. Its container and its storage type have no say.
"""

import re
from typing import NamedTuple

import numpy as np

FEW = 20  # Values. So few lose nothing as categories.
LEAST_ROWS = 5  # A value with fewer is rare.
MAX_CLASSES = 1000
_MOST_BY_FREQUENCY = 100  # More values that get steadily rarer are a count, and not classes.
_AMOUNT = {"age", "count", "cnt", "n", "num", "number", "quantity", "total", "years"}
_AMOUNT |= {"amount", "cost", "price"}
_DECISION = {"class", "label", "decision", "decisions", "pred", "prediction", "predicted"}
_RANKING = {"rank", "ranks", "ranked", "ranking", "place", "placing", "position", "standing"}
_ROW_NUMBER = {"row", "rownames", "index", "line", "n", "no", "nr", "num", "number"}


class Guess(NamedTuple):
    """Whether they are categories, and whether the other reading is plausible too."""

    codes: bool
    doubtful: bool = False


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]


def is_named_as_id(name: str) -> bool:
    return _words(name)[-1] in ("id", "idx") or name.lower() in ("index", "key")


def identifier(name: str, values: np.ndarray, count: int, labels_rows: bool) -> str | None:
    """What `count` different whole numbers are, if they only tell the rows apart.

    Args:
        labels_rows: Whether the column stands where row labels do: first, and with no name.
    """
    words, each_once = {*_words(name)}, count == len(values)
    if count <= FEW or words & _RANKING:
        return None
    # A ranking has each number once too, but in no order.
    steps, gapless = np.diff(values), each_once and count == np.ptp(values) + 1
    seldom_repeats = count > max(100, len(values) / LEAST_ROWS)  # As where files were joined.
    counts_up = (gapless or seldom_repeats) and np.mean(steps == 1) > 0.8
    so_named = labels_rows or "unnamed" in words or (gapless and words <= _ROW_NUMBER)
    if counts_up or (gapless and np.all(steps == -1)) or (each_once and so_named):
        return "a row number"
    serial = count > 0.9 * len(values) and np.mean(steps >= 0) > 0.75 and values.min() >= 10_000
    return "probably an ID" if serial else None


def guess(name: str, distinct: np.ndarray, counts: np.ndarray, is_target: bool) -> Guess:
    """Tells codes from amounts, for sorted values that each have `counts` rows.

    A target is often a model's decisions, so it is classes unless there is evidence of an amount.
    Any other column is an amount unless there is evidence of codes.
    """
    words, size = {*_words(name)}, len(distinct)
    if size <= 2:
        return Guess(True)
    repeats, ordered = counts.mean() >= LEAST_ROWS, size > FEW and _neighbours_are_alike(counts)
    if size > MAX_CLASSES:
        return Guess(False, not is_target and repeats and not ordered and distinct[0] in (0, 1))
    if is_named_as_id(name) or _words(name)[-1] in _DECISION:
        return Guess(True, ordered)
    if words & _AMOUNT or (size > FEW and words & _RANKING):
        return Guess(False)
    dense = size >= 0.8 * (np.ptp(distinct) + 1)
    numbered = bool(dense and distinct[0] in (0, 1))
    if size <= FEW:
        thins_out = counts[-1] < LEAST_ROWS and counts[-2:].max() < counts.mean() / 3
        return Guess(is_target or (numbered and not thins_out))
    in_range = bool(distinct[0] >= -1 and distinct[-1] <= MAX_CLASSES)
    like_indices = bool(in_range and distinct[0] <= FEW)
    if not is_target:
        like_codes = bool(dense and counts.mean() >= 2 and not ordered)
        doubtful = like_codes or (like_indices and not ordered) or (numbered and counts.max() == 1)
        return Guess(like_codes and numbered, bool(doubtful))
    # Amounts that span a wide range repeat only where they were rounded.
    rounded = np.mean(distinct % 5 == 0) > 0.5
    scattered = rounded or not (repeats or like_indices)
    by_frequency = numbered and size <= _MOST_BY_FREQUENCY and counts.argmax() <= 1
    if by_frequency or not (ordered or scattered or distinct[0] < -1):
        return Guess(True, ordered or not numbered)
    return Guess(False, in_range)


def _neighbours_are_alike(counts: np.ndarray) -> bool:
    """Whether a histogram is smooth, as an amount's is.

    Codes are numbered arbitrarily, so their k counts are exchangeable. Each serial correlation of
    those then has a standard error of about 1 / √k (Wald and Wolfowitz, 1943). We sum the lags up
    to k / 10, since amounts heap on round values, and ask for 3 standard errors of that sum.
    """
    if np.ptp(counts) <= 1:  # Dealt out in turn.
        return False
    centred = np.log(counts) - np.log(counts).mean()  # So that one spike does not decide.
    lags = range(1, len(counts) // 10 + 1)
    summed = sum(centred[lag:] @ centred[:-lag] for lag in lags) / (centred @ centred)
    return bool(summed > 3 * np.sqrt(len(lags) / len(counts)))
