"""`rest`, or what describes it, as features: for the rows that are studied, and for any others."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.sampling import spread_over
from pij._discovery import blocks, regions
from pij._discovery.blocks import Block, Categories, Numbers, Regions, Vectors, Words
from pij._discovery.embedding import NONE, Embedded, Tools
from pij._discovery.features import COORDINATE, NUMBER, Features, Term
from pij._discovery.result import Typical
from pij._inputs import containers, scaling
from pij._inputs.column import FREE_TEXT, Column
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, check_size
from pij._inputs.whole_numbers import FEW

REST, TEXT, IMAGE = "rest", "text", "image"
MAX_FEATURES = 20_000
_WORDY = 3  # Spaces in the mean cell, from which many categories are texts.
_MOST_NUMBERS = 60  # A table with more columns of numbers is taken for an embedding.
_EACH, _EACH_PICTURE = 3, 8
_LONGEST_TEXT, _LONGEST_CELL, _MOST_CELLS = 300, 40, 6
_SIDE = 64  # Of a picture that is kept, at most.


def sheet_of(name: str, given: Any) -> Sheet:
    """A table or a mapping, or else one column of that name."""
    if isinstance(given, Sheet):
        return given
    columns = containers.columns_of(given) if containers.has_columns(given) else [(name, given)]
    sheet = Sheet.of((key, regions.stacked(values)) for key, values in columns)
    check_size(len(sheet.places), len(sheet.cells))
    return sheet


class Seen(NamedTuple):
    """A sheet's columns as they were understood.

    Attributes:
        texts, images: Name -> those of all the rows.
        others: The rest of those that are used.
    """

    columns: Columns
    texts: dict[str, np.ndarray]
    images: dict[str, np.ndarray]
    others: list[Column]
    accounts: dict[str, str]
    doubts: list[Doubt]

    @property
    def width(self) -> int:
        """About how many features it will have."""
        own = sum(len(c.labels or ()) or c.data[0].size for c in self.others)
        return own + 3500 * len(self.texts) + 1000 * len(self.images)


def understand(sheet: Sheet, kinds: Mapping[str, str]) -> Seen:
    """Beside the usual `kinds`, a column may be said to be text or image."""
    stated = {name: kind for name, kind in kinds.items() if kind in (TEXT, IMAGE)}
    columns = Columns.of(sheet, {n: kind for n, kind in kinds.items() if n not in stated})
    hints = columns.hints
    seen, read = Seen(columns, {}, {}, [], {}, []), []
    for name in sheet.cells:
        column = None if stated.get(name) == TEXT else columns.read(name)
        guessed = name not in hints.kinds
        if column is None or (guessed and _is_text(column)):
            seen.texts[name], seen.accounts[name] = blocks.texts_of(columns, name), "texts"
        elif guessed and (images := regions.as_images(column.values)) is not None:
            seen.images[name] = images
            seen.accounts[name] = f"images of {' × '.join(map(str, images.shape[1:]))}"
        elif name in stated:
            raise ValueError(
                f"'{name}' is {column.account}, and not images [n, height, width] of "
                f"{regions.LEAST_SIDE} pixels a side or more, with 1, 3 or 4 channels if any."
            )
        else:
            read.append(column)
            seen.accounts[name] = column.account
    seen.others.extend(column for column in read if column.values is not None)
    if seen.width > MAX_FEATURES:
        raise ValueError(
            f"That is about {seen.width:,} features; the limit is {MAX_FEATURES:,}. Give fewer "
            "columns, or embeddings of them."
        )
    return seen._replace(doubts=doubts(read, hints))


def check_usable(rest: Seen | None, tools: Tools) -> None:
    if rest is None or not (rest.texts or rest.images or rest.others):
        accounts = rest.accounts if rest else {}
        why = [f"'{name}' is {account}" for name, account in accounts.items()]
        raise ValueError(f"No column is left to look in. {'; '.join(why[:5])}".strip())
    if tools.encoder not in (None, NONE) and not (rest.texts or rest.images):
        raise ValueError("An encoder is for texts or images, and no column was read as those.")


def _is_text(column: Column) -> bool:
    labels = column.labels or ()
    wordy = len(labels) > FEW and np.mean([label.count(" ") for label in labels]) >= _WORDY
    return bool(wordy) or column.unused == FREE_TEXT


@dataclasses.dataclass(frozen=True)
class Source:
    """What turns rows into features. The blocks' come first, and then the embedded ones.

    Attributes:
        missing, decimal: As in `Hints`.
    """

    blocks: tuple[Block, ...]
    embedded: tuple[Embedded, ...]
    missing: tuple[str, ...] | None = None
    decimal: str | None = None

    def features(self, values: np.ndarray) -> Features:
        dense, terms, start = list[int](), list[Term](), 0
        for block in self.blocks:
            dense += range(start, start + block.dense)
            terms += [term._replace(place=start + term.place) for term in block.terms()]
            start += blocks.width(block)
        if sum(term.kind == NUMBER for term in terms) > _MOST_NUMBERS:
            terms = [t._replace(kind=COORDINATE) if t.kind == NUMBER else t for t in terms]
        return Features(values, np.array([*dense, *range(start, values.shape[1])], int), terms)

    def parse(self, rest: Any, tools: Tools, mask: Any = None) -> "Parsed":
        """Checks new rows, which may be a sheet."""
        if self.embedded and (layer := self.embedded[0].layer) is not None:
            count, summaries = tools.layer_of(rest, layer, mask)
            return Parsed(self, count, [], [summaries])
        names = {one.name for one in (*self.blocks, *self.embedded)}
        sheet = rest if isinstance(rest, Sheet) else sheet_of(min(names), rest)
        columns = Columns(sheet, Hints({}, self.missing, self.decimal))
        data = [block.parse(columns) for block in self.blocks]
        by_name = {block.name: one for block, one in zip(self.blocks, data, strict=True)}

        def maker(how: Embedded) -> Callable[[np.ndarray], np.ndarray]:
            return lambda rows: tools.encode(how, by_name[how.name][rows])

        return Parsed(self, len(sheet.places), data, [*map(maker, self.embedded)])


class Parsed(NamedTuple):
    """Rows from which features can be made.

    Attributes:
        data: For each block.
        makers: For each embedded column, a function from some rows to their vectors.
    """

    source: Source
    rows: int
    data: list[np.ndarray]
    makers: list[Callable[[np.ndarray], np.ndarray]]

    def values(self, rows: np.ndarray, embeds: bool = True) -> np.ndarray:
        """[rows, features]. Unless it `embeds`, they end with the blocks'."""
        parts = [b.values(one[rows]) for b, one in zip(self.source.blocks, self.data, strict=True)]
        for how, make in zip(self.source.embedded if embeds else (), self.makers, strict=False):
            assert how.scaling is not None
            vectors, width = make(rows), len(how.scaling.mean)
            if vectors.shape[1] != width:
                raise ValueError(
                    f"The vectors of '{how.name}' had {width:,} numbers, and now have "
                    f"{vectors.shape[1]:,}. Use the same encoder or model as before."
                )
            parts.append(how.scaling.apply(vectors))
        return _joined(parts, len(rows))

    def fitted(self, rows: np.ndarray) -> tuple["Parsed", Features]:
        """With a scale for each embedded column, from those rows, and their features."""
        parts, embedded = [self.values(rows, embeds=False)], []
        for how, make in zip(self.source.embedded, self.makers, strict=True):
            vectors = make(rows)
            embedded.append(dataclasses.replace(how, scaling=(scale := scaling.fit(vectors))))
            parts.append(scale.apply(vectors))
        source = dataclasses.replace(self.source, embedded=tuple(embedded))
        return self._replace(source=source), source.features(_joined(parts, len(rows)))


def _joined(parts: list[np.ndarray], rows: int) -> np.ndarray:
    if len(parts) == 1:
        return parts[0].astype(np.float32, copy=False)
    return np.hstack([np.zeros((rows, 0)), *parts], dtype=np.float32)


def fit(seen: Seen, rows: np.ndarray, tools: Tools) -> tuple[Parsed, Features]:
    """From those of the rows."""
    alone = tools.encoder == NONE
    made: list[Block] = [Words.fit(n, texts[rows], alone) for n, texts in seen.texts.items()]
    made += [Regions.fit(n, images[rows[:2000]], alone) for n, images in seen.images.items()]
    for column in seen.others:
        if column.labels is not None:
            made.append(Categories.fit(column))
        elif column.data.ndim == 1:
            made.append(Numbers.fit(column))
        else:
            made.append(Vectors.fit(column.name, column.data[rows]))
    plans = [tools.plan(n, seen.images.get(n)) for n in (*seen.texts, *seen.images) if not alone]
    hints = seen.columns.hints
    missing = None if hints.missing is None else tuple(hints.missing)
    source = Source(tuple(made), tuple(plans), missing, hints.decimal)
    return source.parse(seen.columns.sheet, tools).fitted(rows)


def of_layer(x: Any, tools: Tools, mask: Any) -> Parsed:
    """Not yet fitted."""
    return Source((), (Embedded(REST, None, tools.layer, None),)).parse(x, tools, mask)


def typical_rows(
    seen: Seen | None, rows: np.ndarray, values: np.ndarray, margins: np.ndarray, said: str
) -> list[Typical]:
    """From the clearer half of each value's rows. The columns that are `said` come first."""
    found = []
    for value in np.unique(values).tolist():
        own = np.flatnonzero(values == value)
        clear = own[margins[own] >= np.median(margins[own])]
        shown = spread_over(rows[clear], _EACH_PICTURE if seen and seen.images else _EACH)
        found += [Typical(int(r), value, _text(seen, r, said), _picture(seen, r)) for r in shown]
    return found


def _text(seen: Seen | None, row: int, said: str) -> str | None:
    if seen is None:
        return None
    singles: Sequence[str] = [column.name for column in seen.others if column.data.ndim == 1]
    cells = []
    for name in sorted(singles, key=lambda name: name not in said)[:_MOST_CELLS]:
        shown = formatting.cell(seen.columns.sheet.cells[name].iloc[row], _LONGEST_CELL)
        cells.append(f"{name}: {shown}")
    texts = [formatting.cell(texts[row], _LONGEST_TEXT) for texts in seen.texts.values()]
    return " | ".join([*texts, *cells]) or None


def _picture(seen: Seen | None, row: int) -> np.ndarray | None:
    for images in seen.images.values() if seen else ():
        step = -(-max(images.shape[1:3]) // _SIDE)
        return np.array(images[row, ::step, ::step], np.float32)
    return None
