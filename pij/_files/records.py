"""Text that holds records with typed values: a JSON array, JSON Lines and ARFF."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pij._base.extras import require
from pij._files.layout import BLOCK_CELLS, Layout, Skipped
from pij._files.unpacking import MAX_LINE, Source
from pij._inputs.sheet import Sheet, check_size, folded

_ARRAY_START, _COMMA, _ARRAY_END = map(re.compile, (r"\s*\[\s*", r"\s*,\s*", r"\s*\]\s*\Z"))
_WORD = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,'"{}]+)"""
_NOMINAL = rf"\{{\s*{_WORD}(?:\s*,\s*{_WORD})*\s*\}}"
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_WORD})\s*(?:({_NOMINAL})|\s(numeric|real|integer)\b[^%]*|\s(?:string|date)\b.*)"
    r"\s*(?:%.*)?",
    re.IGNORECASE,
)

_Record = tuple[int, dict[Any, Any]]  # Its line or its position, and its values.


def _gather(records: Iterable[_Record], count: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """A frame, and each record's place. The file's `count` of lines lets a limit be seen early."""
    blocks, block, places = [], list[Any](), list[int]()
    keys: set[Any] = set()
    for place, record in records:
        if len(block) * max(len(keys), 1) > BLOCK_CELLS:
            blocks.append(pd.DataFrame(block))
            block = []
        if not (block and keys.issuperset(record)):
            keys.update(record)
            check_size(max(count - 1, len(places)), len(keys))
        block.append(record)
        places.append(place)
    if not places:
        raise ValueError("The file has no rows.")
    frame = pd.concat([*blocks, pd.DataFrame(block)], ignore_index=True)
    return frame.infer_objects(), np.array(places)


def json_file(source: Source, layout: Layout, _: str | None) -> Sheet:
    """Reads an array of objects, or an object on each line. Either goes by either ending."""
    start, skipped = "".join(itertools.islice(source.lines(100), 100)), Skipped()
    if re.match(r"\s*\[\s*\{", start):
        if layout.skip_lines:
            raise ValueError("--skip-lines does not apply to a JSON array. Remove the objects.")
        source.measure(by_lines=False)
        return Sheet.of(_columns(_gather(enumerate(_array(source)))[0]))
    if not re.match(r"\s*\{\s*\n", start):
        objects = ((n, _line(n, text)) for n, text in _lines(source, layout, skipped))
        frame, places = _gather(objects, source.measure())
        if len(places) > 1:
            return Sheet.of(_columns(frame), skipped.notes(), places=places, unit="line")
    raise ValueError(
        f"{source.path} is neither an array of JSON objects nor lines that each hold one. Save "
        "its rows so: in pandas, with orient='records'."
    )


def _array(source: Source) -> Iterator[dict[str, Any]]:
    """Yields an array's objects one by one, since all of them may stand on one huge line."""
    pieces, text, at = source.lines(MAX_LINE), "", 0
    for row in itertools.count():
        if len(text) - at < MAX_LINE and (piece := next(pieces, "")):
            ahead, size = [text[at:], piece], len(piece)
            while size < 2 * MAX_LINE and (piece := next(pieces, "")):
                ahead.append(piece)
                size += len(piece)
            text, at = "".join(ahead), 0
        if _ARRAY_END.match(text, at):
            return
        try:
            if not (before := (_COMMA if row else _ARRAY_START).match(text, at)):
                raise ValueError("a comma or the last bracket is missing, or text follows that")
            value, at = _DECODER.raw_decode(text, before.end())
            yield _record(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"Row {row:,} of the array, counted from 0, is not one JSON object of up to "
                f"{MAX_LINE:,} characters ({getattr(error, 'msg', error)}). Correct it."
            ) from None


def _lines(source: Source, layout: Layout, skipped: Skipped) -> Iterator[tuple[int, str]]:
    rows = enumerate(([line.strip()] for line in source.lines()), 1)
    return ((number, text) for number, (text,) in skipped.filter(rows, layout))


def _line(number: int, text: str) -> dict[str, Any]:
    try:
        return _record(_DECODER.decode(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"Line {number:,} is not one JSON object ({getattr(error, 'msg', error)}). Write an "
            f"object on each line, or pass --skip-lines {number}."
        ) from None


def _record(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"it is a {type(value).__name__}")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    for key, value in pairs:
        if type(value) is int and abs(value) > 2**53:
            record[key] = str(value)  # Beside a missing cell, pandas would round such an ID.
        elif type(value) is list and {*map(type, value)} in ({float}, {float, int}):
            record[key] = np.array(value)  # An embedding takes a quarter of the room so.
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _columns(frame: pd.DataFrame) -> Iterable[tuple[str, pd.Series]]:
    """The frame's columns, unless two are one key spelt in two ways."""
    alike = collections.defaultdict(list)
    for key in frame:
        alike[folded(key)].append(key)
    for keys in alike.values():
        if len(keys) > 1 and frame[keys].count(axis=1).max() == 1:
            raise ValueError(f"Some rows have the key {keys[0]!r}, and some {keys[1]!r}. Use one.")
    return frame.items()


def weka(source: Source, layout: Layout, _: str | None) -> Sheet:
    """Reads ARFF. A nominal attribute is a category."""
    arff, count, skipped, number = require("arff", "arff"), source.measure(), Skipped(), 0

    def lines() -> Iterator[str]:
        nonlocal number
        in_data = False
        for number, text in _lines(source, layout, skipped):
            if text.startswith("%"):
                skipped.add("holding a remark", number)
            elif in_data:
                yield text
            else:
                skipped.clear()  # What stands among the declarations is no row.
                in_data = text.lower().startswith("@data")
                yield "@data" if in_data else _declaration(number, text)

    try:
        found = arff.load(lines(), return_type=arff.DENSE_GEN)
        frame, places = _gather(((number, dict(enumerate(row))) for row in found["data"]), count)
    except arff.ArffException as error:
        fault = {
            arff.BadDataFormat: "does not have one value for each attribute",
            arff.BadNominalValue: "holds a value that its attribute does not list",
            arff.BadNumericalValue: "holds text where its attribute is a number",
            arff.BadAttributeName: "repeats the name of an attribute",
        }.get(type(error), "is not ARFF, or something is missing before it")
        raise ValueError(f"Line {number:,} {fault}. Correct it.") from None
    columns = (
        (name, frame[i].astype("category") if isinstance(kind, list) else frame[i])
        for i, (name, kind) in enumerate(found["attributes"])
    )
    return Sheet.of(columns, skipped.notes(), places=places, unit="line")


def _declaration(number: int, text: str) -> str:
    """Rewrites a line of the header in the form that the library reads rightly.

    It would cut the fraction off an "integer", which to Weka is any number. It lacks dates and
    tabs, and can take for ever to refuse a faulty list of values.
    """
    if text.lower().startswith("@relation"):
        return "@relation table"
    if not (found := _ATTRIBUTE.fullmatch(text)):
        raise ValueError(
            f"Line {number:,} comes before @data, and is not an @attribute that is numeric, "
            "string, date or a {list}. Put quotes round names and values with spaces."
        )
    name, nominal, numeric = found.groups()
    return f"@attribute {name} {nominal or ('numeric' if numeric else 'string')}"
