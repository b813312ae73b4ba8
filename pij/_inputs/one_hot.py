"""Columns that are the flags of one category, and so must be changed together."""

import numpy as np

_ONE_EACH = 0.98  # Of the rows, which must have exactly one of some flags for them to be one-hot.
_SURELY = 8  # Or else so many rows would have had two of them by chance.


def one_hot_groups(sample: np.ndarray) -> list[list[int]]:
    """Runs of neighbouring flags, perhaps scaled, of which no row has two high."""
    low, high = sample == sample.min(axis=0), sample == sample.max(axis=0)
    flags, high = (low | high).all(axis=0), high & ~low
    runs: list[list[int]] = []
    for place in np.flatnonzero(flags).tolist():
        follows = runs and runs[-1][-1] == place - 1
        if follows and not high[high[:, place]][:, runs[-1]].any():
            runs[-1].append(place)
        else:
            runs.append([place])

    def is_group(run: list[int]) -> bool:
        shares = high[:, run].mean(axis=0)
        twice = len(sample) * (shares.sum() ** 2 - shares @ shares) / 2
        return len(run) > 1 and (shares.sum() >= _ONE_EACH or twice >= _SURELY)

    return [run for run in runs if is_group(run)]
