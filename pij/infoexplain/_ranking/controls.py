"""Control explanations, which explain nothing or only a part, as baselines for a score."""

import numpy as np

from pij.infoexplain._decoding.columns import Columns

RANDOM = "random attributions"
OUTPUT_ONLY = "output only"
SUM_ONLY = "{}: sum only"
SUM_REMOVED = "{}: sum removed"
UNTRAINED = "{}: untrained model"
UNTRAINED_ALONE = "{}: untrained model, its own decisions"
PER_EXPLANATION = (SUM_ONLY, SUM_REMOVED, UNTRAINED, UNTRAINED_ALONE)

_MOST_RANDOM_COLUMNS = 64


def random(rows: int, width: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, 0x6E6F697365])
    return rng.standard_normal((rows, min(width, _MOST_RANDOM_COLUMNS)))


def has_sum(columns: Columns) -> bool:
    """Whether they can be attributions: several columns, none of them categories or counts."""
    return len(columns.names) > 1 and not columns.one_hot and not columns.whole.any()


def sum_and_rest(
    columns: Columns, table: np.ndarray, has_classes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sum, for each class explained, and what is left once that is taken out.

    It is taken evenly from the entries that are not zero, because a zero would then show it.
    """
    classes = columns.parts[0].field.shape[0] if has_classes else 1
    sizes = [
        np.ones(len(p.names)) if p.region is None else np.bincount(p.region) for p in columns.parts
    ]
    by_class = table.reshape(len(table), classes, -1)
    weights = ((table != 0) * np.concatenate(sizes)).reshape(by_class.shape)
    sums = by_class.sum(axis=2, keepdims=True)
    rest = by_class - sums * weights / np.maximum(weights.sum(axis=2, keepdims=True), 1)
    # A decoder would scale up mere rounding, and might find the sum in it.
    size = np.abs(by_class).sum(axis=2, keepdims=True)
    rest[np.abs(rest) <= 1e-6 * np.abs(by_class)] = 0
    sums[np.abs(sums) <= 1e-6 * size] = 0
    return sums[..., 0], rest.reshape(table.shape)
