"""Fields as a network sees them: standardised, one-hot, side by side."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flax import struct

from pij._base.sampling import spread_over
from pij._base.types import Tree
from pij._engine import devices
from pij._engine.feeding import Matrix, Streamed
from pij._inputs import large, scaling
from pij._inputs.examples import Examples
from pij._inputs.fields import Field

_FIT_ROWS, _FIT_VALUES = 100_000, 100_000_000
_CHECKED_ROWS = 500
_BRIGHTEST = np.float32(255)


class View(struct.PyTreeNode):
    """Some fields, and the scaling of those that are continuous."""

    fields: tuple[Field, ...] = struct.field(pytree_node=False)
    scalings: tuple[scaling.Scaling | None, ...]

    @classmethod
    def fit(
        cls, fields: Sequence[Field], values: Mapping[str, np.ndarray], rows: np.ndarray
    ) -> "View":
        def fitted(field: Field) -> scaling.Scaling | None:
            if field.categories:
                return None
            if field.pixels:
                return scaling.Scaling(np.zeros(field.width), np.full(field.width, _BRIGHTEST))
            some = spread_over(rows, int(np.clip(_FIT_VALUES // field.width, 500, _FIT_ROWS)))
            return scaling.fit(values[field.name][some], len(field.shape) > 1)

        return cls(tuple(fields), tuple(map(fitted, fields)))

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(field.width for field in self.fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """One example's shape as a user's network gets it. A lone image keeps its own."""
        lone = len(self.fields) == 1 and self.fields[0].categories is None
        return self.fields[0].shape if lone and self.fields[0].shape else (sum(self.widths),)

    def standardise(self, values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        """Each field as indices [n], or bytes or standardised numbers [n, width], for `join`."""
        pairs = zip(self.fields, self.scalings, strict=True)
        return tuple(_standardised(f, fitted, values[f.name]) for f, fitted in pairs)

    def matrix(self, values: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> np.ndarray:
        """Some rows, standardised and side by side, [rows, width]."""
        some = {field.name: values[field.name][rows] for field in self.fields}
        return join(self.widths, self.standardise(some), slice(None))

    def whole(self, values: Mapping[str, np.ndarray]) -> Matrix:
        """The `matrix` of all the rows, which is streamed if any of its fields is."""
        arrays = [values[field.name] for field in self.fields]
        if not any(map(large.streams, arrays)):
            return self.matrix(values, slice(None))
        shape = len(arrays[0]), sum(self.widths)
        return Streamed(shape, lambda rows: self.matrix(values, rows), (arrays, self.scalings))

    def placed(self, examples: Examples) -> tuple[Tree, ...]:
        """`standardise`, for compiled programs. A step sends each field to the device only once."""

        def one(field: Field, fitted: scaling.Scaling | None) -> Tree:
            values = examples.values[field.name]
            prepared = functools.partial(_standardised, field, fitted)
            if large.streams(values):
                shape = len(values), field.width
                return Streamed(shape, lambda rows: prepared(values[rows]), (values, fitted))
            key = [array.tobytes() for array in fitted or ()]
            kept = examples.placed.get(field.name)
            if kept is None or kept[0] != key:
                kept = examples.placed[field.name] = key, devices.replicate(prepared(values))
            return kept[1]

        return tuple(map(one, self.fields, self.scalings))

    def check_units(self, values: Mapping[str, np.ndarray]) -> None:
        """Refuses numbers so unlike those that were fitted that a frozen network means nothing."""
        for field, fitted in zip(self.fields, self.scalings, strict=True):
            if fitted is None or field.pixels:
                continue
            array = values[field.name]
            sample = array[spread_over(np.arange(len(array)), _CHECKED_ROWS)]
            if fitted.is_foreign(sample):
                raise ValueError(
                    f"'{field.name}' seems to be in other units: it runs from {sample.min():.3g} "
                    f"to {sample.max():.3g}, and earlier steps saw {fitted.mean.mean():.3g} ± "
                    f"{fitted.scale.mean():.3g}. Scale it as it was scaled then."
                )

    def restore(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """Undoes `standardise` and `join`, from [..., width] to each field's own form."""
        parts = np.split(matrix, np.cumsum(self.widths)[:-1], axis=-1)
        return {
            field.name: field.decode(part if fitted is None else fitted.undo(part))
            for field, fitted, part in zip(self.fields, self.scalings, parts, strict=True)
        }


def _standardised(field: Field, fitted: scaling.Scaling | None, values: np.ndarray) -> np.ndarray:
    return np.asarray(values) if fitted is None or field.pixels else fitted.apply(values)


def join(widths: Sequence[int], arrays: Sequence[Any], rows: Any) -> Any:
    """Some rows of standardised fields as one matrix, in NumPy or inside a compiled program."""

    def numbers(part: Any, width: int) -> Any:
        if part.ndim != 2:
            return (part[:, None] == np.arange(width)[None]).astype(np.float32)
        return part / _BRIGHTEST if part.dtype == np.uint8 else part

    parts = [numbers(array[rows], width) for array, width in zip(arrays, widths, strict=True)]
    return parts[0].__array_namespace__().concat(parts, axis=1)
