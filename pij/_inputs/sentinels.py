"""Finds sentinel values: numbers that may stand for a missing one, as -200 and 999999 do."""

import re

import numpy as np

_PILE = 5  # Rows. Fewer are outliers, which the scaling pulls in.
_MOST = 3  # Surveys put several codes side by side: 97, 98 and 99.
_NEIGHBOURS = 10


def find(distinct: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """The piles at either end of some sorted values, each of which has `counts` rows."""
    low = distinct[: _piled(distinct, counts)]
    high = distinct[len(distinct) - _piled(distinct[::-1], counts[::-1]) :]
    return tuple(np.concatenate([low, high]).tolist())


def _piled(values: np.ndarray, counts: np.ndarray) -> int:
    """How many of the first values are piles, with a gap between them and the others."""
    for size in range(1, min(_MOST, len(values) // 2, len(values) - 2) + 1):
        value, rest = values[size - 1], values[size:]
        digits = f"{abs(value):.7g}"
        nines = re.fullmatch(r"9{2,}(\.9+)?", digits if value % 1 else f"{abs(value):.0f}")
        # A stand-in is typed, so it has few decimals. 999 is suspect even once.
        least = 1 if nines and abs(value) > 900 else _PILE
        if counts[size - 1] < least or re.search(r"\.\d{3,}$|e-", digits):
            break
        gap, near = abs(rest[0] - value), rest[: _NEIGHBOURS + 1]
        step = np.ptp(near) / (len(near) - 1)
        rows = np.cumsum(counts[size:])
        quartiles = rest[np.searchsorted(rows, [rows[-1] / 4, rows[-1] * 3 / 4])]
        # Many amounts are truly 0 in many rows, so it takes more to suspect that.
        apart = gap > 10 * step and gap > np.ptp(quartiles) / (2 if value else 1)
        only_negative = value <= -1 and rest.min() >= 0 and len(rest) >= _NEIGHBOURS
        if apart or only_negative or (nines and gap > 3 * step):
            return size
    return 0
