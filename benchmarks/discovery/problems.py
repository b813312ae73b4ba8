"""Random embeddings with planted factors, and tasks that need them. No draw is rejected."""

from typing import NamedTuple

import numpy as np

KINDS = ("plain", "faint", "rare", "XOR", "correlated", "three values")
_FAINT = 0.03


class Problem(NamedTuple):
    """The planted factors and their kinds are for scoring alone."""

    concepts: dict[str, np.ndarray]
    tasks: dict[str, np.ndarray]
    rest: np.ndarray
    factors: list[np.ndarray]
    kinds: list[str]
    about: dict[str, float]


def draw(seed: int, planted: bool = True, rows: int = 0, width: int = 0) -> Problem:
    """Up to three factors. With none planted, the embeddings hold them and no task needs them."""
    rng = np.random.default_rng([seed, planted])
    rows = rows or int(rng.choice([2000, 3000, 5000]))
    width = width or int(rng.choice([16, 64, 128, 384]))
    flag = rng.random(rows) < 0.5
    concepts: dict[str, np.ndarray] = {
        "flag": flag,
        "colour": rng.integers(rng.integers(3, 7), size=rows),
    }
    if rng.random() < 0.3:
        concepts["age"] = rng.normal(size=rows)
    kinds = [str(kind) for kind in rng.choice(KINDS, rng.integers(1, 4))]
    factors = [_factor(kind, flag, rng) for kind in kinds]
    noise = float(rng.choice([0.0, 0.05, 0.15]))
    needed = [(f, k) for f, k in zip(factors, kinds, strict=True) if planted]
    tasks = _tasks(concepts, needed, noise, rng)
    bent, separation = rng.random() < 0.3, float(rng.uniform(7, 14))
    rest = _embedded(concepts, factors, kinds, width, separation, bent, rng)
    about = {"rows": rows, "width": width, "noise": noise, "bent": bent, "apart": separation}
    return Problem(concepts, tasks, rest, factors * planted, kinds * planted, about)


def _factor(kind: str, flag: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if kind == "three values":
        return rng.integers(3, size=len(flag))
    if kind == "correlated":
        return (flag ^ (rng.random(len(flag)) < 0.2)).astype(int)
    share = 0.05 if kind == "rare" else rng.uniform(0.3, 0.7)
    return (rng.random(len(flag)) < share).astype(int)


def _tasks(
    concepts: dict[str, np.ndarray],
    needed: list[tuple[np.ndarray, str]],
    noise: float,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """One for each factor, which may join it to a named concept and to the factor before it."""
    flag, colour = concepts["flag"], concepts["colour"]
    named = [flag, colour == 0, colour > 0, concepts.get("age", colour - 1) > 0.2]
    tasks = []
    for place, (factor, kind) in enumerate(needed):
        if kind == "three values":
            tasks.append(np.where(named[2], factor, 0) if rng.random() < 0.5 else factor)
            continue
        own = factor == 1
        if kind == "XOR":
            own = own ^ flag
        elif rng.random() < 0.6:
            other = named[rng.integers(len(named))]
            own = own | ~other if rng.random() < 0.5 else own & other
        if place and rng.random() < 0.5:
            before = needed[place - 1][0] == 1
            own = own | before if kind == "rare" or before.mean() < 0.2 else own & before
        tasks.append(own.astype(int))
    while not tasks or rng.random() < 0.3:
        one, other = (named[i] for i in rng.choice(len(named), 2, replace=False))
        task = one ^ other if rng.random() < 0.5 else one | other
        tasks.append((one if task.all() else task).astype(int))
    return {f"task {i}": _noisy(task, noise, rng) for i, task in enumerate(tasks, 1)}


def _noisy(task: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    classes = max(task.max() + 1, 2)
    other = (task + rng.integers(1, classes, len(task))) % classes
    return np.where(rng.random(len(task)) < noise, other, task)


def _embedded(
    concepts: dict[str, np.ndarray],
    factors: list[np.ndarray],
    kinds: list[str],
    width: int,
    separation: float,
    bent: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """A random mixture of the concepts, the factors, and others that no task needs.

    A factor's values lie `separation` deviations of its own noise apart. A faint one has 3% of the
    others' scale, and so less variance than much that is only noise.
    """
    rows = len(factors[0])
    idle = [(rng.random(rows) < rng.uniform(0.1, 0.5)).astype(int) for _ in range(rng.integers(3))]
    parts = []
    everything = [*concepts.values(), *idle, *factors]
    for values, kind in zip(everything[::-1], [*kinds[::-1], *[""] * 6], strict=False):
        discrete = values.dtype.kind != "f"
        own = np.eye(values.max() + 1)[values.astype(int)][:, 1:] if discrete else values[:, None]
        own = own + rng.normal(size=own.shape) / separation
        parts.append(own * (_FAINT if kind == "faint" else 1.0))
    spare = max(width - sum(part.shape[1] for part in parts), 0)
    # Like a real embedding's, the noise falls off along a power law.
    parts.append(rng.normal(size=(rows, spare)) / np.arange(1, spare + 1) ** rng.uniform(0.5, 1.0))
    latent = np.hstack(parts)
    turn = np.linalg.qr(rng.normal(size=(latent.shape[1],) * 2)).Q
    mixed = (latent - latent.mean(axis=0)) @ turn
    if bent:
        mixed = np.tanh(0.5 * mixed / mixed.std() + 0.3 * rng.normal(size=mixed.shape[1]))
    return mixed.astype(np.float32)
