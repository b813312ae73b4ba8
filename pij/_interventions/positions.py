"""Which tokens a position stands for, and which tokens of an edit take their place."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pij._inputs import containers
from pij._inputs.examples import check_rows
from pij._models.rows import Rows, Tokenised

MOST_POSITIONS = 32
Position = int | str | None  # A token's number, a name, or all the tokens.
Positions = Sequence[int] | Mapping[str, np.ndarray] | None
Pair = tuple[np.ndarray, np.ndarray]


def checked(given: Any) -> Any:
    """A list of whole numbers, or names -> spans [rows, 2] with (0, 0) for a missing one."""
    if given is None:
        return None
    if not containers.has_columns(given):
        listed = np.asarray(given)
        if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "iu"):
            raise ValueError(
                "positions must be a list of whole numbers, or map names to each row's span of "
                f"characters, not {given!r:.60}."
            )
        return [*dict.fromkeys(map(int, listed))]
    found = {}
    for name, spans in containers.columns_of(given):
        try:
            own = np.array([(0, 0) if one is None else one for one in spans], float)
        except (TypeError, ValueError):
            own = np.zeros(0)
        if own.ndim != 2 or own.shape[1] != 2 or (own != own.round()).any():
            raise ValueError(f"For each row, the position '{name}' must be (start, end) or None.")
        found[str(name)] = own.astype(int)
    return found


def in_tokens(positions: Positions, x: Rows) -> Positions:
    """Turns each span of characters into that of the tokens that overlap it."""
    if not isinstance(positions, Mapping) or not positions:
        return positions or (None if positions is None else [])
    if not isinstance(x, Tokenised):
        raise ValueError("Positions by name need a Transformers model, and x as texts.")
    offsets, found = x.offsets(), {}
    for name, spans in positions.items():
        check_rows(f"the position '{name}'", len(spans), "x", x.count)
        if not spans.any():
            raise ValueError(f"No row has the position '{name}'. Give its spans, or leave it out.")
        found[name] = np.zeros_like(spans)
        for row in np.flatnonzero(spans.any(axis=1)):
            (start, end), (starts, ends) = spans[row], offsets[row].T
            within = np.flatnonzero((starts < end) & (ends > start) & (ends > starts))
            if not (len(within) and 0 <= start < end <= len(x.x[row])):
                raise ValueError(
                    f"In row {row:,} the position '{name}' is ({start}, {end}), which is no part "
                    f"of the {len(x.x[row]):,} characters that has a token. Give a start and an "
                    "end, as in text[start:end], or None."
                )
            found[name][row] = within[0], within[-1] + 1
    return found


def usual(lengths: np.ndarray) -> list[int]:
    """The leading tokens, and the last if it is not among them in every row."""
    count = min(int(np.median(lengths)), MOST_POSITIONS)
    return [*range(count), -1] if np.any(lengths != count) else [*range(count)]


@dataclasses.dataclass(frozen=True, eq=False)
class Alignment:
    """Of some rows with their edits, which are two sides.

    Attributes:
        tokens: Each side's rows of tokens.
        spans: Name -> each side's spans of tokens [rows, 2]. An edit's may be unknown.
    """

    tokens: tuple[list[list[int]], list[list[int]]]
    spans: Mapping[str, tuple[np.ndarray, np.ndarray | None]]

    @classmethod
    def of(
        cls, sides: Sequence[tuple[Rows, np.ndarray]], positions: Positions, count: int
    ) -> "Alignment":
        """Rows that are not known as tokens have so many, all of which differ."""
        (x, before), (edited, after) = sides

        def tokens(side: int, rows: Rows, own: np.ndarray) -> list[list[int]]:
            if isinstance(rows, Tokenised) and rows.tokens.keys() <= {
                "input_ids",
                "token_type_ids",
            }:
                return [[*map(int, rows.tokens["input_ids"][row])] for row in own]
            return [[side] * count] * len(own)

        named = positions.items() if isinstance(positions, Mapping) else ()
        spans = {name: (own[before], own[after] if edited is x else None) for name, own in named}
        return cls((tokens(0, x, before), tokens(1, edited, after)), spans)

    def _empty(self, side: int) -> np.ndarray:
        return np.full((len(self.tokens[side]), max(map(len, self.tokens[side]))), -1)

    def _runs(self, row: int) -> list[tuple[int, int, int, int]]:
        """The spans of one row and of its edit that answer to each other."""
        own, theirs = (side[row] for side in self.tokens)
        if len(own) == len(theirs):
            return [(i, i + 1, i, i + 1) for i in range(len(own))]
        runs: list[Any] = []
        for tag, *ends in difflib.SequenceMatcher(None, own, theirs, False).get_opcodes():
            start, end, first, _ = ends
            each = [
                (start + i, start + i + 1, first + i, first + i + 1) for i in range(end - start)
            ]
            runs += each if tag == "equal" else [tuple(ends)]
        return runs

    def sources(self, positions: Sequence[Position]) -> list[Pair]:
        """For each position and side, [rows, tokens]: the other side's token to take, or -1."""
        whole = self._empty(0), self._empty(1)
        runs = [self._runs(row) for row in range(len(whole[0]))]
        for row, own in enumerate(runs):
            for run in own:
                _match(whole, row, *run)
        found = []
        for position in positions:
            pair = whole if position is None else (self._empty(0), self._empty(1))
            for row, own in enumerate(runs if position is not None else ()):
                if isinstance(position, str):
                    spans, theirs = self.spans[position]
                    start, end = spans[row]
                    hit = [run for run in own if run[0] < end and run[1] > start] or [(0, 0, 0, 0)]
                    other = (hit[0][2], hit[-1][3]) if theirs is None else theirs[row]
                    _match(pair, row, start, end, *other)
                    continue
                for side, tokens in enumerate(self.tokens):
                    if -len(tokens[row]) <= (place := position or 0) < len(tokens[row]):
                        place %= len(tokens[row])
                        pair[side][row, place] = whole[side][row, place]
            found.append(pair)
        return found

    def starts(self, sources: Sequence[Pair]) -> np.ndarray:
        """Each row's first token that differs or moves, or else its last."""
        found = []
        for row, (own, theirs) in enumerate(zip(*self.tokens, strict=True)):
            size = min(len(own), len(theirs))
            differ = np.not_equal(own[:size], theirs[:size])
            for index in (side[row, :size] for pair in sources for side in pair):
                differ |= (index >= 0) & (index != np.arange(size))
            found.append(differ.argmax() if differ.any() else size - 1)
        return np.array(found)

    def changed(self, row: int) -> list[tuple[int, ...]]:
        """The tokens in which each side differs from the other."""
        own, theirs = (side[row] for side in self.tokens)
        opcodes = difflib.SequenceMatcher(None, own, theirs, False).get_opcodes()
        runs = [(own[a:b], theirs[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]
        return [tuple(one) for run in runs for one in run if one]


def _match(sources: Pair, row: int, start: int, end: int, first: int, last: int) -> None:
    """Two spans are matched from their ends. The longer one's first tokens share a source."""
    if start < end and first < last:
        sources[0][row, start:end] = np.maximum(np.arange(start - end, 0) + last, first)
        sources[1][row, first:last] = np.maximum(np.arange(first - last, 0) + end, start)
