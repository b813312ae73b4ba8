"""A network of one hidden layer, which needs no tuning and no validation rows.

It is trained by Levenberg and Marquardt's method. Each input has its own weight decay, which is
set by maximising the evidence (MacKay 1992; Foresee and Hagan 1997). So it shrinks towards a
linear model on a noisy target, and fits an exact smooth one closely in a few dozen steps.
It is in NumPy so that nothing has to be compiled.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

_MOST_WEIGHTS = 160  # A step costs rows × weights².
_HIDDEN = (3, 16)
_FREE_STEPS = 5  # Before the decays are first set. Earlier, they would prune what is not yet found.
_SETTLED = 0.01  # A row whose error and curvature add up to less is left out of a step.
_PROGRESS = 1.0  # Nats over all rows. Training ends with a step that gains less.


class Network(NamedTuple):
    """outputs = [x, tanh(x @ inner)] @ outer, for inputs x whose last column is constant."""

    inner: np.ndarray
    outer: np.ndarray

    def features(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([x, np.tanh(x @ self.inner)])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.features(x) @ self.outer

    def of_inputs(self, kept: np.ndarray) -> "Network":
        """The same with only the inputs at these places, as if the others were 0."""
        direct, through = np.split(self.outer, [len(self.inner)])
        return Network(self.inner[kept], np.vstack([direct[kept], through]))

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The mean squared derivative of the outputs by each input."""
        direct, through = np.split(self.outer, [len(self.inner)])
        bends = 1 - np.tanh(x @ self.inner) ** 2
        each = direct.T[:, None] + (bends * through.T[:, None]) @ self.inner.T
        return np.mean(each**2, axis=(0, 1))


def probabilities(logits: np.ndarray) -> np.ndarray:
    """From [n, classes]. A single logit gives the probability of the second of two classes."""
    if logits.shape[1] == 1:
        return 1 / (1 + np.exp(-logits.clip(-30, 30)))
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
    return odds / odds.sum(axis=1, keepdims=True)


def train(
    x: np.ndarray, y: np.ndarray, classes: bool, steps: int, seed: int, start: Network | None = None
) -> Network:
    """Fits standardised inputs [n, width] to numbers, or to indicators of classes, [n, outputs].

    From a `start` it takes a third of the steps, with further units if there is room for them.
    """
    (rows, width), outputs, rng = x.shape, y.shape[1], np.random.default_rng(seed)
    room = min(_MOST_WEIGHTS, rows // 3, 8 * steps) - width * outputs
    hidden = int(np.clip(room // (width + outputs), *_HIDDEN))
    inner = rng.normal(size=(width, hidden)) * 1.5 / np.sqrt(width)
    outer = np.vstack([np.zeros((width, outputs)), 0.1 * rng.normal(size=(hidden, outputs))])
    first = 0
    if start is not None:
        units, first = min(start.inner.shape[1], hidden), _FREE_STEPS - 1
        steps = first + steps // 3
        inner[:, :units], outer[width:] = start.inner[:, :units], outer[width:] / 10
        outer[: width + units] = start.outer[: width + units]
    weights = np.append(inner, outer)
    # Which decay each weight has: an input's into the layer, an input's direct one, or the layer's.
    direct = np.minimum(np.arange(width + hidden), width) + width
    kinds = np.append(np.repeat(np.arange(width), hidden), np.repeat(direct, outputs))
    decays = np.full(2 * width + 1, 0.1)
    signs = rng.choice(np.array([-1, 1], np.float32), y.shape) if outputs > 1 else np.ones_like(y)

    def unpacked(flat: np.ndarray) -> Network:
        flat = flat.astype(np.float32)
        first, second = flat[: inner.size], flat[inner.size :]
        return Network(first.reshape(inner.shape), second.reshape(outer.shape))

    def evaluated(flat: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        net = unpacked(flat)
        features = net.features(x)
        predicted = features @ net.outer
        if not classes:
            return float(np.square(predicted - y).sum(dtype=float)) / 2, features, predicted
        p = probabilities(predicted)
        own = 1 - np.abs(y - p) if outputs == 1 else np.sum(y * p, axis=1)
        return -float(np.log(own + 1e-9).sum(dtype=float)), features, p

    loss, features, predicted = evaluated(weights)
    precision, damping = 1.0, 1.0
    for step in range(first, steps):
        if not classes:
            precision = y.size / (2 * loss + 1e-6 * y.size)
        root = _curvature_root(predicted, signs) if classes else signs
        gram, slope = _linearised(unpacked(weights), features, root, predicted - y)
        if step >= _FREE_STEPS and step % 3 == 2:
            decays = _decays(gram, precision, weights, kinds, decays)
        penalty = decays[kinds]
        cost = precision * loss + penalty @ weights**2 / 2
        for _ in range(8):
            damped = _raised(gram, penalty / precision + damping)
            pull = slope + penalty * weights / precision
            _, change, failed = lapack.dposv(damped, pull, lower=True, overwrite_a=True)
            trial = weights - change
            if not failed:
                found = evaluated(trial)
                gain = cost - precision * found[0] - penalty @ trial**2 / 2
                if gain > 0:
                    break
            damping *= 5
        else:
            break
        weights, (loss, features, predicted), damping = trial, found, damping / 3
        if gain < _PROGRESS and step > _FREE_STEPS + 3:
            break
    return unpacked(weights)


def _curvature_root(p: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """For each row, a vector whose outer product is on average the Hessian of the log-loss."""
    if p.shape[1] == 1:
        return np.sqrt(p * (1 - p) + 1e-9)
    scaled = np.sqrt(p) * signs
    return scaled - p * scaled.sum(axis=1, keepdims=True)


def _linearised(
    net: Network, features: np.ndarray, root: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss-Newton matrix of the loss, and its gradient."""
    width = len(net.inner)
    # Rows that are classified beyond doubt add nothing, and for a model's decisions most are.
    live = np.abs(root).max(axis=1) + np.abs(errors).max(axis=1) > _SETTLED
    if not live.all():
        features, root, errors = features[live], root[live], errors[live]
    features, root = np.ascontiguousarray(features.T), np.ascontiguousarray(root.T)
    across, bends, through = features[:width], 1 - features[width:] ** 2, net.outer[width:]
    jacobian = np.empty((net.inner.size + net.outer.size, len(errors)), np.float32)
    first, second = jacobian[: net.inner.size], jacobian[net.inner.size :]
    np.multiply(
        across[:, None], bends * np.dot(through, root), out=first.reshape(width, len(bends), -1)
    )
    np.multiply(features[:, None], root, out=second.reshape(len(features), len(root), -1))
    slope = np.append(across @ (bends * np.dot(through, errors.T)).T, features @ errors)
    return jacobian @ jacobian.T, slope


def _raised(gram: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """A copy with more on its diagonal, in the precision and the order that LAPACK works in."""
    raised = gram.T.astype(float)
    np.fill_diagonal(raised, gram.diagonal() + diagonal)
    return raised


def _decays(
    gram: np.ndarray, precision: float, weights: np.ndarray, kinds: np.ndarray, decays: np.ndarray
) -> np.ndarray:
    """MacKay's update: the number of well-determined weights of a kind, over their squared norm."""
    hessian = _raised(gram, decays[kinds] / precision + 1e-6 * gram.diagonal())
    root, failed = lapack.dpotrf(hessian, lower=True, overwrite_a=True)
    if failed:
        return decays
    inverse = lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
    variances = np.einsum("ij,ij->j", inverse, inverse) / precision
    determined = np.bincount(kinds, 1 - decays[kinds] * variances)
    return np.clip(determined / (np.bincount(kinds, weights**2) + 1e-12), decays / 10, decays * 10)
