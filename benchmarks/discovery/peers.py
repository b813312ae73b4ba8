"""The usual ways to look for what a target needs. Each is told the named concepts, as pij is."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.tree import DecisionTreeClassifier

from pij.information import entropy, mutual_information

NAMES = ("k-means", "sparse probe", "tree")
_CLUSTERS = (2, 3, 4, 8, 16)
_LEAVES = 16


def design(concepts: Mapping[str, np.ndarray]) -> np.ndarray:
    """The named concepts as numbers, after a constant."""
    frame = pd.DataFrame(dict(concepts))
    coded = [name for name in frame if frame[name].dtype.kind != "f"]
    numbers = pd.get_dummies(frame, columns=coded).fillna(0).to_numpy(float)
    return np.column_stack([np.ones(len(frame)), numbers])


def _beyond(named: np.ndarray, x: np.ndarray) -> np.ndarray:
    return x - named @ np.linalg.lstsq(named, x)[0]


def _standard(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)


def clusterings(named: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
    """Of what the concepts leave of the embeddings: in all rows, and weighed by y's residual."""
    left, misses = _beyond(named, x), _beyond(named, np.eye(y.max() + 1)[y])
    return [
        KMeans(count, n_init=1, random_state=0).fit(left, sample_weight=weights).labels_
        for count in _CLUSTERS
        for weights in (None, np.sum(misses**2, axis=1) + 1e-6)
    ]


def sparse_weights(named: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[classes, features], by the lasso at the penalty that noise alone would just not pass."""
    left, x = _beyond(named, np.eye(y.max() + 1)[y]), _standard(_beyond(named, x))
    penalty = left.std() * np.sqrt(np.log(x.shape[1]) / len(x)) + 1e-9
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return Lasso(penalty, precompute=True, max_iter=200).fit(x, left).coef_


def tree_cuts(named: np.ndarray, y: np.ndarray, x: np.ndarray) -> list[tuple[int, float]]:
    """The feature and the threshold of each split that is not on a concept, the best first."""
    tree = DecisionTreeClassifier(max_leaf_nodes=_LEAVES, random_state=0)
    nodes = tree.fit(np.hstack([x, named]), y).tree_
    cuts = [
        cut for cut in zip(nodes.feature, nodes.threshold, strict=True) if 0 <= cut[0] < x.shape[1]
    ]
    return sorted(cuts, key=lambda cut: -tree.feature_importances_[cut[0]])


def proposals(
    name: str, named: np.ndarray, tasks: Sequence[np.ndarray], x: np.ndarray
) -> list[np.ndarray]:
    """Every labelling of the rows that the method could be said to offer."""
    found: list[np.ndarray] = []
    for y in tasks:
        if name == "k-means":
            for labels in clusterings(named, y, x):
                found += [labels, *(labels == one for one in np.unique(labels))]
        elif name == "tree":
            found += [x[:, feature] > border for feature, border in tree_cuts(named, y, x)]
        else:
            scores = _standard(x) @ sparse_weights(named, y, x).T
            found.append(scores.argmax(axis=1))
            for score in scores.T:
                found += [score > edge for edge in np.linspace(score.min(), score.max(), 30)[1:-1]]
    return found


def best_match(factor: np.ndarray, labellings: Sequence[np.ndarray]) -> float:
    """Normalised mutual information: over the mean of the two entropies."""
    truth, scores = np.unique(factor, return_inverse=True)[1], [0.0]
    for labels in labellings:
        size = int(labels.max()) + 1
        table = np.bincount(truth * size + labels, minlength=(truth.max() + 1) * size).reshape(
            -1, size
        )
        scores.append(
            2 * mutual_information(table) / float(entropy(table.sum(0)) + entropy(table.sum(1)))
        )
    return max(scores)


def top_features(
    name: str, named: np.ndarray, y: np.ndarray, x: np.ndarray, nameable: np.ndarray
) -> list[int]:
    """Places among the nameable features, the most telling first. Only k-means reads x."""
    if name == "tree":
        return [*dict.fromkeys(int(feature) for feature, _ in tree_cuts(named, y, nameable))]
    if name == "sparse probe":
        sizes = np.abs(sparse_weights(named, y, nameable)).max(axis=0)
        return np.argsort(-sizes)[: np.count_nonzero(sizes)].tolist()
    left = _beyond(named, np.eye(y.max() + 1)[y])
    members = [labels == one for labels in clusterings(named, y, x) for one in np.unique(labels)]
    oddest = max(members, key=lambda rows: np.sum(left[rows].sum(axis=0) ** 2) / rows.sum())
    return np.argsort(-np.abs(_standard(nameable)[oddest].mean(axis=0))).tolist()
