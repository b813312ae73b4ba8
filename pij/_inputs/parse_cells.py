"""From the cells of a column to numbers, dates, durations or text, with the missing ones marked."""

import dataclasses
import functools
import warnings

import numpy as np
import pandas as pd

from pij._inputs.hints import Hints

USUALLY_MISSING = ("na", "n/a", "nan", "null", "?", "#n/a", "<na>")
# Among text these can be real answers.
_MISSING_NUMBER = ("none", "-", "--", "–", "—", ".", "..", "#div/0!", "#value!", "#num!", "#ref!")
_UNIT = r"^[$€£¥] ?| ?[%€°]$| [^\d\s][^\s]{0,7}$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d\d?[-/.]\d\d?[-/.]\d{4}",
        r"\d\d?[-/]\d\d?[-/]\d\d",
        rf"\d\d?[-. ]+{_MONTH}[-,. ]+\d\d(?:\d\d)?",
        rf"{_MONTH}[. ]+\d\d?,? \d{{4}}",
    ]
)
_CLOCK = r"-?(?:\d+ days?,? )?\+?\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?|-?\d+ days?"
_ISO_DURATION = r"-?P(?:\d+D(?:T[\d.HMS]+)?|T[\d.HMS]+)"
_SPANS = r"(?:\d+(?:\.\d+)? ?(?:days?|d|hours?|hr|h|minutes?|min|ms|m|seconds?|sec|s) ?)+"
_EXACT_DIGITS = 15  # A float holds so many.
_MANY_SPANS = 20  # Fewer may be categories: "20s" and "30s", or "3m" and "6m" for months.


def _number_pattern(mark: str) -> str:
    gap = "[, ']" if mark == "." else "[. ']"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


def _to_float(cells: pd.Series, mark: str) -> np.ndarray:
    """Each cell is a number with that decimal mark, or "nan"."""
    if mark == "," or cells.str.contains("[, '+]").any():
        cells = cells.str.replace(f"[^0-9eEna{mark}-]", "", regex=True).str.replace(",", ".")
    return cells.astype("double[pyarrow]").to_numpy(float, na_value=np.nan)


def _each_as_number(cells: pd.Series, mark: str) -> np.ndarray:
    cells = cells.str.replace("−", "-")
    return _to_float(cells.where(cells.str.fullmatch(_number_pattern(mark)), "nan"), mark)


def sentinel_values(hints: Hints) -> np.ndarray:
    """The numbers that the user has said stand for a missing cell."""
    if not hints.missing:
        return np.zeros(0)
    said = pd.Series(hints.missing, dtype="string[pyarrow]").str.strip()
    first, second = (_each_as_number(said, m) for m in (",." if hints.decimal == "," else ".,"))
    infinite = pd.to_numeric(said.astype(object), errors="coerce").to_numpy(float)
    values = np.where(np.isnan(first), np.where(np.isnan(second), infinite, second), first)
    return values[~np.isnan(values)]


@dataclasses.dataclass(frozen=True)
class Text:
    """A column of text. Work is done once for each distinct cell.

    Attributes:
        distinct: The cells, tidied. Two may have become equal.
        index: For each row, its place among those.
    """

    distinct: pd.Series
    index: np.ndarray
    hints: Hints

    @classmethod
    def of(cls, cells: pd.Series, hints: Hints) -> "Text":
        if cells.dtype == bool:  # Quicker than spelling out every row.
            index, distinct = pd.factorize(cells)
            return cls(pd.Series(distinct).astype("string[pyarrow]"), index, hints)
        index, distinct = pd.factorize(cells.astype("string[pyarrow]").fillna(""))
        tidied = pd.Series(distinct).str.strip()
        if tidied.str.contains(r"[^ -~]|  ").any():
            tidied = tidied.str.normalize("NFKC").str.split().str.join(" ").astype(tidied.dtype)
        return cls(tidied, index, hints)

    @classmethod
    def verbatim(cls, cells: pd.Series, hints: Hints) -> "Text":
        """Nothing is tidied, and only an empty cell is missing."""
        index, distinct = pd.factorize(cells.astype("string[pyarrow]").fillna(""))
        return cls(pd.Series(distinct), index, dataclasses.replace(hints, missing=[""]))

    def _among(self, usual: tuple[str, ...]) -> np.ndarray:
        """A number that is said to be missing adds to the usual spellings. Text replaces them."""
        said, values = self.hints.missing or (), sentinel_values(self.hints)
        spellings = [*said, *usual] if len(values) == len(said) else said
        found = self.distinct.str.lower().isin(["", *(s.lower() for s in spellings)]).to_numpy(bool)
        if len(values):
            # "1,000" waits until the whole column has settled its mark.
            point, comma = (_each_as_number(self.distinct, mark) for mark in ".,")
            either = np.fmin(point, comma)
            found = found | (np.isin(either, values) & (either == np.fmax(point, comma)))
        return found

    @functools.cached_property
    def missing(self) -> np.ndarray:
        """Whether each distinct cell is a spelling of a missing one."""
        return self._among(USUALLY_MISSING)

    @functools.cached_property
    def missing_number(self) -> np.ndarray:
        return self._among(USUALLY_MISSING + _MISSING_NUMBER)

    @functools.cached_property
    def _bare(self) -> pd.Series:
        """Without a unit that every cell shares."""
        cells = self.distinct.str.replace("−", "-")
        present = cells[~self.missing_number]
        if present[:1].str.contains(_UNIT).any() and present.str.contains(_UNIT).all():
            units = present.str.replace(r"[-+\d.,' ]", "", regex=True)
            return cells.str.replace(_UNIT, "", regex=True) if units.nunique() == 1 else cells
        return cells

    @functools.cached_property
    def is_number(self) -> dict[str, np.ndarray]:
        """Decimal mark -> for each distinct cell, whether it is then a number."""
        present = ~self.missing_number
        return {
            mark: self._bare.str.fullmatch(_number_pattern(mark)).to_numpy(bool) & present
            for mark in self.hints.decimal or ".,"
        }

    @functools.cached_property
    def marks(self) -> str:
        """The decimal marks with which every cell is a number or missing."""
        missing = self.missing_number
        return "".join(m for m, ok in self.is_number.items() if ok.any() and (ok | missing).all())

    def are_numeric_ids(self, said_to_be: bool) -> bool:
        """Whether they are numerals that would be merged as numbers, or changed if they are IDs."""
        if not said_to_be and self.distinct[:100].str.contains(r"[0-9][.,]").any():
            return False  # Spares a look at every cell of a column of fractions.
        cells = self.distinct[~self.missing].drop_duplicates()
        if (
            said_to_be
            and self.marks
            and len(cells) > pd.Series(self.numbers(self.marks[0])).nunique()
        ):
            return True
        if not (len(cells) and cells.str.fullmatch(r"-?[0-9]+").all()):
            return False
        padded = cells.str.match("0[0-9]").any()
        merged = padded and cells.str.lstrip("0").duplicated().any()
        return bool(cells.str.len().max() > _EXACT_DIGITS or merged or (padded and said_to_be))

    def numbers(self, mark: str) -> np.ndarray:
        """Each row's number, or NaN where a cell is not a number."""
        return _to_float(self._bare.where(self.is_number[mark], "nan"), mark)[self.index]

    def seconds(self) -> np.ndarray | None:
        """Each row's seconds, if every cell is a duration or missing. 12:30 is 750 seconds."""
        cells = self.distinct[~self.missing_number]
        forms = [_CLOCK, _ISO_DURATION, *([_SPANS] if len(cells) > _MANY_SPANS else [])]
        if not (len(cells) and cells.str.fullmatch("|".join(forms)).all()):
            return None
        cells = cells.str.replace(r"^(-?)(\d+:\d\d(?:\.\d+)?)$", r"\g<1>0:\2", regex=True)
        found = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
        return None if found.hasnans else found.reindex(self.distinct.index).to_numpy()[self.index]

    @property
    def has_several_numbers(self) -> bool:
        return bool(self.distinct.str.fullmatch(r"[-+\d.e]+( [-+\d.e]+){2,}").mean() > 0.5)

    @property
    def is_date(self) -> bool:
        present = self.distinct[~self.missing]
        pattern = rf"(?:{_DATE})(?:[ t,].{{0,24}})?"
        return bool(len(present) and present.str.lower().str.fullmatch(pattern).mean() > 0.9)

    def dates(self) -> pd.Series | None:
        """Each row's date, or None if they cannot be read in just one way."""
        cells = self.distinct.mask(self.missing)
        year_first = cells.dropna().str.match(r"\d{4}").all()
        found = []
        for options in [{"format": "ISO8601"}] if year_first else [{}, {"dayfirst": True}]:
            with warnings.catch_warnings(action="ignore"):
                found.append(pd.to_datetime(cells, errors="coerce", utc=True, **options))
        whole = [dates for dates in found if dates.count() == cells.count()]
        return whole[0].iloc[self.index] if whole and whole[0].equals(whole[-1]) else None
