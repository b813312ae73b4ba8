"""Comparing two readings of the same rows."""

import math

import numpy as np

from pij._base import formatting
from pij._base.doubt import Doubt
from pij._base.estimate import UNKNOWN, Estimate
from pij._base.types import ELSE
from pij._counting.cells import Cells
from pij._interventions import contrasting
from pij._interventions.effects import Effects
from pij._readings.reading import Reading
from pij._readings.reliance import Contrast, Pairing
from pij._reliance.gains import Gain

# The warnings of a reading that bear on its `unique`.
_INHERITED = {"cannot_tell", "many_concepts", "repeated_rows", "doubtful_kind"}
_INHERITED |= {"doubtful_header", "stand_in"}


def contrast(reading: Reading | Effects, other: Reading | Effects) -> Contrast:
    """How much more one target relies on each concept than another does, on the same rows.

    It is `unique` in `reading` less `unique` in `other`. The rows are paired, so the luck of the
    sample that both share cancels. The intervals are not corrected for the number of concepts.
    They allow that a target which was predicted less well may only have been harder to fit.

    For the `Effects` of two models, it is the `flips` of the first less those of the second.

    Args:
        reading, other: Of the same concepts and rows, in the same order. Their targets might be two
            models' decisions, or a model's decisions and the true labels.

    Returns:
        A `Contrast`, which maps each concept to an `Estimate` in nats.

    Example:
        >>> concepts = {"shape": shape, "bright": bright}
        >>> both = pij.measure(concepts, (shape % 2) ^ bright)
        >>> fair = pij.measure(concepts, shape % 2)
        >>> round(pij.contrast(both, fair)["bright"].value, 2)
        0.69
    """
    if isinstance(reading, Effects) or isinstance(other, Effects):
        return contrasting.contrast(reading, other)
    first, second = _pairing(reading), _pairing(other)
    names, others = ({*each.reliance} - {ELSE} for each in (reading, other))
    if names != others:
        odd = formatting.either([*map(repr, sorted(names ^ others))])
        raise ValueError(
            f"Only one of the readings has {odd}. `unique` depends on the other concepts, so "
            "measure both with the same ones."
        )
    if reading.rows != other.rows:
        raise ValueError(
            f"The readings have {reading.rows:,} and {other.rows:,} rows. Give both the same rows."
        )
    for name, digest in first.digests.items():
        if second.digests.get(name, digest) != digest:
            raise ValueError(
                f"'{name}' differs between the readings. Give both the same rows, in one order."
            )

    rows = np.union1d(first.rows, second.rows)
    grouped = [Cells.of(one.groups[rows]) for one in (first, second) if one.groups is not None]
    groups = min(grouped, key=lambda cells: cells.size, default=None)
    harder, same, differences = _harder(first, second), _same_fits(first, second), {}
    for name in filter(other.reliance.__contains__, reading.reliance):
        a, b = first.gains[name], second.gains[name]
        influence = np.zeros(len(rows))
        influence[np.searchsorted(rows, first.rows)] += a.influence
        influence[np.searchsorted(rows, second.rows)] -= b.influence
        one, two = reading.reliance[name].unique, other.reliance[name].unique
        value = one.value - two.value
        gain = Gain(value, influence, math.hypot(a.below, b.above), math.hypot(a.above, b.below))
        down, up = (gain._replace(below=0.0, above=0.0) if same else gain).reach(groups)
        low, high = max(value - down, one.low - two.high), min(value + up, one.high - two.low)
        if harder > 0:
            high = max(high, value + harder + gain._replace(above=b.below).reach(groups)[1])
        elif harder < 0:
            low = min(low, value + harder - gain._replace(below=a.below).reach(groups)[0])
        differences[name] = UNKNOWN if math.isnan(value) else Estimate(value, low, high)
    warnings = [
        Doubt(doubt.code, f"In the {which} reading: {doubt.message}")
        for which, each in (("first", reading), ("second", other))
        for doubt in each.warnings
        if doubt.code in _INHERITED
    ]
    return Contrast(differences, warnings)


def _same_fits(first: Pairing, second: Pairing) -> bool:
    """Whether the targets were fitted alike in every row, so that the fits' errors cancel.

    That is so for a score and any rising function of it.
    """
    return first.left == second.left and all(
        gain.value == other.value and np.array_equal(gain.influence, other.influence)
        for name, gain in first.gains.items()
        if (other := second.gains.get(name)) is not None
    )


def _harder(first: Pairing, second: Pairing) -> float:
    """How many more nats the first fit left than the second.

    The rows cannot tell whether that target is noisier or only harder to fit. If it is harder, any
    concept could add that much more to it than was found.
    """
    if first.left is None or second.left is None or first.classes != second.classes:
        return 0.0
    return first.left - second.left


def _pairing(reading: Reading) -> Pairing:
    if not isinstance(reading, Reading):
        raise ValueError(f"pij.contrast takes two Readings, not {type(reading).__name__}.")
    if reading._pairing is None:
        raise ValueError(
            "pij.contrast needs `reliance`, which a reading of sets, of multiple choice or of "
            "under 10 rows lacks."
        )
    return reading._pairing
