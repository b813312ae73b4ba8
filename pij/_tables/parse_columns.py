"""Reads the columns of a sheet, whatever type they were stored in."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from pandas.api import types

from pij._inputs.fields import CATEGORICAL, CONTINUOUS, as_array, check_finite
from pij._tables.column import Column, left_out, of_numbers, of_text
from pij._tables.hints import Hints
from pij._tables.parse_cells import Text
from pij._tables.sheet import Sheet


@dataclasses.dataclass(frozen=True)
class Columns:
    """A sheet, and the user's word on it."""

    sheet: Sheet
    hints: Hints

    def read(self, name: str, is_target: bool = False) -> Column:
        column = self._read(name, is_target)
        if column.values is None or column.values.ndim > 1:
            return column
        missing = column.missing
        if missing.all():
            return left_out(name, "empty")
        if not missing.any() and np.all(column.values == column.values[0]):
            return left_out(name, "constant")
        if missing.any() and not is_target:
            done = "marked as such" if column.labels is None else "a category of their own"
            account = f"{column.account}; {missing.sum():,} missing, {done}"
            return dataclasses.replace(column, account=account)
        return column

    def _read(self, name: str, is_target: bool) -> Column:
        cells, kind = self.sheet.cells[name], self.hints.kinds.get(name)
        if isinstance(cells, np.ndarray):
            array = as_array(name, cells)
            if array.dtype.kind == "U" or kind == CATEGORICAL:
                raise ValueError(f"'{name}' has several values in a row, so they must be numbers.")
            check_finite(name, array, self.sheet.places)
            return Column(name, array, f"arrays of shape {array.shape[1:]}")
        if types.is_datetime64_any_dtype(cells) and kind != CATEGORICAL:
            return self._days(name, pd.to_datetime(cells, utc=True), is_target)
        if types.is_numeric_dtype(cells) and not types.is_bool_dtype(cells):
            if types.is_complex_dtype(cells):
                raise ValueError(f"'{name}' holds complex numbers. Give real ones.")
            return self._numbers(name, cells.to_numpy(float, na_value=np.nan), is_target)
        if cells.dtype == object and cells.map(types.is_list_like).any():
            raise ValueError(
                f"'{name}' holds lists that are missing or differ in length. Make them alike, or "
                f"{self.hints.to_leave_out(name)}."
            )
        text = Text.of(cells, self.hints)
        if isinstance(cells.dtype, pd.CategoricalDtype) and kind is None:
            hints = dataclasses.replace(self.hints, kinds={name: CATEGORICAL})
            return of_text(name, text, hints, is_target)
        if text.marks:
            return self._numbers(name, text.numbers(self._mark(name, text)), is_target)
        if kind == CATEGORICAL:
            return of_text(name, text, self.hints, is_target)
        if text.is_date:
            return self._days(name, text.dates() if kind or is_target else None, is_target)
        doubt = self._check_strays(name, text)
        column = of_text(name, text, self.hints, is_target)
        return dataclasses.replace(column, doubt=doubt) if doubt else column

    def _numbers(self, name: str, values: np.ndarray, is_target: bool) -> Column:
        if self.hints.missing:
            stand_ins = pd.to_numeric(pd.Series(self.hints.missing), errors="coerce").dropna()
            values = np.where(np.isin(values, stand_ins), np.nan, values)
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise ValueError(
                f"'{name}' holds infinity in {self.sheet.place(row)}. If that means a missing "
                f"value, {self.hints.to_miss(str(values[row]))}."
            )
        return of_numbers(name, values, self.hints, is_target)

    def _days(self, name: str, dates: pd.Series | None, is_target: bool) -> Column:
        if name not in self.hints.kinds and not is_target:
            return left_out(name, "dates")
        if dates is None:
            raise ValueError(
                f"The dates in '{name}' can be read in two ways, or in none. Write them as "
                "YYYY-MM-DD."
            )
        days = (dates - dates.min()) / pd.Timedelta(days=1)
        account = f"dates, as days since {str(dates.min())[:10]}"
        return Column(name, days.to_numpy(float, na_value=np.nan), account)

    def _mark(self, name: str, text: Text) -> str:
        """The decimal mark. Where the column leaves it open, as 1,234 does, the others decide."""
        marked = text.distinct[text.distinct.str.contains("[.,]") & text.is_number[text.marks[0]]]
        if len(text.marks) == 1 or marked.empty:
            return text.marks[0]
        if len(self._certain_marks) == 1:
            return next(iter(self._certain_marks))
        if "." in marked.iloc[0] and self.sheet.separator != ";":
            return "."
        advice = self.hints.to_mark_decimals
        raise ValueError(
            f"'{name}' holds '{marked.iloc[0]}', whose mark may set off decimals or thousands. "
            + advice
        )

    @functools.cached_property
    def _certain_marks(self) -> set[str]:
        series = [cells for cells in self.sheet.cells.values() if isinstance(cells, pd.Series)]
        texts = [cells for cells in series if not types.is_numeric_dtype(cells)]
        return {Text.of(cells, self.hints).marks for cells in texts} & {".", ","}

    def _check_strays(self, name: str, text: Text) -> str | None:
        """Refuses numbers with a few cells of text among them, and doubts an even mixture."""
        hints, rows = self.hints, np.bincount(text.index)
        is_number = max(text.is_number.values(), key=lambda found: rows[found].sum())
        stray = ~is_number & ~text.missing_number
        if not stray.any():
            return None
        share = rows[is_number].sum() / rows[is_number | stray].sum()
        first = np.flatnonzero(stray[text.index])[0]
        cell, place = text.distinct[text.index[first]][:40], self.sheet.place(first)
        mostly = is_number.sum() > 5 and (share >= 0.95 or (share >= 0.5 and stray.sum() <= 2))
        if mostly or name in hints.kinds:
            skip = f", or pass --skip-lines {self.sheet.places[first]}" * (
                self.sheet.unit == "line"
            )
            raise ValueError(
                f"'{name}' is read as numbers, but {place} holds '{cell}'. Correct it{skip}. If it "
                f"means a missing value, {hints.to_miss(cell)}; if the column is not numbers, "
                f"{hints.to_read(name, CATEGORICAL)}."
            )
        if share < 0.25 or is_number.sum() <= 5:
            return None
        return (
            f"'{name}' mixes numbers with text, such as '{cell}' in {place}, and was not read as "
            f"numbers. If it should be, correct those cells and {hints.to_read(name, CONTINUOUS)}."
        )
