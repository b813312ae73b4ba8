"""What an edit is trained for, and what it is chosen by.

Every kind of output is brought to logits [sides, rows, outputs]. A row has two sides if it comes
with an edit of itself.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pij._models.options import LABELS, NUMBERS, PROBABILITIES
from pij._models.outputs import CLASSES, SMALL, Head

_LEAST = 1e-30  # Of a probability, so that its logarithm is finite.
# The weight of a squared difference between a row's sides. It trades accuracy against flips.
_PAIRING = {CLASSES: 0.2, LABELS: 0.2, NUMBERS: 10.0}


class Link(NamedTuple):
    """What compiled code needs of a `Head`. Models that read alike share that code."""

    kind: str
    form: str
    deviations: tuple[float, ...]

    @classmethod
    def of(cls, head: Head) -> "Link":
        deviations = head.negligible / SMALL if head.kind == NUMBERS else ()
        return cls(head.kind, head.form, tuple(deviations))


def logits(head: Head, raw: np.ndarray) -> np.ndarray:
    """Those of classes sum to 0. A number is in units of its standard deviation."""
    return _logits(Link.of(head), raw, np)


def _logits(head: Link, raw: Any, xp: Any) -> Any:
    if head.kind == NUMBERS:
        return raw / xp.broadcast_to(xp.array(head.deviations), raw.shape)
    if head.form == PROBABILITIES and (head.kind == LABELS or raw.shape[-1] == 1):
        raw = xp.log(xp.maximum(raw, _LEAST)) - xp.log(xp.maximum(1 - raw, 1e-7))
    elif head.form == PROBABILITIES:
        raw = xp.log(xp.maximum(raw, _LEAST))
    if head.kind == LABELS:
        return raw
    raw = xp.concatenate([0 * raw, raw], axis=-1) if raw.shape[-1] == 1 else raw
    raw = xp.maximum(raw, raw.max(axis=-1, keepdims=True) - 1e3)  # A class may be masked out.
    return raw - raw.mean(axis=-1, keepdims=True)


def expected(head: Head, logits: np.ndarray) -> np.ndarray:
    """Probabilities, or the numbers."""
    return special.softmax(logits, axis=-1) if head.kind == CLASSES else head.shown(logits)


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.grad, argnums=1)
def gradient(
    head: Link,
    raw: jax.Array,
    targets: jax.Array,
    offsets: jax.Array,
    weights: jax.Array,
    firmness: float,
) -> jax.Array:
    """For `raw`, of the weighted log loss with counterfactual logit pairing (Garg et al. 2019)."""
    z = _logits(head, raw, jnp)
    if head.kind == CLASSES:
        losses = -targets * jax.nn.log_softmax(z + offsets)
    else:
        losses = (
            jnp.square(z - targets) if head.kind == NUMBERS else jnp.logaddexp(0, z) - targets * z
        )
    apart = jnp.square(z[0] - z[-1]).mean(axis=-1)
    return jnp.mean(
        weights * (losses.sum(axis=-1).mean(axis=0) + firmness * _PAIRING[head.kind] * apart)
    )


@functools.partial(jax.jit, static_argnums=0)
def pulled(head: Link, raw: jax.Array, outer: jax.Array) -> jax.Array:
    """A gradient for `logits` as one for `raw`."""
    return jax.vjp(lambda own: _logits(head, own, jnp), raw)[1](outer)[0]


def flips(head: Head, logits: np.ndarray) -> np.ndarray:
    """Whether each row's two sides are decided differently, at the usual threshold."""
    if head.kind == CLASSES:
        return logits[0].argmax(axis=1) != logits[1].argmax(axis=1)
    moved = np.abs(logits[0] - logits[1]) > SMALL if head.kind == NUMBERS else logits.prod(0) < 0
    return moved.any(axis=1)


def faults(head: Head, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's Brier score, plus twice the distance between its sides, which is about a flip.

    Unlike the log loss it is bounded, so that a few confident mistakes do not choose the edit.
    """
    shown = expected(head, logits)
    errors = np.square(shown - targets).mean(axis=0) + 2 * np.abs(shown[0] - shown[-1])
    return np.nan_to_num(errors.sum(axis=-1) / 2, nan=np.inf)
