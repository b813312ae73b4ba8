"""The demo's story: a network has learned to read the ink's colour, and pij takes that out."""

import argparse
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx

import pij
from pij._engine.parallel import side_by_side
from pij._plots import charts, html
from pij._plots.result import FORMAT, page
from pij.cli import output
from pij.data import digits
from pij.networks import MLP

_INKS = {"green": (0, 1, 0), "red": (1, 0, 0)}
_TAUGHT, _STUDIED = 0.95, 0.8  # How often a digit over 4 is red, and another green.
_LESSONS, _STEPS, _BATCH = 1500, 600, 128


def _paint(pictures: np.ndarray, name: str, inks: np.ndarray) -> np.ndarray | None:
    """The edit of the colour, for pictures [rows, height, width, channels]."""
    if name != "colour":
        return None
    colours = np.array([_INKS[ink] for ink in inks], np.float32)
    return pictures.max(axis=3, keepdims=True) * colours[:, None, None]


class _Network(nnx.Module):
    """A layer on each 2 × 2 patch, a hidden layer, and the logits."""

    def __init__(self, seed: int) -> None:
        # From NumPy, as JAX's generators would be compiled first.
        def weights(_: Any, shape: tuple[int, ...], *__: Any) -> np.ndarray:
            return rng.normal(scale=shape[0] ** -0.5, size=shape).astype(np.float32)

        rng = np.random.default_rng(seed)
        own: dict[str, Any] = {"kernel_init": weights, "rngs": nnx.Rngs(0)}
        self.patches, self.hidden = nnx.Linear(12, 16, **own), nnx.Linear(49 * 16, 64, **own)
        self.last = nnx.Linear(64, 2, **own)

    def features(self, pictures: Any) -> jax.Array:
        patches = pictures.reshape(-1, 7, 2, 7, 6).swapaxes(2, 3).reshape(-1, 7, 7, 12)
        return nnx.relu(self.hidden(nnx.relu(self.patches(patches)).reshape(len(pictures), -1)))

    def __call__(self, pictures: Any) -> jax.Array:
        return self.last(self.features(pictures))


def _trained(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> _Network:
    graph, weights = nnx.split(_Network(int(rng.integers(2**31))))
    adam = optax.adam(3e-3)

    @jax.jit
    def train(weights: Any, x: jax.Array, y: jax.Array, batches: jax.Array) -> Any:
        def loss(weights: Any, rows: jax.Array) -> jax.Array:
            logits = nnx.merge(graph, weights)(x[rows])
            return optax.softmax_cross_entropy_with_integer_labels(logits, y[rows]).mean()

        def step(state: Any, rows: jax.Array) -> Any:
            updates, moments = adam.update(jax.grad(loss)(state[0], rows), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        return jax.lax.scan(step, (weights, adam.init(weights)), batches)[0][0]

    return nnx.merge(graph, train(weights, x, y, rng.integers(len(x), size=(_STEPS, _BATCH))))


def _inks_of(found: pij.Discovery, x: np.ndarray) -> np.ndarray:
    """The found concept's values, under the names that a look at its pictures gives them."""
    if not found.concepts:
        raise ValueError("No concept was found, so the story cannot go on. Try another --seed.")
    values = next(iter(found.concepts.values()))
    redness = np.bincount(values, (x[..., 0] - x[..., 1]).sum(axis=(1, 2)))
    return np.where(redness[values] > 0, "red", "green")


def run(options: argparse.Namespace) -> None:
    rng, (grey, digit) = np.random.default_rng(options.seed), digits()
    order = rng.permutation(len(digit))
    grey, digit = grey[order].reshape(-1, 14, 2, 14, 2, 1).mean(axis=(2, 4)), digit[order]
    taught, over = np.arange(len(digit)) < _LESSONS, 1 * (digit > 4)
    is_red = over == (rng.random(len(digit)) < np.where(taught, _TAUGHT, _STUDIED))
    x: Any = _paint(grey, "colour", np.where(is_red, "red", "green"))
    output.say("Training a small network to tell whether a digit is over 4...")
    model = _trained(x[taught], over[taught], rng)
    x, digit, y = x[~taught], digit[~taught], over[~taught]
    hidden, decided = np.asarray(model.features(x)), np.asarray(model(x)).argmax(axis=1)

    def split() -> pij.Reading:
        return pij.measure(
            {"digit": digit},
            decided,
            rest=hidden,
            seeds=options.seeds,
            steps=options.steps or 300,
            gamma=0.03,
            network=MLP((32,)),
            head=MLP((32,), 2),
            raw_check=False,
        )

    def search() -> tuple[pij.Discovery, pij.Effects, pij.Fix]:
        found = pij.discover({"digit": digit}, decided, rest=x, encoder="none")
        output.say("Changing what was found, and removing it...")
        colour = {"colour": _inks_of(found, x)}
        fix = pij.remove(model, x, colour, "colour", y=y, edit=_paint, steps=options.steps)
        return found, fix.before, fix

    output.say("Splitting what it knows, and searching the pictures...")
    reading, (found, effects, fix) = side_by_side(split, search)
    results = {"reading": reading, "discovery": found, "effects": effects, "fix": fix}
    titles = "1. Is the digit enough?", "2. What else is there?", "3. Which way?", "4. Is it gone?"
    output.show(
        f"A small network learned whether a digit is over 4. In {_TAUGHT:.0%} of its training "
        "pictures,\nsuch digits were red and the others green. pij is not told of the colour.\n"
        "The target is the network's decision, and the rest is its hidden layer."
    )
    for title, result in zip(titles, results.values(), strict=True):
        output.show(f"\n{title}\n\n{result}")
    output.say("Drawing the report...")
    rows = np.flatnonzero(fix.test)[np.unique(digit[fix.test], return_index=True)[1]]
    inks = {ink: _paint(x[rows], "colour", np.full(len(rows), ink)) for ink in _INKS}
    decisions = {
        when: charts.decided(
            {k: (v, np.asarray(one(v)).argmax(axis=1)) for k, v in inks.items()},
            y[rows],
            ("≤ 4", "> 4"),
        )
        for when, one in {"before": model, "after": fix.model}.items()
    }
    report = html.render(
        "demo.html",
        pages={name: page(result) for name, result in results.items()},
        decisions=decisions,
        rows=len(x),
        cues=[f"{share:.0%}" for share in (_TAUGHT, _STUDIED)],
        version=pij.__version__,
    )
    content = {"format": FORMAT, "rows": len(x)} | {k: r.to_dict() for k, r in results.items()}
    output.write(options, content, {output.REPORT: report, output.CHECKPOINT: reading.known})
