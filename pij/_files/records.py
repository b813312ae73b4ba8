"""Text in which each line is a record with typed values: JSON Lines and ARFF."""

import collections
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import arff
import numpy as np
import pandas as pd

from pij._files.layout import Layout
from pij._files.unpacking import Source
from pij._inputs.sheet import Sheet, check_size, folded

_BLOCK_CELLS = 500_000
_WORD = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,'"{}]+)"""
_NOMINAL = rf"\{{\s*{_WORD}(?:\s*,\s*{_WORD})*\s*\}}"
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_WORD})\s*(?:({_NOMINAL})|\s(numeric|real|integer)\b[^%]*|\s(?:string|date)\b.*)"
    r"\s*(?:%.*)?",
    re.IGNORECASE,
)
_ARFF_FAULTS = {
    arff.BadDataFormat: "does not have one value for each attribute",
    arff.BadNominalValue: "holds a value that its attribute does not list",
    arff.BadNumericalValue: "holds text where its attribute is a number",
    arff.BadAttributeName: "repeats the name of an attribute",
}


class _Lines:
    """Those that are not blank or skipped, with the number of the latest."""

    def __init__(self, lines: Iterable[str], layout: Layout) -> None:
        self.lines, self.skipped, self.number = lines, frozenset(layout.skip_lines), 0

    def __iter__(self) -> Iterator[str]:
        for self.number, line in enumerate(self.lines, 1):  # noqa: B020
            if line.strip() and self.number not in self.skipped:
                yield line.strip()


def _gather(records: Iterable[Any], lines: _Lines, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A frame, and each record's line. It goes by blocks, since Python's objects are large."""
    blocks, block, places, cells = [], [], [], 0
    keys: set[Any] = set()
    for record in records:
        if not keys.issuperset(record):
            keys.update(record)
            check_size(count - 1, len(keys))
        block.append(record)
        places.append(lines.number)
        cells += len(keys)
        if cells > _BLOCK_CELLS:
            blocks.append(pd.DataFrame(block))
            block, cells = [], 0
    if not places:
        raise ValueError("The file has no rows.")
    frame = pd.concat(blocks + [pd.DataFrame(block)] * bool(block), ignore_index=True)
    return frame.infer_objects(), np.array(places)


def json_lines(source: Source, layout: Layout, _: str | None) -> Sheet:
    count = source.count_lines()
    with source.text(layout.encoding) as text:
        lines = _Lines(text, layout)
        frame, places = _gather(_objects(lines), lines, count)
    alike = collections.defaultdict(list)
    for key in frame:
        alike[folded(key)].append(key)
    for keys in alike.values():
        if len(keys) > 1 and frame[keys].count(axis=1).max() == 1:
            raise ValueError(f"Some lines have the key {keys[0]!r}, and some {keys[1]!r}. Use one.")
    return Sheet.of(frame.items(), places=places, unit="line")


def _objects(lines: _Lines) -> Iterator[dict[str, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    for line in lines:
        try:
            record = decoder.decode(line)
            if not isinstance(record, dict):
                raise ValueError(f"it is a {type(record).__name__}")
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"Line {lines.number:,} is not one JSON object ({getattr(error, 'msg', error)}). "
                f"Write an object on each line, or pass --skip-lines {lines.number}."
            ) from None
        yield record


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    for key, value in pairs:
        if type(value) is list and value and type(value[0]) is float:
            record[key] = _compact(value)
    return record


def _compact(values: list[Any]) -> Any:
    """An embedding takes a quarter of the room as an array."""
    return np.array(values) if {*map(type, values)} <= {float, int} else values


def weka(source: Source, layout: Layout, _: str | None) -> Sheet:
    """ARFF. A nominal attribute is a category."""
    count = source.count_lines()
    with source.text(layout.encoding) as text:
        lines = _Lines(text, layout)
        try:
            found = arff.load(_declared(lines), return_type=arff.DENSE_GEN)
            frame, places = _gather((dict(enumerate(row)) for row in found["data"]), lines, count)
        except arff.ArffException as error:
            fault = _ARFF_FAULTS.get(type(error), "is not ARFF, or something is missing before it")
            raise ValueError(f"Line {lines.number:,} {fault}. Correct it.") from None
    columns = (
        (name, frame[i].astype("category") if isinstance(kind, list) else frame[i])
        for i, (name, kind) in enumerate(found["attributes"])
    )
    return Sheet.of(columns, places=places, unit="line")


def _declared(lines: _Lines) -> Iterator[str]:
    """With each declaration in the form that the library reads rightly.

    It would cut the fraction off an "integer", which to Weka is any number. It lacks dates and
    tabs, and can take for ever to refuse a faulty list of values.
    """
    rest = iter(lines)
    for line in itertools.takewhile(lambda line: not line.lower().startswith("@data"), rest):
        if line.lower().startswith("@relation"):
            yield "@relation table"
        elif found := _ATTRIBUTE.fullmatch(line):
            name, nominal, number = found.groups()
            yield f"@attribute {name} {nominal or ('numeric' if number else 'string')}"
        elif not line.startswith("%"):
            raise ValueError(
                f"Line {lines.number:,} comes before @data, and is not an @attribute that is "
                "numeric, string, date or a {list}. Put quotes round names and values with spaces."
            )
    yield "@data"
    yield from rest
