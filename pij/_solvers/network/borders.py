"""Moves the borders between the few symbols that merging leaves of a continuous partition.

Merging can only choose among the borders that clustering drew. In a multiple-choice question few
objects bear on the answer, and the gradient is too faint to correct them afterwards. So each
symbol's share of the examples is searched directly, on the loss of the finished code.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pij._engine import devices, runs
from pij._engine.train_loop import Run
from pij._partitions.bottleneck import Bottleneck
from pij._solvers.network.model import Limited, Weights
from pij.information import entropy

_MOST_SYMBOLS = 3
_STEPS = np.geomspace(3e-4, 0.08, 8)  # Shares of the examples that change sides.
_PASSES = 2


def _see(limited: Limited, weights: Weights, run: Run, rows: Array) -> tuple[Any, Any]:
    """For the examples of these rows: their codes, and the logits before merging."""
    reader = limited.reader
    examples = reader.layout.shared(run.frozen.task, rows).examples
    ports = zip(reader.ports, weights.ports, reader.inputs(run.frozen, examples), strict=True)
    logits = [None if port.direct else port.unmerged(own, code) for port, own, code in ports]
    return limited.emit((weights, run), examples).codes, logits


def _costs(
    limited: Limited, weights: Weights, run: Run, rows: Array, sides: Any, inside: Array
) -> tuple[Array, Array]:
    """The loss for each mask [masks, examples] of those that send the codes of the first side.

    Also how often each example is shown.
    """
    reader, head = limited.reader, {"params": weights.head}
    batch = reader.layout.shared(run.frozen.task, rows)
    values: Any = [
        reader.head.apply(head, limited.gathered(weights, run, codes), method="each")
        for codes in sides
    ]
    ours, theirs = values

    def loss(mask: Array) -> Array:
        laid_out = batch.lay_out(jnp.where(mask[:, None], ours, theirs))
        outputs: Any = reader.head.apply(head, laid_out, batch.mask, method="pool")
        return reader.error(outputs, run.frozen, batch, train=False)

    return jax.lax.map(loss, inside), batch.shown


def move(limited: Limited, weights: Weights, run: Run, rows: np.ndarray) -> Weights:
    """One run's weights, with each border where loss + γ × entropy on these rows is least."""
    for i, port in enumerate(limited.reader.ports):
        symbols = np.unique(run.frozen.merged[i])
        if port.symbolic and not port.categories and len(symbols) <= _MOST_SYMBOLS:
            for symbol in symbols[1:] if run.frozen.open[i] else ():
                moved = _moved(limited, weights, run, rows, i, symbol)
                weights = weights._replace(ports=_with(weights.ports, i, moved))
    return weights


def _moved(
    limited: Limited, weights: Weights, run: Run, rows: np.ndarray, port: int, symbol: int
) -> Bottleneck:
    shared = limited, *devices.replicate((weights, run, rows))
    codes, logits = runs.compiled(_see)(*shared)
    merged, own = run.frozen.merged[port], weights.ports[port]
    lead, rival = _lead(np.asarray(logits[port]), merged, symbol)
    sides = [_with(codes, port, code) for code in (np.full_like(rival, symbol), rival)]
    ranked, border = np.sort(lead), np.float32(0)
    for _ in range(_PASSES):
        places = np.searchsorted(ranked, border) + len(lead) * np.r_[_STEPS, -_STEPS]
        borders = np.r_[border, ranked[np.clip(places.astype(int), 0, len(lead) - 1)]]
        inside = lead > borders[:, None]
        losses, shown = jax.device_get(runs.compiled(_costs)(*shared, sides, inside))
        nats = [entropy(np.bincount(np.where(mask, symbol, rival), shown)) for mask in inside]
        border = borders[np.argmin(losses + run.gamma * np.array(nats))]
    return own._replace(bias=own.bias - border * (merged == symbol))


def _lead(logits: np.ndarray, merged: np.ndarray, symbol: int) -> tuple[np.ndarray, np.ndarray]:
    """By how much each example prefers a symbol to the best of the others, and which that is."""
    others = np.setdiff1d(merged, symbol).astype(np.int32)
    mine, *theirs = (np.logaddexp.reduce(logits.T[merged == each]) for each in (symbol, *others))
    return mine - np.max(theirs, axis=0), others[np.argmax(theirs, axis=0)]


def _with(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
