"""What a partition means, seen by changing its code and decoding (He and Toyoizumi, Fig. 7)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pij._base.sampling import spread_over
from pij._base.seeds import place_of
from pij._base.types import ELSE, Data, Tree
from pij._engine import runs
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Promoted
from pij._steps.encode_decode import decode, encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 1000
_ROWS = 8
_MOST_VALUES = 16
_LEVELS = np.linspace(0.01, 0.99, 9)
SCAN_VALUES = np.linspace(-2.5, 2.5, 9)
SCAN_UNITS = 5
_STARTS = 100

_Codes = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Variation:
    """Some rows of x, each rebuilt with one partition set to each of some values.

    Attributes:
        rows: Which rows of x.
        values: Categories [values], or codes [values, width].
        own: For each row, the place of the value that is nearest its own code.
        x: An array [rows, values, ...], or a mapping of such arrays.
    """

    name: str
    rows: np.ndarray
    values: np.ndarray
    own: np.ndarray
    x: Tree

    def figure(self, picture: Callable[[Tree], ArrayLike] | None = None) -> "Figure":
        """A column for each row and a line for each value. A frame marks each row's own value.

        Args:
            picture: Makes an image of one example. The default takes x to be images.
        """
        from pij._plots import examples  # Late, so that `import pij` loads no plotting code.

        def drawn(row: int, value: int) -> ArrayLike:
            one = runs.take(self.x, (row, value))
            return one if picture is None else picture(one)

        return examples.variation(drawn, self.name, self.values, self.own)


def vary(
    known: Knowledge, name: str, x: Data, *, rows: ArrayLike | None = None, seed: int | None = None
) -> Variation:
    """Rebuilds some rows of `x` with the partition `name` changed and the others held.

    A category takes each value that it has in `x`, or the commonest 16. A continuous code takes
    those of 9 rows, from one end of its main axis to the other. To see what a reading drew from
    "else", `promote` it first.

    Args:
        known: With "else", whose decoder draws.
        name: Any partition.
        x: An array [n, ...], a mapping of named arrays, or a table.
        rows: Up to 1,000 indices of the rows to rebuild. The default is 8 from all over `x`.
        seed: Which seed's partitions. The default is the first.

    Returns:
        A `Variation`, whose `figure()` is a picture of the concept.

    Example:
        >>> pij.vary(known, "shape", x).x.shape  # 8 rows, each in the 4 shapes.
        (8, 4, 4, 5)
    """
    knowledge.check(known, "vary")
    if ELSE not in known.names:
        raise ValueError("pij.vary needs the decoder that comes with 'else'. Call pij.split first.")
    if name not in known.names:
        raise ValueError(f"{name!r} is not one of the partitions {list(known.names)}.")
    known = knowledge.select(known, [place_of(seed, known.seeds)])
    codes = encode(known, x)
    code, categories = codes[name][0], known.partitions[name].space.categories
    every = np.arange(len(code))
    rows = spread_over(every, _ROWS) if rows is None else np.asarray(rows)
    if not (rows.ndim == 1 and rows.dtype.kind in "iu" and 0 < len(rows) <= MAX_ROWS) or not (
        np.isin(rows, every).all()
    ):
        raise ValueError(f"rows must list 1 to {MAX_ROWS:,} indices from 0 to {len(code) - 1:,}.")
    if categories:
        counts = code.sum(axis=0)
        used = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_VALUES, np.sum(counts > 0))])
        values, tried = np.array(categories)[used], used[:, None] == np.arange(len(categories))
    else:
        centred = code - code.mean(axis=0, dtype=np.float64)
        axis = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        order = np.argsort(centred @ axis * np.sign(axis[np.abs(axis).argmax()]), kind="stable")
        values = tried = code[order[(_LEVELS * len(order)).astype(int)]]
    own = np.linalg.norm(code[rows, None] - tried[None], axis=-1).argmin(axis=1)
    rebuilt = moved(known, codes, rows, name, slice(None), tried)
    return Variation(name, rows, values, own, runs.take(rebuilt, 0))


def moved(
    known: Knowledge,
    codes: Mapping[str, np.ndarray],
    rows: np.ndarray,
    name: str,
    unit: int | slice,
    values: np.ndarray,
) -> Tree:
    """x as [seeds, rows, values, ...], with part of one code set to each value."""
    changed = {key: np.repeat(code[:, rows, None], len(values), 2) for key, code in codes.items()}
    changed[name][..., unit] = values
    return decode(known, changed)


class Survey(NamedTuple):
    """Each unit of a Gaussian "else", moved through `SCAN_VALUES` in many images.

    Attributes:
        order: The units, those that change the picture most first, [seeds, units].
        means: The mean decoded image, [seeds, units, values, ...].
    """

    order: np.ndarray
    means: np.ndarray


def survey_units(known: Knowledge, codes: _Codes) -> Survey:
    starts = _starts(codes)[:_STARTS]
    effects, means = [], []
    for unit in range(codes[ELSE].shape[-1]):
        images = moved(known, codes, starts, ELSE, unit, SCAN_VALUES)
        effects.append(images.var(axis=2).reshape(len(images), -1).sum(axis=1))
        means.append(images.mean(axis=1))
    return Survey(np.argsort(-np.stack(effects, axis=1)), np.stack(means, axis=1))


def scan_figure(known: Knowledge, images: np.ndarray) -> "Figure":
    """A latent scan of the first seed: each row moves one code and holds the others.

    There is a row for each promoted concept, and for the units of a Gaussian "else" that change the
    picture most.

    Args:
        known: Partitions of grey images, with "else".
        images: Rows to start from, [n, height, width], which also show which codes are in use.
    """
    from pij._plots import examples

    known = knowledge.select(known, [0])
    codes = encode(known, images)
    moves: dict[str, tuple[str, int | slice, np.ndarray]] = {}
    levels = np.linspace(0.01, 0.99, len(SCAN_VALUES))
    for name, partition in known.partitions.items():
        if isinstance(partition, Promoted) and partition.space.categories:
            symbols = np.quantile(codes[name][0].argmax(axis=-1), levels, method="nearest")
            moves[name] = name, slice(None), np.eye(partition.space.width)[symbols]
        elif isinstance(partition, Promoted):
            moves[name] = name, 0, np.quantile(codes[name][0, :, 0], levels)
    for unit in survey_units(known, codes).order[0, :SCAN_UNITS]:
        moves[f"{ELSE} {unit}"] = ELSE, unit, SCAN_VALUES

    rows = {
        label: moved(known, codes, start[None], *move)[0, 0]
        for (label, move), start in zip(moves.items(), _starts(codes), strict=False)
    }
    return examples.scans(rows, images.min(), images.max())


def _starts(codes: _Codes) -> np.ndarray:
    return np.random.default_rng(0).permutation(codes[ELSE].shape[1])
