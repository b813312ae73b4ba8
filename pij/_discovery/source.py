"""`rest`, or what describes it, as features: for the rows that are studied, and for any others."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._discovery import blocks, regions
from pij._discovery.blocks import Block, Categories, Numbers, Regions, Vectors, Words
from pij._discovery.embedding import Embedded, Tools
from pij._discovery.features import COORDINATE, NUMBER, Features, Term
from pij._discovery.result import Typical
from pij._inputs import containers, scaling
from pij._inputs.column import FREE_TEXT, Column
from pij._inputs.hints import Hints
from pij._inputs.parse_columns import Columns, doubts
from pij._inputs.sheet import Sheet, check_size
from pij._inputs.whole_numbers import FEW
from pij._models import pictures

REST, TEXT, IMAGE = "rest", "text", "image"
MAX_FEATURES = 20_000
_WORDY = 3  # Spaces in the mean cell, from which many categories are texts.
_MOST_NUMBERS = 60  # A table with more columns of numbers is taken for an embedding.
_LONGEST_TEXT, _LONGEST_CELL, _MOST_CELLS, _SIDE = 300, 40, 6, 64  # Of an example that is kept.
# A run of Thai, Lao, Tibetan, Burmese, Khmer, Japanese or Chinese that is longer than a word.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{6}")

Reading = Callable[[np.ndarray], np.ndarray]  # From some rows to their features.


def sheet_of(name: str, given: Any) -> Sheet:
    """A table or a mapping, or else one column of that name."""
    if isinstance(given, Sheet):
        return given
    columns = [*containers.columns_of(given)] if containers.has_columns(given) else [(name, given)]
    for i, (key, cells) in enumerate(columns):
        if isinstance(cells, Sequence) and len(cells) and pictures.is_picture(cells[0]):
            columns[i] = key, regions.stacked(cells)
    sheet = Sheet.of(columns)
    check_size(len(sheet.places), len(sheet.cells))
    return sheet


class Seen(NamedTuple):
    """A sheet's columns as they were understood. `others` are used, and no texts or images."""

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

    def example(self, row: int, value: int, said: str) -> Typical:
        """The columns that are `said` come first."""
        names = sorted(
            (c.name for c in self.others if c.data.ndim == 1), key=lambda n: n not in said
        )
        parts = [formatting.cell(texts[row], _LONGEST_TEXT) for texts in self.texts.values()]
        for name in names[:_MOST_CELLS]:
            cell = self.columns.sheet.cells[name].iloc[row]
            parts.append(f"{name}: {formatting.cell(cell, _LONGEST_CELL)}")
        picture = next((images[row] for images in self.images.values()), None)
        if picture is not None:
            step = -(-max(picture.shape[:2]) // _SIDE)
            picture = np.array(picture[::step, ::step], np.float32)
        return Typical(row, value, " | ".join(parts) or None, picture)


def understand(sheet: Sheet, kinds: Mapping[str, str]) -> Seen:
    """Beside the usual `kinds`, a column may be said to be text or image."""
    columns = Columns.of(sheet, {n: kind for n, kind in kinds.items() if kind not in (TEXT, IMAGE)})
    seen, read = Seen(columns, {}, {}, [], {}, []), []
    for name, cells in sheet.cells.items():
        kind = kinds.get(name, columns.hints.kinds.get(name))
        if kind in (None, IMAGE) and (images := blocks.images_of(columns, name)) is not None:
            seen.images[name] = images
            seen.accounts[name] = f"images of {' × '.join(map(str, images.shape[1:]))}"
        elif kind == IMAGE:
            raise ValueError(
                f"'{name}' is {columns.read(name).account}, and not images [n, height, width] of "
                f"{regions.LEAST_SIDE} pixels a side or more, with 1, 3 or 4 channels if any."
            )
        elif kind == TEXT or (kind is None and cells.ndim == 1 and _is_text(columns, name)):
            seen.texts[name], seen.accounts[name] = blocks.texts_of(columns, name), "texts"
            if _is_unspaced(seen.texts[name]):
                cause = f"'{name}' has no spaces between its words, so it cannot be cut into words."
                seen.doubts.append(Doubt("no_spaces", f"{cause} Put them in with a segmenter."))
        else:
            read.append(columns.read(name))
            seen.accounts[name] = read[-1].account
    seen.others.extend(column for column in read if column.values is not None)
    if seen.width > MAX_FEATURES:
        raise ValueError(
            f"That is about {seen.width:,} features; the limit is {MAX_FEATURES:,}. Give fewer "
            "columns, or embeddings of them."
        )
    seen.doubts.extend(doubts(read, columns.hints))
    return seen


def _is_unspaced(cells: Any) -> bool:
    return bool(np.mean([bool(_UNSPACED.search(str(cell))) for cell in cells[:500]]) > 0.5)


def _is_text(columns: Columns, name: str) -> bool:
    """Strings that are given alone are texts, and so are a table's if they are long and many."""
    cells = columns.sheet.cells[name].dropna()
    if name in (REST, "describe") and all(isinstance(cell, str) for cell in cells):
        return True
    column = columns.read(name)
    spaces = [label.count(" ") for label in column.labels or ()]
    wordy = len(spaces) > FEW and sum(spaces) >= _WORDY * len(spaces)
    return wordy or column.unused == FREE_TEXT or (cells.nunique() > FEW and _is_unspaced(cells))


@dataclasses.dataclass(frozen=True)
class Source:
    """What turns rows into features, the blocks' first. The last two fields are as in `Hints`."""

    blocks: tuple[Block, ...]
    embedded: tuple[Embedded, ...]
    missing: tuple[str, ...] | None = None
    decimal: str | None = None

    def parse(self, rest: Any, tools: Tools, mask: Any) -> tuple[int, list[Reading]]:
        """Checks new rows. Gives their count, and a reading of each block and embedded column."""
        if self.embedded and (layer := self.embedded[0].layer) is not None:
            count, summaries = tools.layer_of(rest, layer, mask)
            return count, [summaries]
        sheet = sheet_of(min(one.name for one in self.blocks), rest)
        columns = Columns(sheet, Hints({}, self.missing, self.decimal))
        data = {block.name: block.parse(columns) for block in self.blocks}
        steps = [(block.values, block.name) for block in self.blocks]
        steps += [(functools.partial(tools.encode, how), how.name) for how in self.embedded]
        return len(sheet.places), [functools.partial(_read, f, data[name]) for f, name in steps]

    def joined(self, parts: list[np.ndarray]) -> np.ndarray:
        """[rows, features], from what the readings give. The embedded ones may be left out."""
        own = parts[: len(self.blocks)]
        for how, vectors in zip(self.embedded, parts[len(own) :], strict=False):
            assert how.scaling is not None
            if vectors.shape[1] != len(how.scaling.mean):
                raise ValueError(
                    f"The vectors of '{how.name}' had {len(how.scaling.mean):,} numbers, and now "
                    f"have {vectors.shape[1]:,}. Use the same encoder or model as before."
                )
            own.append(how.scaling.apply(vectors))
        return np.hstack(own, dtype=np.float32)

    def fitted(self, parts: list[np.ndarray]) -> tuple["Source", Features]:
        """With a scale for each embedded column, and the features of those readings."""
        each = zip(self.embedded, parts[len(self.blocks) :], strict=True)
        embedded = tuple(dataclasses.replace(how, scaling=scaling.fit(x)) for how, x in each)
        source = dataclasses.replace(self, embedded=embedded)
        dense, terms, start = list[int](), list[Term](), 0
        for block, part in zip(self.blocks, parts, strict=False):
            dense += range(start, start + block.dense)
            terms += [Term(start + term.place, *term[1:]) for term in block.terms()]
            start += part.shape[1]
        if len({term.column for term in terms if term.kind == NUMBER}) > _MOST_NUMBERS:
            terms = [t._replace(kind=COORDINATE) if t.kind == NUMBER else t for t in terms]
        values = source.joined(parts)
        return source, Features(
            values, np.array([*dense, *range(start, values.shape[1])], int), terms
        )


def _read(step: Reading, data: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return step(data[rows])


def plan(seen: Seen, rows: np.ndarray, tools: Tools) -> Source:
    """With blocks that are fitted to those of the rows."""
    columns = dict.fromkeys(seen.texts) | seen.images
    plans = {name: how for name in columns if (how := tools.plan(name, columns[name]))}
    made: list[Block] = [Words.fit(n, x[rows], alone=n not in plans) for n, x in seen.texts.items()]
    made += [Regions.fit(n, x[rows[:2000]], alone=n not in plans) for n, x in seen.images.items()]
    for column in seen.others:
        if column.labels is not None:
            made.append(Categories.fit(column))
        elif column.data.ndim == 1:
            made.append(Numbers.fit(column))
        else:
            made.append(Vectors.fit(column.name, column.data[rows]))
    hints = seen.columns.hints
    missing = None if hints.missing is None else tuple(hints.missing)
    return Source(tuple(made), tuple(plans.values()), missing, hints.decimal)
