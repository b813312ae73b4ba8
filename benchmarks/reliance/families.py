"""Random problems whose reliance is known. Every draw is kept, however hard.

Only a draw whose target is constant is made again, since nothing can be asked of it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from benchmarks.reliance import truth
from benchmarks.reliance.truth import Problem

Random = np.random.Generator
_STEPS = 120  # A number lies anywhere within one of so many steps, and acts through its step.
_SPAN = 4.0
_MIDDLES = ((np.arange(_STEPS) + 0.5) * 2 / _STEPS - 1) * _SPAN
_OUTCOMES = np.linspace(-16, 16, 801)  # Likewise for a target that is a number.


def _weights(rng: Random, sizes: Sequence[int], correlation: float) -> np.ndarray:
    """Each concept follows a common cause that often, and is otherwise drawn on its own."""
    uneven, causes = rng.random() < 0.4, max(sizes)
    own = [rng.dirichlet(np.full(size, 3.0 if uneven else 1e9)) for size in sizes]

    def given(cause: int) -> np.ndarray:
        each = [
            correlation * (np.arange(len(p)) == cause % len(p)) + (1 - correlation) * p for p in own
        ]
        return functools.reduce(np.multiply.outer, each)

    return np.mean([given(cause) for cause in range(causes)], axis=0)


def _correlation(rng: Random) -> float:
    return rng.choice([0.0, 0.0, 0.5, 0.8, 0.9, 0.95])


def _coarse(rng: Random, sizes: Sequence[int]) -> tuple[list[int], tuple[np.ndarray, ...]]:
    """How many groups of each concept's values matter, and an index from values to groups."""
    counts = [1 if rng.random() < 0.3 else int(rng.integers(2, size + 1)) for size in sizes]
    counts[0] = max(counts[0], 2)
    groups = [rng.permutation(np.arange(s) % c) for s, c in zip(sizes, counts, strict=True)]
    return counts, np.ix_(*groups)


def _noisy(labels: np.ndarray, classes: int, noise: float) -> np.ndarray:
    return (1 - noise) * np.eye(classes)[labels] + noise / classes


def _binary(logits: np.ndarray) -> np.ndarray:
    return np.stack([special.expit(-logits), special.expit(logits)], axis=-1)


def _additive(rng: Random, sizes: Sequence[int], scales: Sequence[float]) -> np.ndarray:
    counts, spread = _coarse(rng, sizes)
    effects = [rng.normal(size=count) * rng.choice(scales) for count in counts]
    return functools.reduce(np.add.outer, [e - e.mean() for e in effects])[spread]


def _draw(rng: Random, shares: np.ndarray) -> np.ndarray:
    """An index from each row of probabilities."""
    return np.sum(rng.random((len(shares), 1)) > shares.cumsum(axis=1)[:, :-1], axis=1)


def _sampled(rng: Random, rows: int, weights: np.ndarray, odds: np.ndarray) -> Problem:
    values = np.unravel_index(rng.choice(weights.size, rows, p=weights.ravel()), weights.shape)
    return _problem(rng, values, _draw(rng, odds[values]), weights, odds)


def _problem(
    rng: Random, values: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray, odds: np.ndarray
) -> Problem:
    found, concepts = truth.enumerated(weights, odds), {}
    classes = odds.shape[-1] != len(_OUTCOMES)
    for axis, (name, column) in enumerate(zip("abcdef", values, strict=False)):
        number = weights.shape[axis] == _STEPS
        concepts[name] = (
            ((column + rng.random(len(y))) * 2 / _STEPS - 1) * _SPAN if number else column
        )
        nats, groups = truth.needed(weights, odds, axis)
        if classes and (not number or groups <= 4):
            found[axis]["nats"] = nats
    if not classes:
        y = _OUTCOMES[y] + rng.uniform(-0.5, 0.5, len(y)) * np.diff(_OUTCOMES)[0]
    return Problem(concepts, y, dict(zip(concepts, found, strict=True)))


def _sizes(rng: Random, most: int = 10) -> list[int]:
    return rng.integers(2, most + 1, rng.integers(2, 6)).tolist()


def _table(rng: Random, sizes: Sequence[int]) -> np.ndarray:
    (counts, spread), classes = _coarse(rng, sizes), rng.choice([2, 2, 3, 5, 10])
    labels = (
        np.indices(counts).sum(0) % classes
        if rng.random() < 0.25
        else rng.integers(classes, size=counts)
    )
    return _noisy(labels[spread], classes, rng.choice([0, 0, 0.1, 0.3, 0.6]))


def tables(rng: Random, rows: int) -> Problem:
    """2 to 5 independent categories, and a random table or a sum of them, with or without noise."""
    sizes = _sizes(rng)
    return _sampled(rng, rows, _weights(rng, sizes, 0.0), _table(rng, sizes))


def correlated(rng: Random, rows: int) -> Problem:
    """The same, where each follows a common cause 50 to 95% of the time."""
    sizes = _sizes(rng)
    return _sampled(
        rng, rows, _weights(rng, sizes, rng.choice([0.5, 0.8, 0.9, 0.95])), _table(rng, sizes)
    )


def weak(rng: Random, rows: int) -> Problem:
    """Effects that add up in the log-odds, many of them barely visible."""
    sizes = _sizes(rng, 6)
    logits = _additive(rng, sizes, [0.05, 0.15, 0.4, 1.0])
    return _sampled(rng, rows, _weights(rng, sizes, _correlation(rng)), _binary(logits))


def rare(rng: Random, rows: int) -> Problem:
    """The same, with a class of about 1 to 5%."""
    sizes = _sizes(rng, 6)
    logits = _additive(rng, sizes, [0.3, 1.0]) - rng.uniform(3.2, 5)
    return _sampled(rng, rows, _weights(rng, sizes, _correlation(rng)), _binary(logits))


def shortcuts(rng: Random, rows: int) -> Problem:
    """A model that names the first concept, but in up to 30% of rows the second."""
    size, follows = rng.choice([2, 4, 10]), rng.choice([0, 0.01, 0.05, 0.1, 0.3])
    a, b, _ = np.indices([size, size, 3])
    noise = rng.choice([0, 0.05, 0.2])
    odds = (1 - follows) * _noisy(a, size, noise) + follows * _noisy(b, size, noise)
    return _sampled(rng, rows, _weights(rng, a.shape, _correlation(rng)), odds)


def _numbers(rng: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Two correlated Gaussians and a category that may go with the first, and their weights."""
    a, b, c = np.meshgrid(_MIDDLES, _MIDDLES, np.arange(3), indexing="ij")
    r, pull = _correlation(rng), rng.choice([0.0, 1.5])
    weights = np.exp(-(a**2 - 2 * r * a * b + b**2) / (2 * (1 - r**2)))
    weights *= special.softmax(pull * a * (c - 1), axis=-1)
    return a, b, c, weights / weights.sum()


def numbers(rng: Random, rows: int) -> Problem:
    """Classes from two numbers and a category: by a slope, a cut, a band, a wave or a product."""
    a, b, c, weights = _numbers(rng)
    cut, slope = rng.normal() / 2, rng.choice([0, 0.1, 0.5, 1])
    forms = [a + slope * b, a - cut, np.abs(a) - 0.8, np.sin(2.5 * a) + slope * b, a * b - cut]
    forms += [np.where(c == 1, a - cut, -1.0), a * (c - 1) + slope * b, a**2 + b**2 - 1.5]
    form = forms[rng.integers(len(forms))]
    if rng.random() < 0.5:
        return _sampled(rng, rows, weights, _binary(form * rng.choice([0.5, 1.5, 4])))
    return _sampled(rng, rows, weights, _noisy((form > 0) * 1, 2, rng.choice([0, 0.2])))


def proxies(rng: Random, rows: int) -> Problem:
    """Classes or a number from a curve of one number, beside an idle noisy copy of that curve."""
    a, b = np.meshgrid(_MIDDLES, _MIDDLES, indexing="ij")
    curve = [np.sin(3 * a), np.abs(a) - 1, (a > 0.3) - 0.5, a**2 / 3 - 1][rng.integers(4)]
    weights = np.exp(-(a**2) / 2 - ((b - curve) / rng.choice([0.2, 0.6])) ** 2 / 2)
    odds = _binary(curve * rng.choice([2, 8]))
    if rng.random() < 0.5:
        odds = special.softmax(
            -(((_OUTCOMES - curve[..., None]) / rng.choice([0.3, 1])) ** 2) / 2, axis=-1
        )
    return _sampled(rng, rows, weights / weights.sum(), odds)


def linear(rng: Random, rows: int) -> Problem:
    """A number that is a weighted sum of 2 to 6 correlated Gaussians, with noise."""
    count, r = rng.integers(2, 7), _correlation(rng)
    apart = np.abs(np.arange(count) - np.arange(count)[:, None])
    covariance = r ** (apart if rng.random() < 0.5 else apart > 0)
    slopes = rng.normal(size=count) * rng.choice([0, 0, 0.1, 1, 1], count)
    x, noise = rng.multivariate_normal(np.zeros(count), covariance, rows), rng.choice([0.1, 1, 4])
    found = truth.gaussian(covariance, slopes, noise)
    y = x @ slopes + rng.normal(size=rows) * np.sqrt(noise)
    return Problem(
        dict(zip("abcdef", x.T, strict=False)), y, dict(zip("abcdef", found, strict=False))
    )


def mixtures(rng: Random, rows: int) -> Problem:
    """A number whose mean, and at times spread, is set by 2 or 3 categories. Tails may be long."""
    sizes = rng.integers(2, 6, rng.integers(2, 4)).tolist()
    counts, spread = _coarse(rng, sizes)
    means = rng.normal(size=counts)[spread] * rng.choice([0.2, 1, 2.5])
    scales = np.exp(rng.normal(size=counts)[spread] * rng.choice([0, 0, 0.4]))
    z = (_OUTCOMES - means[..., None]) / scales[..., None]
    odds = special.softmax(-(z**2) / 2 if rng.random() < 0.7 else -np.abs(z), axis=-1)
    return _sampled(rng, rows, _weights(rng, sizes, _correlation(rng)), odds)


def groups(rng: Random, rows: int) -> Problem:
    """Groups of 3 to 20 rows that share two of four concepts, and a luck that moves the odds."""
    size, sizes = min(rng.choice([3, 10, 20]), rows // 30), rng.integers(2, 5, 4).tolist()
    shared, own = _weights(rng, sizes[:2], _correlation(rng)), _weights(rng, sizes[2:], 0.0)
    logits, luck = _additive(rng, sizes, [0.3, 1.0]), np.array([-1, 1]) * rng.choice([0.5, 2])
    member = np.arange(rows) // size
    drawn = (
        rng.choice(shared.size, rows, p=shared.ravel())[member],
        rng.choice(own.size, rows, p=own.ravel()),
    )
    values = (*np.unravel_index(drawn[0], shared.shape), *np.unravel_index(drawn[1], own.shape))
    y = _draw(rng, _binary(logits[values] + rng.choice(luck, rows)[member]))
    odds = _binary(logits[..., None] + luck).mean(axis=-2)
    return dataclasses.replace(
        _problem(rng, values, y, np.multiply.outer(shared, own), odds), groups=member
    )


def many(rng: Random, rows: int) -> Problem:
    """8 to 20 columns, of which up to four matter: by an XOR, a table or a sum."""
    sizes = rng.integers(2, 4, rng.integers(2, 5)).tolist()
    forms = [_table(rng, sizes), _binary(_additive(rng, sizes, [0.4, 1.5]))]
    forms.append(_noisy(np.indices(sizes)[:3].sum(axis=0) % 2, 2, rng.choice([0, 0.2])))
    few = _sampled(rng, rows, _weights(rng, sizes, 0.0), forms[rng.integers(3)])
    idle = {
        f"idle {i}": rng.normal(size=rows) if rng.random() < 0.3 else rng.integers(3, size=rows)
        for i in range(rng.integers(6, 17))
    }
    nothing = dict.fromkeys(["alone", "unique", "share", "nats"], 0.0)
    return Problem(idle | few.concepts, few.y, dict.fromkeys(idle, nothing) | few.truth)


def vectors(rng: Random, rows: int) -> Problem:
    """Three categories, of which the last is given only as a vector that hides it among noise."""
    sizes, width = rng.integers(2, 4, 3).tolist(), rng.choice([8, 32])
    found = _sampled(rng, rows, _weights(rng, sizes, _correlation(rng)), _table(rng, sizes))
    x = rng.normal(size=(rows, width))
    x[:, :3] = (np.eye(3)[found.concepts["c"]] + 0.02 * x[:, :3]) * rng.choice([0.1, 2])
    del found.truth["c"]["nats"]
    turned = x @ np.linalg.qr(rng.normal(size=(width, width))).Q
    return dataclasses.replace(found, concepts=found.concepts | {"c": turned})


FAMILIES: dict[str, Callable[[Random, int], Problem]] = {
    family.__name__: family
    for family in (
        tables,
        correlated,
        weak,
        rare,
        shortcuts,
        numbers,
        linear,
        mixtures,
        groups,
        many,
        vectors,
        proxies,
    )
}


def draw(family: str, seed: int) -> Problem:
    """With 300 to 20,000 rows, evenly on a log scale."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    rows = round(300 * (20_000 / 300) ** rng.random())
    while not np.ptp((problem := FAMILIES[family](rng, rows)).y):
        pass
    return problem
