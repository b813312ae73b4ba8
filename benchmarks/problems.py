"""Problems whose true reading is known.

For independent categorical partitions, two values of one partition are equivalent if swapping them
never changes the target's distribution. The true reading is the entropy of those classes.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import stats

ROWS = 20_000
MIN_MERGE_COST = 0.03


@dataclasses.dataclass(frozen=True)
class Problem:
    name: str
    concepts: dict[str, np.ndarray]
    y: np.ndarray
    truth: dict[str, float]


def _entropy(p: np.ndarray) -> float:
    return float(-np.sum(p * np.log(p)))


def _classes(table: np.ndarray, axis: int) -> np.ndarray:
    """The equivalence class of each value along an axis of the target's table."""
    slices = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
    return np.unique(slices, axis=0, return_inverse=True)[1].ravel()


def from_table(
    name: str,
    table: np.ndarray,
    rng: np.random.Generator,
    shares: list[np.ndarray] | None = None,
    noise: float = 0.0,
    rows: int = ROWS,
) -> Problem:
    """Samples a target that is `table` at the partitions' values, a share `noise` of it wrong."""
    shares = shares or [np.full(size, 1 / size) for size in table.shape]
    values = [rng.choice(len(p), rows, p=p) for p in shares]
    table = np.unique(table, return_inverse=True)[1].reshape(table.shape)
    labels = table.max() + 1
    y = (table[tuple(values)] + (rng.random(rows) < noise) * rng.integers(1, labels, rows)) % labels
    names = "abcde"[: table.ndim]
    truth = [_entropy(np.bincount(_classes(table, i), p)) + 0.0 for i, p in enumerate(shares)]
    return Problem(
        name, dict(zip(names, values, strict=True)), y, dict(zip(names, truth, strict=True))
    )


def _grid(function: Callable[..., np.ndarray], *sizes: int) -> np.ndarray:
    return function(*np.indices(sizes)).astype(int)


def known_answers(seed: int = 0, rows: int = ROWS) -> list[Problem]:
    rng = np.random.default_rng(seed)
    columns = rng.random((rows, 8))
    other = rng.integers(4, size=rows)
    rare = [np.array([0.98, 0.02]), np.full(4, 0.25)]
    return [
        from_table("parity", _grid(lambda a, b: a % 2, 10, 6), rng, rows=rows),
        from_table("xor", _grid(np.logical_xor, 2, 2), rng, rows=rows),
        from_table("noisy xor", _grid(np.logical_xor, 2, 2), rng, noise=0.1, rows=rows),
        from_table(
            "green and metal", _grid(lambda a, b: (a == 3) & (b == 1), 8, 2), rng, rows=rows
        ),
        from_table("mod 5 by 3", _grid(lambda a, b: a % 5 * 3 + b, 10, 3), rng, rows=rows),
        Problem(
            "quartile",
            {"a": columns, "b": other},
            columns[:, 0] > 0.25,
            {"a": _entropy(np.array([0.25, 0.75])), "b": 0.0},
        ),
        from_table("rare flag", _grid(lambda a, b: a, 2, 4), rng, rare, rows=rows),
        Problem(
            "unrelated",
            {"a": columns, "b": other},
            rng.integers(2, size=rows),
            {"a": 0.0, "b": 0.0},
        ),
    ]


def further_answers(seed: int = 0, rows: int = ROWS) -> list[Problem]:
    """Other kinds of problem, which played no part in developing the Bernoulli channel."""
    rng = np.random.default_rng([seed, 2])
    columns, coin = rng.normal(size=(rows, 3)), rng.integers(2, size=rows)
    tables = {
        "xor of three": _grid(lambda a, b, c: (a + b + c) % 2, 2, 4, 6),
        "majority": _grid(lambda a, b, c: a + b + c > 1, 2, 2, 2),
        "switch": _grid(lambda a, b, c: np.where(a, b % 2, c > 1), 2, 6, 3),
        "sum mod 3": _grid(lambda a, b: (a + b) % 3, 9, 3),
        "greater": _grid(lambda a, b: a // 2 > b, 6, 2),
        "one of six": _grid(lambda a, b: a // 2, 12, 5),
    }
    band = np.abs(columns[:, 0]) < stats.norm.ppf(0.75)
    return [
        *(from_table(name, table, rng, rows=rows) for name, table in tables.items()),
        from_table("noisy or", _grid(lambda a, b: (a < 2) | b, 5, 2), rng, noise=0.05, rows=rows),
        Problem(
            "band xor coin",
            {"a": columns, "b": coin},
            band ^ coin,
            dict.fromkeys("ab", float(np.log(2))),
        ),
    ]


def _least_merge_cost(table: np.ndarray, shares: list[np.ndarray], noise: float) -> float:
    """The least accuracy that is lost by merging two classes of one partition."""
    labels = len(np.unique(table))
    weights = np.prod(np.meshgrid(*shares, indexing="ij"), axis=0)
    least = 1.0
    for axis, p in enumerate(shares):
        classes = _classes(table, axis)
        mass = np.bincount(classes, p)
        slices = np.moveaxis(table, axis, 0)[np.unique(classes, return_index=True)[1]]
        for a, b in zip(*np.triu_indices(len(mass), 1), strict=True):
            differ = np.sum(weights.sum(axis) * (slices[a] != slices[b]))
            least = min(least, differ * min(mass[a], mass[b]))
    return least * (1 - noise - noise / (labels - 1))


def random_problem(seed: int, rows: int = ROWS) -> Problem:
    """2 to 5 partitions of 2 to 10 values, in which any merge of two classes costs 3% or more.

    The target is a random table over the classes, or their sum modulo the number of labels.
    """
    rng = np.random.default_rng([seed, 1])
    partitions = rng.integers(2, 6)
    noise = rng.choice([0.0, 0.0, 0.05, 0.1, 0.2])
    is_sum, uneven = rng.random() < 0.2, rng.random() < 0.4
    while True:
        sizes = rng.integers(2, 11, partitions)
        counts = [1 if rng.random() < 0.15 else rng.integers(2, size + 1) for size in sizes]
        labels = rng.choice([2, 2, 3, 4, 5, 10])
        small = np.indices(counts).sum(0) % labels if is_sum else rng.integers(labels, size=counts)
        classes = [rng.permutation(np.arange(s) % c) for s, c in zip(sizes, counts, strict=True)]
        table = small[np.ix_(*classes)]
        shares = [rng.dirichlet(np.full(size, 4.0 if uneven else 1e9)) for size in sizes]
        if np.ptp(table) and _least_merge_cost(table, shares, noise) >= MIN_MERGE_COST:
            shape = "×".join(f"{c}/{s}" for c, s in zip(counts, sizes, strict=True))
            name = f"{seed}: {'sum' if is_sum else 'table'} {shape} -> {labels}, noise {noise}"
            return from_table(name, table, rng, shares, noise, rows)
