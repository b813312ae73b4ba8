"""The usual ways to find concepts in embeddings, and how any concepts are scored.

Each peer learns its dictionary from the inputs of all the rows, at two sizes. The targets of the
searched rows then choose eight of its entries for each task, beside the named concepts. A peer is
credited with the size that did better by the true labels, which favours it.
"""

import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pandas as pd
from scipy import special
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path

from pij._discovery.embedding import Tools
from pij.information import entropy, mutual_information

NAMES = ("k-means", "independent components", "sparse auto-encoder", "mixture")
SIZES, _CHOSEN = (16, 48), 8
_ACTIVE, _STEPS, _BATCH = 4, 1000, 128  # Of the auto-encoder.
_WEIGHT = 10.0  # Of the target in the mixture, which is Domino's default.


def encoded(rows: Any, folder: Path) -> np.ndarray:
    """Texts or images by the default encoder. The vectors are kept in that folder."""
    data = np.array(rows, object) if isinstance(rows, list) else rows
    path = folder / f"{joblib.hash(rows)}.npy"
    if not path.exists():
        tools = Tools()
        folder.mkdir(parents=True, exist_ok=True)
        how = tools.plan("rest", data if data.ndim > 1 else None)
        assert how is not None
        np.save(path, tools.encode(how, data))
    return np.load(path)


def looked_up(rows: Any, vectors: np.ndarray) -> Any:
    """An encoder that gives those vectors for those rows."""

    def key(row: Any) -> Any:
        return row if isinstance(row, str) else row.astype(np.float32).tobytes()

    table = dict(zip(map(key, rows), vectors, strict=True))
    return lambda some: np.array([table[key(row)] for row in some])


def design(concepts: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    """The named concepts as numbers, after a constant."""
    frame = pd.DataFrame({"constant": np.ones(rows), **concepts})
    coded = [name for name in frame if frame[name].dtype.kind != "f"]
    return pd.get_dummies(frame, columns=coded).fillna(0).to_numpy(float)


@functools.partial(jax.jit, static_argnums=1)
def _auto_encoder(x: jax.Array, size: int) -> jax.Array:
    """The activations of a top-k auto-encoder, as in HypotheSAEs (Movva et al. 2025)."""
    first = jax.random.normal(jax.random.key(0), (x.shape[1], size)) / x.shape[1] ** 0.5
    optimiser = optax.adam(3e-3)

    def encode(params: Any, some: jax.Array) -> jax.Array:
        scores = jax.nn.relu((some - params[2]) @ params[0] + params[3])
        return scores * (scores >= jax.lax.top_k(scores, _ACTIVE)[0][:, -1:])

    def loss(params: Any, some: jax.Array) -> jax.Array:
        atoms = params[1] / jnp.linalg.norm(params[1], axis=0)
        return jnp.mean((encode(params, some) @ atoms.T + params[2] - some) ** 2)

    def step(state: Any, rows: jax.Array) -> tuple[Any, None]:
        updates, moments = optimiser.update(jax.grad(loss)(state[0], x[rows]), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    params = first, first, jnp.zeros(x.shape[1]), jnp.zeros(size)
    batches = jax.random.randint(jax.random.key(1), (_STEPS, _BATCH), 0, len(x))
    return encode(jax.lax.scan(step, (params, optimiser.init(params)), batches)[0][0], x)


def mixture(x: np.ndarray, shown: np.ndarray, y: np.ndarray, search: np.ndarray, size: int) -> Any:
    """Each row's component, in a mixture like Domino's (Eyuboglu et al. 2022).

    A component has a diagonal Gaussian over x, and categorical distributions over the classes in
    `shown` and in y. Components start within the cells of those two. Rows are assigned without y.
    """
    shown, y = (np.eye(one.max() + 1)[one] for one in (shown, y[search]))
    cells = np.unique(np.c_[shown[search], y], axis=0, return_inverse=True)[1]
    q = np.random.default_rng(0).random((len(y), size)) ** 4
    q *= (cells[:, None] % size == np.arange(size) % (cells.max() + 1)) + 1e-3
    own = x[search]
    for _ in range(40):
        q /= q.sum(axis=1, keepdims=True)
        counts = q.sum(axis=0)[:, None] + 1e-6
        mean = q.T @ own / counts
        variance = (q.T @ own**2 / counts - mean**2).clip(0) + 1e-2 * x.var(axis=0) + 1e-9
        fits = x @ (mean / variance).T - x**2 @ (0.5 / variance).T + np.log(counts.T)
        fits -= np.sum(mean**2 / variance + np.log(variance), axis=1) / 2
        fits += _WEIGHT * shown @ np.log(q.T @ shown[search] / counts + 1e-6).T
        q = special.softmax(fits[search] + _WEIGHT * y @ np.log(q.T @ y / counts + 1e-6).T, axis=1)
    return fits.argmax(axis=1)


class Peers:
    """For one set of embeddings."""

    def __init__(self, x: np.ndarray) -> None:
        x = x - x.mean(axis=0)
        self.x = (x / np.sqrt(x.var(axis=0).sum())).astype(np.float32)
        self.reduced = PCA(min(128, *x.shape), random_state=0).fit_transform(self.x)
        self._kept: dict[tuple[str, int], np.ndarray] = {}

    def _dictionary(self, name: str, size: int) -> np.ndarray:
        """Activations [rows, entries], which are positive where an entry holds."""
        if name == "k-means":
            return np.eye(size)[KMeans(size, n_init=3, random_state=0).fit_predict(self.x)]
        if name == "sparse auto-encoder":
            return np.asarray(_auto_encoder(self.x, size))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit = FastICA(min(size, self.x.shape[1]), max_iter=100, random_state=0)
            scores = fit.fit_transform(self.reduced[:, :size])
        return np.hstack([side * scores > cut for side in (1, -1) for cut in (0, 1, 2)]) * 1.0

    def offers(
        self, name: str, size: int, named: np.ndarray, y: np.ndarray, search: np.ndarray
    ) -> list[np.ndarray]:
        """The entries that enter the lasso first, each as a flag for every row."""
        if name == "mixture":
            cuts = np.quantile(1.0 * y[search], [0.2, 0.4, 0.6, 0.8])
            classes = np.searchsorted(cuts, y) if y.dtype.kind == "f" else y.astype(int)
            x = np.eye(size)[mixture(self.reduced, 0 * classes, classes, search, size)]
        else:
            if (name, size) not in self._kept:
                self._kept[name, size] = self._dictionary(name, size)
            x = self._kept[name, size]
        both, named = np.c_[y, x][search], named[search]
        both = both - named @ np.linalg.lstsq(named, both)[0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            left = both[:, 1:] / (both[:, 1:].std(axis=0) + 1e-6)
            chosen = lars_path(left, both[:, 0], max_iter=_CHOSEN)[1]
        return [x[:, entry] > 0 for entry in chosen]


def best_f1(label: np.ndarray, labellings: Sequence[np.ndarray]) -> float:
    """Of the value of a labelling that is most like the label."""
    flags = [one == value for one in labellings for value in np.unique(one)]
    return max((2 * np.sum(f & label) / (f.sum() + label.sum()) for f in flags), default=0.0)


def best_match(factor: np.ndarray, labellings: Sequence[np.ndarray]) -> float:
    """Normalised mutual information: over the mean of the two entropies."""
    scores = [0.0]
    for labels in labellings:
        table = pd.crosstab(factor, labels).to_numpy()
        both = float(entropy(table.sum(0)) + entropy(table.sum(1)))
        scores.append(2 * mutual_information(table) / both)
    return max(scores)
