"""What the model does when random sets of units are replaced. Every explanation shares this."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from pij._models import adapt
from pij._models.model import Options
from pij._models.rows import Ready
from pij.infoexplain._faithfulness.inputs import Inputs

BASELINE, NEAR = "baseline", "near rows"
_SETS = 16  # Of each size, for each row.
# Shares of the units. Small sets tell units apart, and large ones show interactions.
_SMALL, _LARGE = 1 / 16, 1 / 4
_NEAREST = 16  # Rows among which two donors are drawn. Fewer would be nearer, and add more luck.
_BATCH_VALUES, _BATCH_ROWS, _BATCH_TOKENS = 2**21, 4096, 4096

Outputs = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Refused(ValueError):
    """The model takes the rows as they are, and not with features replaced."""


class Trial(NamedTuple):
    """The model's response to the replaced sets of one size.

    Attributes:
        sets: Which units each replaces, [rows, sets, units].
        falls: Way -> the output less that after replacing, [draws, rows, sets, outputs].
    """

    sets: np.ndarray
    falls: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The rows that are tested, and those that may lend their values.

    Attributes:
        places, donors: Among the rows of x.
        values, pool, baseline: [places, entries], [donors, entries], and like `values`.
        units, coded, scale: Each entry's unit, whether it is a code, and its standard deviation.
    """

    places: np.ndarray
    donors: np.ndarray
    values: np.ndarray
    pool: np.ndarray
    baseline: np.ndarray
    units: np.ndarray
    coded: np.ndarray
    scale: np.ndarray

    def by_unit(self, entries: np.ndarray) -> np.ndarray:
        """Sums [..., entries] to [..., units]."""
        count = len(self.units)
        members = sparse.csr_array((np.ones(count, np.float32), (np.arange(count), self.units)))
        return (entries.reshape(-1, count) @ members).reshape(*entries.shape[:-1], -1)

    def apart(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Standardised differences. Two codes that differ are 1 apart, and so is a gap."""
        apart = (one - other) / self.scale
        odd = self.coded | np.isnan(apart)
        if not odd.any():
            return apart
        return np.where(odd, (one != other) & ~(np.isnan(one) & np.isnan(other)), apart)


def caller(model: Any, inputs: Inputs) -> tuple[Outputs, Callable[[], Any]]:
    """From flat rows and their owners to the model's own outputs; and a block to run it in.

    An estimator's margin is what SHAP explains if it has one, and otherwise its probabilities.
    """
    if not callable(model) and hasattr(model, "decision_function"):
        model = model.decision_function
    adapted = adapt.adapt(model, Options())
    entries = int(np.prod(inputs.shape))
    tokens = inputs.parts[0].coded and inputs.parts[0].values.ndim > 1
    size = int(np.clip((_BATCH_TOKENS if tokens else _BATCH_VALUES) // entries, 4, _BATCH_ROWS))

    def outputs(flat: np.ndarray, owners: np.ndarray) -> np.ndarray:
        parts = [slice(first, first + size) for first in range(0, len(flat), size)]
        each = [adapted.raw(Ready(inputs.batch(flat[p], owners[p])), owners[p]) for p in parts]
        return np.concatenate(each)

    return outputs, adapted.sharing_cores


def trials(outputs: Outputs, rows: Rows, own: np.ndarray, rng: np.random.Generator) -> list[Trial]:
    """The small sets first. `own` is the output for the rows as they are."""
    count = int(rows.units.max()) + 1
    small = max(round(count * _SMALL), 1)
    sizes = [small, max(round(count * _LARGE), small + 1)] if count >= 4 else [small]
    drawn = [np.array([_sets(count, size, rng) for _ in rows.places]) for size in sizes]
    every = np.concatenate(drawn, axis=1)
    step = max(min(_BATCH_VALUES // len(rows.units), _BATCH_ROWS) // (3 * every.shape[1]), 1)
    falls = []
    for first in tqdm(range(0, len(own), step), "Replacing features", leave=False, disable=None):
        some = np.arange(first, min(first + step, len(own)))
        changed = np.array([_replaced(rows, row, every[row], rng) for row in some])
        owners = np.repeat(rows.places[some], 3 * every.shape[1])
        try:
            after = outputs(changed.reshape(len(owners), -1), owners)
        except ValueError as error:
            raise Refused(f"With some features replaced, the model fails: {error}") from error
        falls.append(own[some, None, None] - after.reshape(*changed.shape[:3], -1))
    parts = np.split(np.concatenate(falls).swapaxes(0, 1), [drawn[0].shape[1]], axis=2)
    each = zip(drawn, parts, strict=False)
    return [Trial(sets, {BASELINE: part[:1], NEAR: part[1:]}) for sets, part in each]


def _sets(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """[sets, units], cut from random orders so that the units are covered evenly."""
    each = count // size
    wanted = min(_SETS, count) if size == 1 else _SETS
    orders = [rng.permutation(count)[: each * size] for _ in range(-(-wanted // each))]
    members = np.reshape(orders, (-1, size))[:wanted]
    sets = np.zeros((wanted, count), bool)
    np.put_along_axis(sets, members, True, axis=1)
    return sets


def _replaced(rows: Rows, row: int, sets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[3, sets, entries]: by the baseline, and by two rows that are alike in what is kept."""
    distances = ~sets @ rows.by_unit(rows.apart(rows.pool, rows.values[row]) ** 2).T
    distances[:, rows.donors == rows.places[row]] = np.inf
    count = int(np.clip(len(rows.pool) // 20, 2, _NEAREST))
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    donors = rng.permuted(nearest, axis=1)[:, :2].T
    baseline = np.broadcast_to(rows.baseline[row], (len(sets), len(rows.units)))
    others = np.stack([baseline, *rows.pool[donors]])
    return np.where(sets[:, rows.units], others, rows.values[row])
