"""What a task predicts, and how a prediction is scored."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from pij._base import constants
from pij._engine import hosts
from pij._inputs import scaling
from pij._inputs.examples import TARGET, Rows, check_rows
from pij._inputs.fields import Field
from pij._inputs.holdout import TRAIN

# Factors on the logits, from a quarter to nearly three, among which calibration chooses.
_CONFIDENCES = 2 ** np.linspace(-2, 1.5, 15, dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class Target:
    """A checked target.

    Attributes:
        values: Class indices [n], or standardised numbers [n, width].
        scaling: How the numbers were standardised; None for classes.
        given: The numbers before that, which rounds some together. None for classes.
    """

    field: Field
    values: np.ndarray
    scaling: scaling.Scaling | None
    given: np.ndarray | None = None

    @property
    def categorical(self) -> bool:
        return self.scaling is None

    @property
    def metric(self) -> str:
        return "accuracy" if self.categorical else "r2"

    def constant_guess(self, rows: np.ndarray) -> np.ndarray:
        """The best prediction for these rows that ignores the input, shape [width]."""
        if not self.categorical:
            return self.values[rows].mean(axis=0)
        counts = np.bincount(self.values[rows], minlength=self.field.width) + 0.1
        return (counts / counts.sum()).astype(np.float32)

    def chance(self, rows: np.ndarray) -> float:
        """The score of that prediction on the same rows."""
        if not self.categorical:
            return 0.0
        return float(np.bincount(self.values[rows]).max() / len(rows))

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """A network's outputs [..., width] as class probabilities, or as they are.

        A network that is shared with tasks of more classes has outputs to spare, which are dropped.
        """
        if not self.categorical:
            return outputs
        outputs = outputs[..., : self.field.width]
        odds = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def confidence(self, outputs: np.ndarray, rows: np.ndarray) -> float:
        """The factor on logits [rows, width] that gives the least loss; 1 for numbers.

        Networks are compared by their loss, which would otherwise say more about how overconfident
        each one happens to be than about what it knows.
        """
        if not self.categorical:
            return 1.0
        losses = [self.losses(self.predictions(c * outputs), rows).mean() for c in _CONFIDENCES]
        return float(_CONFIDENCES[np.argmin(losses)])

    def losses(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Log-loss, or half the squared error, of predictions [..., rows, width] -> [..., rows]."""
        if _is_repeated(predictions):
            return np.tile(self.losses(predictions[0], rows), (len(predictions), 1))
        y = self.values[rows]
        predictions = np.broadcast_to(
            predictions, (*predictions.shape[:-2], len(y), self.field.width)
        )
        if self.categorical:
            right = predictions[..., np.arange(len(y)), y].astype(np.float64)
            return 0.0 - np.log(np.maximum(right, constants.LEAST_PROBABILITY))
        return ((predictions - y) ** 2).mean(axis=-1, dtype=np.float64) / 2

    def credits(self, predictions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row's part in the score, shape [..., rows]. Their mean is the accuracy or R²."""
        if _is_repeated(predictions):
            return np.tile(self.credits(predictions[0], rows), (len(predictions), 1))
        if self.categorical:
            return (predictions.argmax(axis=-1) == self.values[rows]).astype(np.float64)
        spread = self.losses(self.constant_guess(rows), rows).mean()
        return 1 - self.losses(predictions, rows) / max(spread, 1e-12)


def _is_repeated(predictions: np.ndarray) -> bool:
    """Whether one array stands for every seed's."""
    return predictions.ndim == 3 and predictions.strides[0] == 0


def as_target(
    y: ArrayLike,
    rows: Rows,
    kinds: Mapping[str, str] | None,
    beside: str = "x",
    name: str | None = None,
) -> Target:
    """Types a target, and checks it against the rows of the input, which errors call `beside`."""
    from pij._inputs import schema  # Late, so that `import pij` loads no table code.

    field, values = schema.of_target(y, kinds or {}, name)
    check_rows(beside, len(rows.roles), "the target", len(values))
    return scaled(field, values, rows)


def scaled(field: Field, values: np.ndarray, rows: Rows) -> Target:
    """An encoded target. Numbers are standardised on the training rows."""
    hosts.check_same("their target", values)
    if field.categories is not None:
        return Target(field, values, None)
    fitted = scaling.fit(values[rows.of(TRAIN)])
    return Target(field, fitted.apply(values), fitted, values)


def as_target_like(earlier: Target, y: ArrayLike, rows: int) -> Target:
    """Checks more rows of an earlier target, and gives them its classes or its scale."""
    from pij._inputs import schema

    values = schema.read([(TARGET, y)], [earlier.field], wanted=None).values[TARGET]
    check_rows("x", rows, "the target", len(values))
    values = values if earlier.scaling is None else earlier.scaling.apply(values)
    return dataclasses.replace(earlier, values=values, given=None)


def loss(outputs: Array, y: Array) -> Array:
    """`Target.losses` of a network's outputs [n, width], inside a compiled program."""
    if y.ndim == 2:
        return jnp.mean((outputs - y) ** 2, axis=-1) / 2
    return -jnp.sum(jax.nn.log_softmax(outputs) * jax.nn.one_hot(y, outputs.shape[-1]), axis=-1)


def calibrated_loss(outputs: Array, y: Array) -> Array:
    """The mean loss at the best `Target.confidence`, inside a compiled program."""
    if y.ndim == 2:
        return loss(outputs, y).mean()
    # With the rows along the last axis, a CPU vectorises however few the classes are.
    below = outputs.T - outputs.T.max(axis=0, keepdims=True)
    right = jnp.sum(below * jax.nn.one_hot(y, len(below), axis=0), axis=0).mean()

    def at(factor: Array) -> Array:
        return jnp.log(jnp.exp(factor * below).sum(axis=0)).mean() - factor * right

    return jax.lax.map(at, _CONFIDENCES).min()
