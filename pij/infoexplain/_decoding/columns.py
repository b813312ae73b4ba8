"""An explanation as the named columns that a decoder reads."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pij._base.doubt import Doubt
from pij._inputs import containers, intake, schema
from pij._inputs.fields import CONTINUOUS, Field, Gapped, as_array, check_finite

MAX_COLUMNS = 5000
MAX_CELLS = 200_000_000
_MOST_UNPOOLED = 256
BLOCKS = 8
SINGLE, _DOUBLE = 1e-6, 1e-13  # Of a number, what some steps in that precision may get wrong.
_WHOLE = ""  # The key of an explanation that is a plain array.


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One array of an explanation.

    Attributes:
        names: Of its columns. Those of a category are its values, one-hot.
        region: If it is pooled, the column to which each entry of an example is added.
        whole: Whether it holds whole numbers.
        rounding: The share of its size that may be rounding error.
    """

    field: Field
    names: tuple[str, ...]
    region: np.ndarray | None = None
    whole: bool = False
    rounding: float = SINGLE

    def encode(self, label: str, values: np.ndarray) -> np.ndarray:
        field = self.field
        if values.shape[1:] != field.shape:
            raise ValueError(
                f"Each row of '{label}' has shape {values.shape[1:]}, but the decoder was fitted "
                f"to shape {field.shape}. Give rows [n, ...], even for one case."
            )
        if (values.dtype.kind == "U") != isinstance((field.categories or [0])[0], str):
            raise ValueError(f"'{label}' must be text or numbers, as it was for the decoder.")
        check_finite(label, values)
        if field.categories is not None:  # A category that is new matches none.
            return (values.reshape(-1, 1) == np.array(field.categories)[None]).astype(np.float64)
        flat = values.reshape(len(values), -1)
        if self.region is None:
            return flat.astype(np.float64)
        entries = np.arange(flat.shape[1])
        pooling = sparse.csr_array((np.ones(len(entries)), (entries, self.region)))
        return np.vstack([rows @ pooling for rows in np.array_split(flat, -(-flat.size // 2**24))])

    def moved(self, values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """One example, changed from the columns `old` to `new`. A region shares a change evenly."""
        if self.field.categories is not None:
            return values if (old == new).all() else np.array(self.field.categories)[new.argmax()]
        if self.region is not None:
            shares = (new - old) / np.bincount(self.region)
            return values + shares[self.region].reshape(values.shape)
        return new.reshape(values.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """How the arrays of an explanation become columns.

    Attributes:
        doubts: About how its kinds were guessed.
    """

    label: str
    parts: tuple[Part, ...]
    doubts: tuple[Doubt, ...] = ()

    @classmethod
    def of(
        cls,
        label: str,
        explanation: Any,
        features: Sequence[str] | None = None,
        regions: Any = None,
        has_classes: bool = False,
        kinds: Mapping[str, str] | None = None,
    ) -> "Columns":
        """With `has_classes`, each row's first axis is that of the classes."""
        kinds = kinds or {}
        arrays, fields, doubts = _arrays(label, explanation, None, kinds)
        parts = []
        for key, values in arrays.items():
            field = fields[key]
            part = _part(label, field, values, regions, has_classes)
            parts.append(dataclasses.replace(part, rounding=_rounding(values)))
            doubts += [Doubt("doubtful_kind", field.doubt)] if field.doubt else []
        if features is not None and _WHOLE in arrays:
            parts = [_named(parts[0], features)]
        columns, rows = cls(label, tuple(parts), tuple(doubts)), len(next(iter(arrays.values())))
        width = len(columns.names)
        if width > MAX_COLUMNS or rows * width > MAX_CELLS:
            raise ValueError(
                f"'{label}' makes {rows:,} rows of {width:,} columns; the limits are "
                f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Pool it with regions=, or give "
                "fewer rows or categories."
            )
        return columns

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    @property
    def whole(self) -> np.ndarray:
        """Which columns hold whole numbers. The mark of a missing value is one."""
        each = [
            [False, True] if isinstance(part.field, Gapped) else [part.whole] * len(part.names)
            for part in self.parts
        ]
        return np.concatenate(each)

    @property
    def rounding(self) -> np.ndarray:
        return np.repeat([p.rounding for p in self.parts], [len(p.names) for p in self.parts])

    @property
    def spans(self) -> list[slice]:
        """Each part's columns."""
        ends = np.cumsum([0, *(len(part.names) for part in self.parts)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @property
    def one_hot(self) -> list[slice]:
        """The columns of each category."""
        pairs = zip(self.parts, self.spans, strict=True)
        return [span for part, span in pairs if part.field.categories is not None]

    def arrays(self, explanation: Any) -> list[np.ndarray]:
        """The array of each part."""
        fields = [part.field for part in self.parts]
        if containers.has_columns(explanation) == (fields[0].name == _WHOLE):
            names = [field.name for field in fields]
            wanted = "a plain array" if names == [_WHOLE] else f"named columns {names}"
            raise ValueError(f"The decoder was fitted to {wanted}. Give the same again.")
        return list(_arrays(self.label, explanation, fields, {})[0].values())

    def encode(self, explanation: Any) -> np.ndarray:
        """[n, columns], in double precision."""
        pairs = zip(self.parts, self.arrays(explanation), strict=True)
        return np.hstack([part.encode(_title(self.label, part.field.name), v) for part, v in pairs])

    def moved(self, arrays: list[np.ndarray], old: np.ndarray, new: np.ndarray) -> Any:
        """The explanation of these `arrays` in the user's form, with `new` as its columns."""
        moved = {
            part.field.name: np.array(list(map(part.moved, values, old[:, span], new[:, span])))
            for part, span, values in zip(self.parts, self.spans, arrays, strict=True)
        }
        return moved.get(_WHOLE, moved)


def check_kinds(kinds: Mapping[str, str] | None, read: Sequence[Columns]) -> None:
    names = {part.field.name or columns.label for columns in read for part in columns.parts}
    if unknown := [name for name in kinds or () if name not in names]:
        raise ValueError(
            f"kinds= names {unknown[0]!r}, which is not a column: {sorted(names)[:20]}."
        )


def unwrapped(explanation: Any) -> Any:
    """The array in SHAP's `Explanation`."""
    return explanation.values if hasattr(explanation, "base_values") else explanation


def _rounding(values: np.ndarray) -> float:
    """Numbers that single precision holds exactly may have been worked out in it."""
    if values.dtype.kind != "f":
        return _DOUBLE
    with np.errstate(over="ignore"):
        single = values.itemsize <= 4 or np.array_equal(values, values.astype(np.float32))
    return SINGLE if single and (values.itemsize <= 4 or np.any(values % 1)) else _DOUBLE


def _title(label: str, key: str) -> str:
    return label if key == _WHOLE else f"{label}: {key}"


def _arrays(
    label: str, explanation: Any, expected: list[Field] | None, kinds: Mapping[str, str]
) -> tuple[dict[str, np.ndarray], dict[str, Field], list[Doubt]]:
    """Each column in the user's form, with its field, and the doubts that no field holds."""
    if containers.has_columns(explanation):
        intake.check_aligned(explanation=explanation)
        pairs = [(str(name), cells) for name, cells in containers.columns_of(explanation)]
        return _of_columns(pairs, expected, kinds, ())
    values = containers.to_numpy(label, unwrapped(explanation))
    if values.ndim > 1 or (expected and expected[0].shape and not isinstance(expected[0], Gapped)):
        values = as_array(label, values)
        if values.dtype.kind == "U" and values.ndim > 1:
            raise ValueError(
                f"'{label}' is text with several values a row. Give a mapping from each concept's "
                "name to its column."
            )
        return {_WHOLE: values}, {_WHOLE: Field(_WHOLE, values.shape[1:])}, []
    named = expected and [dataclasses.replace(expected[0], name=label)]
    arrays, fields, doubts = _of_columns([(label, values)], named, kinds, [label])
    if label not in fields:
        raise ValueError(f"'{label}' holds a dict in each row. Give a table, or one array.")
    field = dataclasses.replace(fields[label], name=_WHOLE)
    return {_WHOLE: arrays[label]}, {_WHOLE: field}, doubts


def _of_columns(
    pairs: list[tuple[str, Any]],
    expected: list[Field] | None,
    kinds: Mapping[str, str],
    wanted: Sequence[str],
) -> tuple[dict[str, np.ndarray], dict[str, Field], list[Doubt]]:
    if expected is None:
        # Even two different fractions are attributions, which must keep their sum.
        fractions = {name: CONTINUOUS for name, cells in pairs if _has_fractions(name, cells)}
        kinds = {**fractions, **kinds}
    found = schema.read(pairs, expected or (), kinds, None if expected else wanted, True)
    arrays = {}
    for name, field in found.fields.items():
        values = found.values[name]
        if field.categories is None:
            arrays[name] = values.reshape(len(values), *field.shape)
        else:  # A new category stays as it came.
            known = np.array(field.categories, object)[np.maximum(values, 0)]
            cells = found.sheet.cells[schema.tidy(name)].astype(object)
            own = cells.astype(str) if isinstance(known[0], str) else cells
            arrays[name] = as_array(name, np.where(values < 0, own, known))
            if _has_fractions(name, arrays[name][values < 0]):
                raise ValueError(
                    f"'{name}' had a few whole numbers, which were read as categories, and now has "
                    f"fractions. Fit again with kinds={{{name!r}: '{CONTINUOUS}'}}."
                )
    return arrays, found.fields, found.doubts


def _has_fractions(name: str, cells: Any) -> bool:
    try:
        values = containers.to_numpy(name, cells)
    except ValueError:  # The schema says what is wrong with it.
        return False
    floats = values.ndim == 1 and values.dtype.kind == "f"
    return floats and bool(np.nanmax(np.abs(np.modf(values)[0]), initial=0))


def _part(label: str, field: Field, values: np.ndarray, regions: Any, per_class: bool) -> Part:
    key, shape, stem = field.name, field.shape, field.name or "feature"
    if field.categories is not None:
        return Part(field, tuple(f"{stem} is {c}" for c in field.categories))
    if isinstance(field, Gapped):
        return Part(field, (stem, f"{stem} is missing"))
    size = math.prod(shape)
    if len(shape) < 2 or (regions is None and size <= _MOST_UNPOOLED):
        if size > MAX_COLUMNS:
            raise ValueError(
                f"'{_title(label, key)}' has {size:,} columns; the limit is {MAX_COLUMNS:,}. If "
                "it holds images, give them their shape, and they are pooled."
            )
        names = [f"{stem}{list(index) if index else ''}" for index in np.ndindex(shape)]
        return Part(field, tuple(names), whole=values.dtype.kind != "f")
    region, names = regions_of(shape[per_class:], BLOCKS if regions is None else regions, stem)
    if per_class:
        region = (np.arange(shape[0])[:, None] * len(names) + region[None]).ravel()
        names = [f"class {c}, {name}" for c in range(shape[0]) for name in names]
    return Part(field, tuple(names), region)


def regions_of(shape: tuple[int, ...], regions: Any, stem: str) -> tuple[np.ndarray, list[str]]:
    """The region of each entry of an example, flat, and the regions' names."""
    if isinstance(regions, numbers.Integral) and int(regions) > 0:
        cuts = [np.array_split(np.arange(length), min(int(regions), length)) for length in shape]
        counts = [len(blocks) for blocks in cuts]
        if math.prod(counts) > MAX_COLUMNS:
            raise ValueError(f"regions={regions} makes more than {MAX_COLUMNS:,} columns.")
        along = [np.repeat(np.arange(len(blocks)), list(map(len, blocks))) for blocks in cuts]
        spans = [[f"{block[0]}:{block[-1] + 1}" for block in blocks] for blocks in cuts]
        names = [
            f"{stem}[{', '.join(span[i] for span, i in zip(spans, index, strict=True))}]"
            for index in np.ndindex(*counts)
        ]
        return np.ravel_multi_index(np.ix_(*along), counts).ravel(), names
    labels = np.asarray(regions)
    if labels.ndim and labels.shape != shape[-labels.ndim :] and labels.shape == shape[:-1]:
        labels = labels[..., None]  # The channels come last.
    elif not labels.ndim or labels.shape != shape[-labels.ndim :] or labels.dtype.kind == "f":
        raise ValueError(
            f"regions must be a count above 0, or a whole number or a name for each pixel of an "
            f"example, whose shape is {shape}."
        )
    found, region = np.unique(np.broadcast_to(labels, shape), return_inverse=True)
    return region.ravel(), [
        name if isinstance(name, str) else f"region {name}" for name in found.tolist()
    ]


def _named(part: Part, features: Sequence[str]) -> Part:
    """With the user's name for each column."""
    names = tuple(map(str, features))
    if len(names) != len(part.names) or len(set(names)) < len(names):
        raise ValueError(
            f"features must give {len(part.names)} different names, one for each column."
        )
    return dataclasses.replace(part, names=names)
