"""The one rule that types a column, for every verb, container and file."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from pij._base.doubt import Doubt
from pij._inputs import containers
from pij._inputs.column import CONSTANT, Column, ends, left_out, of_numbers, of_text, taken_for
from pij._inputs.fields import CATEGORICAL, CONTINUOUS, PIXELS, as_array, check_finite, check_kind
from pij._inputs.hints import Hints
from pij._inputs.parse_cells import Text, sentinel_values
from pij._inputs.sheet import Sheet, listed
from pij._inputs.whole_numbers import FEW, MAX_CLASSES, is_named_as_id


@dataclasses.dataclass(frozen=True)
class Columns:
    """A sheet, and the user's word on it."""

    sheet: Sheet
    hints: Hints

    @classmethod
    def of(cls, sheet: Sheet, kinds: Mapping[str, str] | None = None) -> "Columns":
        """With the sheet's own hints, and some more kinds."""
        for name, kind in (kinds or {}).items():
            check_kind(name, kind)
        every = {**sheet.hints.kinds, **(kinds or {})}
        return cls(sheet, dataclasses.replace(sheet.hints, kinds=every))

    def told(self, name: str, kind: str) -> "Columns":
        return Columns(self.sheet, dataclasses.replace(self.hints, kinds={name: kind}))

    def target(self, name: str) -> Column:
        """A column that can be predicted. Some rows may lack it."""
        column = self.read(name, is_target=True)
        present = column.data[~column.missing] if column.values is not None else None
        if present is None or np.all(present == present[:1]):
            cure = (
                f" To use it, {self.hints.to_read(name, column.instead)}." if column.instead else ""
            )
            raise ValueError(
                f"The target '{name}' is {column.unused or CONSTANT}, so there is nothing to "
                f"predict.{cure}"
            )
        if len(column.labels or ()) > MAX_CLASSES:
            raise ValueError(
                f"The target '{name}' has {column.account}; the limit is {MAX_CLASSES:,}."
            )
        return column

    def read(self, name: str, is_target: bool = False) -> Column:
        """As `parse`, but a column that is empty or constant is left out."""
        column = self.parse(name, is_target)
        if column.values is None or column.values.ndim > 1:
            return column
        missing = column.missing
        if missing.all():
            return left_out(name, "empty")
        if not missing.any() and np.all(column.values == column.values[0]):
            return left_out(name, CONSTANT)
        if missing.any() and not is_target:
            done = "marked as such" if column.labels is None else "a category of their own"
            account = f"{column.account}; {missing.sum():,} missing, {done}"
            return dataclasses.replace(column, account=account)
        return column

    def parse(self, name: str, is_target: bool = False) -> Column:
        """The column with its type, which is worked out once for a sheet."""
        hints = self.hints
        key = (
            name,
            is_target,
            hints.kinds.get(name),
            hints.decimal,
            repr(hints.missing),
            type(hints),
        )
        if key not in self.sheet.parsed:
            self.sheet.parsed[key] = self._parse(name, is_target)
        return self.sheet.parsed[key]

    def _parse(self, name: str, is_target: bool) -> Column:
        cells, kind = self.sheet.cells[name], self.hints.kinds.get(name)
        if _holds_lists(cells):
            return self._lists(name, needed=is_target or bool(kind) or _lacks_vectors(cells))
        if isinstance(cells, np.ndarray):
            array = as_array(name, cells)
            if kind == CATEGORICAL:
                raise ValueError(
                    f"'{name}' has shape {array.shape[1:]} for each example, but a category is "
                    "one value. Give each column a name of its own."
                )
            check_finite(name, array, self.sheet.places)
            return Column(name, array, f"arrays of shape {array.shape[1:]}")
        if kind == PIXELS:
            raise ValueError(f"'{name}' has one value in each row, so it cannot be pixels.")
        if types.is_datetime64_any_dtype(cells) and kind != CATEGORICAL:
            return self._days(name, pd.to_datetime(cells, utc=True), is_target)
        if types.is_numeric_dtype(cells) and (kind == CONTINUOUS or _fit_in_floats(cells)):
            if types.is_complex_dtype(cells):
                raise ValueError(f"'{name}' holds complex numbers. Give real ones.")
            return self._numbers(name, cells.to_numpy(float, na_value=np.nan), is_target)
        if types.is_timedelta64_dtype(cells) and self._takes_seconds(name, is_target):
            return self._seconds(name, cells.dt.total_seconds().to_numpy(float))
        text = self._text(name)
        typed = isinstance(cells.dtype, pd.CategoricalDtype) and kind is None
        if (typed or kind == CATEGORICAL) and self.sheet.unit == "row" and not self.hints.missing:
            text = Text.verbatim(cells, self.hints)  # Unlike a text file, it has types and nulls.
        if typed:
            return of_text(name, text, self.hints, is_target, typed=True)
        if kind != CONTINUOUS and text.are_numeric_ids(bool(kind) or is_named_as_id(name)):
            return of_text(name, text, self.hints, is_target)
        if text.marks or (kind == CONTINUOUS and text.missing_number.all()):
            return self._numbers(name, text.numbers(self._mark(name, text)), is_target)
        if kind == CATEGORICAL:
            return of_text(name, text, self.hints, is_target)
        if self._takes_seconds(name, is_target) and (seconds := text.seconds()) is not None:
            return self._seconds(name, seconds)
        if text.is_date:
            return self._days(name, text.dates() if kind or is_target else None, is_target)
        doubt = self._check_strays(name, text)
        column = of_text(name, text, self.hints, is_target)
        if column.values is None and self.sheet.separator and text.has_several_numbers:
            what = "several numbers in a cell (if each is a column, pass --separator space)"
            return taken_for(name, what, self.hints, CATEGORICAL)
        both = " ".join(filter(None, [column.doubt, doubt]))
        column = dataclasses.replace(column, doubt=both or None)
        return self.doubt_missing_text(column) if is_target else column

    def doubt_missing_text(self, column: Column) -> Column:
        """Adds a doubt if text such as "NA" was read as missing, where a null could have served."""
        name = column.name
        if column.labels is None or self.sheet.unit != "row" or self.hints.missing:
            return column
        spelt = [cell for cell in self.sheet.cells[name][column.missing].dropna().unique() if cell]
        if not spelt:
            return column
        doubt = (
            f"{column.doubt or ''} In '{name}', {listed(spelt, 3)} was read as missing. If that is "
            f"a value, {self.hints.to_read(name, CATEGORICAL)}."
        )
        return dataclasses.replace(column, doubt=doubt.strip())

    def _lists(self, name: str, needed: bool) -> Column:
        what = "lists that are missing or differ in length, or that are not of numbers"
        cure = self.hints.to_leave_out(name)
        if needed:
            raise ValueError(f"'{name}' holds {what}. Make them numbers of one shape, or {cure}.")
        doubt = (
            f"'{name}' was left out, as it holds {what}, so nothing here says whether it matters. "
            f"To use it, make them numbers of one shape; to confirm, {cure}."
        )
        return dataclasses.replace(left_out(name, what), doubt=doubt)

    def _text(self, name: str) -> Text:
        cells, cure = self.sheet.cells[name], self.hints.to_leave_out(name)
        if type(cells.iloc[0]).__repr__ is object.__repr__:
            raise ValueError(
                f"'{name}' holds objects of type {type(cells.iloc[0]).__name__}, which are neither "
                f"numbers nor text. Convert them, or {cure}."
            )
        try:
            return Text.of(cells, self.hints)
        except UnicodeError:
            raise ValueError(
                f"'{name}' holds bytes that are not text. Give pictures as arrays, or {cure}."
            ) from None

    def _numbers(self, name: str, values: np.ndarray, is_target: bool) -> Column:
        if self.hints.missing:
            said = sentinel_values(self.hints)
            with np.errstate(over="ignore"):  # -99.9 is another number in single precision.
                values = np.where(np.isin(values, [said, said.astype(np.float32)]), np.nan, values)
        if np.isinf(values).any():
            row = np.isinf(values).argmax()
            raise ValueError(
                f"'{name}' holds infinity in {self.sheet.place(row)}. If that means a missing "
                f"value, {self.hints.to_miss(str(values[row]))}."
            )
        labels_rows = name == "column 1" and "column 2" not in self.sheet.cells
        return of_numbers(name, values, self.hints, is_target, labels_rows)

    def _takes_seconds(self, name: str, is_target: bool) -> bool:
        """Whether durations would be numbers. As a target, a few of them are classes."""
        kind = self.hints.kinds.get(name)
        few = kind is None and is_target and self.sheet.cells[name].nunique() <= FEW
        return kind != CATEGORICAL and not few

    def _seconds(self, name: str, seconds: np.ndarray) -> Column:
        return Column(name, seconds, f"durations, {ends(seconds[~np.isnan(seconds)])} seconds")

    def _days(self, name: str, dates: pd.Series | None, is_target: bool) -> Column:
        if name not in self.hints.kinds and not is_target:
            return taken_for(name, "dates", self.hints)
        if dates is None:
            raise ValueError(
                f"The dates in '{name}' can be read in two ways, or in none. Write them as "
                "YYYY-MM-DD."
            )
        days = (dates - dates.min()) / pd.Timedelta(days=1)
        account = f"dates, as days since {str(dates.min())[:10]}"
        origin = (dates.min() - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        return Column(name, days.to_numpy(float, na_value=np.nan), account, origin=origin)

    def _mark(self, name: str, text: Text) -> str:
        """The decimal mark. Where the column leaves it open, as 1,234 does, the others decide."""
        if not text.marks:  # Every cell is missing.
            return next(iter(text.is_number))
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
        marks, whole = set(), Columns(self.sheet.origin or self.sheet, self.hints)
        for name, cells in whole.sheet.cells.items():
            if cells.ndim == 1 and not (types.is_numeric_dtype(cells) or _holds_lists(cells)):
                with contextlib.suppress(ValueError):  # That column may not be in use.
                    marks.add(whole._text(name).marks)
        return marks & {".", ","}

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
            in_file = self.sheet.unit == "line"
            skip = f", or pass --skip-lines {self.sheet.places[first]}" if in_file else ""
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


def _holds_lists(cells: pd.Series | np.ndarray) -> bool:
    """Whether a row has several values that do not make an array of numbers."""
    if isinstance(cells, pd.Series):
        return cells.dtype == object and bool(cells.map(types.is_list_like).any())
    if cells.dtype == object:
        return types.infer_dtype(cells.ravel()) in ("string", "mixed", "mixed-integer", "empty")
    return cells.dtype.kind in "UT" or cells.size == 0


def _lacks_vectors(cells: pd.Series | np.ndarray) -> bool:
    """Whether it is a column of embeddings that some rows lack, which no user wants left out."""
    if not isinstance(cells, pd.Series):
        return False
    try:
        return containers.to_numpy("", cells.dropna()).dtype.kind == "f"
    except ValueError:  # They differ in length.
        return False


def _fit_in_floats(cells: pd.Series) -> bool:
    """Booleans are words, and so are integers so long that floats would merge them."""
    if types.is_integer_dtype(cells) and cells.count():
        return max(int(cells.max()), -int(cells.min())) < 10**15
    return not types.is_bool_dtype(cells)


def doubts(columns: Sequence[Column], hints: Hints) -> list[Doubt]:
    """The warnings that come of how some columns were read."""
    piled = collections.defaultdict(list)
    for column in columns:
        for value in column.sentinels:
            piled[f"{value:.7g}" if value % 1 else f"{value:.15g}"].append(column.name)
    return [Doubt("doubtful_kind", column.doubt) for column in columns if column.doubt] + [
        Doubt(
            "stand_in",
            f"The value {value} is set apart from the others in {listed(names, 5)}, and was read "
            f"as it stands. If it means a missing value, {hints.to_miss(value)}.",
        )
        for value, names in piled.items()
    ]
