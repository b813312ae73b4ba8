"""From the cells of a column to numbers, dates or text, with the missing ones marked."""

import dataclasses
import functools
import warnings

import numpy as np
import pandas as pd

from pij._tables.hints import Hints

_MISSING = ("na", "n/a", "nan", "null", "?", "#n/a", "<na>")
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


def _number_pattern(mark: str) -> str:
    gap = "[, ']" if mark == "." else "[. ']"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"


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
        index, distinct = pd.factorize(cells.astype("string[pyarrow]").fillna(""))
        tidied = pd.Series(distinct).str.strip()
        if tidied.str.contains(r"[^ -~]|  ").any():
            tidied = tidied.str.normalize("NFKC").str.split().str.join(" ").astype(tidied.dtype)
        return cls(tidied, index, hints)

    def _among(self, usual: tuple[str, ...]) -> np.ndarray:
        spellings = usual if self.hints.missing is None else self.hints.missing
        return self.distinct.str.lower().isin(["", *(s.lower() for s in spellings)]).to_numpy(bool)

    @functools.cached_property
    def missing(self) -> np.ndarray:
        """For each distinct cell."""
        return self._among(_MISSING)

    @functools.cached_property
    def missing_number(self) -> np.ndarray:
        return self._among(_MISSING + _MISSING_NUMBER)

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

    def numbers(self, mark: str) -> np.ndarray:
        """For each row; NaN where a cell is not a number."""
        cells = self._bare.where(self.is_number[mark], "nan")
        if mark == "," or cells.str.contains("[, '+]").any():
            cells = cells.str.replace(f"[^0-9eEna{mark}-]", "", regex=True).str.replace(",", ".")
        return cells.astype("double[pyarrow]").to_numpy(float, na_value=np.nan)[self.index]

    @property
    def is_date(self) -> bool:
        present = self.distinct[~self.missing]
        pattern = rf"(?:{_DATE})(?:[ t,].{{0,24}})?"
        return bool(len(present) and present.str.lower().str.fullmatch(pattern).mean() > 0.9)

    def dates(self) -> pd.Series | None:
        """For each row, or None if they cannot be read in just one way."""
        cells = self.distinct.mask(self.missing)
        year_first = cells.dropna().str.match(r"\d{4}").all()
        found = []
        for options in [{"format": "ISO8601"}] if year_first else [{}, {"dayfirst": True}]:
            with warnings.catch_warnings(action="ignore"):
                found.append(pd.to_datetime(cells, errors="coerce", utc=True, **options))
        whole = [dates for dates in found if dates.count() == cells.count()]
        return whole[0].iloc[self.index] if whole and whole[0].equals(whole[-1]) else None
