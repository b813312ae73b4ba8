"""Cross-fitted predictions by learners of two kinds, and their stack.

Each row is predicted by a fit to the other folds, which never hold a row of its group
(Chernozhukov et al. 2018). Boosted trees follow steps, and a network follows slopes, so their
errors differ. Stacking weighs them by their held-out loss (Wolpert 1992; Breiman 1996).
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pij._base.sampling import shuffled, spread_over
from pij._counting.cells import Cells
from pij._counting.columns import Column
from pij._counting.outcome import Outcome
from pij._reliance import network

if TYPE_CHECKING:
    from lightgbm import Booster

MANY_VALUES = 12  # The network sees a category of more values through its target means.
_MOST_INPUTS = 40  # Of the network. Where there are more, it gets those that the trees use most.
ROUNDS_A_CHECK = 10
_FEW_ROWS = 1200  # With more there are three folds, with half as many four, and otherwise five.


class Effort(NamedTuple):
    """How long the learners train. Less makes their error larger, and so an interval wider.

    Attributes:
        folds: At most.
        rows: The most that the network trains on. The trees take five times as many.
        rounds, rate, bins: Of boosting, which ends early when the held-out loss stops falling.
        steps: Of the network. With no steps, or no rounds, the other learner works alone.
        checked: Whether neighbours look for what the learners missed.
    """

    folds: int
    rows: int
    rounds: int
    rate: float
    bins: int
    steps: int
    checked: bool = True

    def for_rows(self, rows: int) -> "Effort":
        """More folds train on more of the rows, which is worth its time only where they are few."""
        return self._replace(folds=min(self.folds, 2 + -(-_FEW_ROWS // rows)))


THOROUGH = Effort(folds=5, rows=8000, rounds=150, rate=0.2, bins=127, steps=30)
MODERATE = Effort(folds=4, rows=4000, rounds=60, rate=0.25, bins=127, steps=15)
QUICK = Effort(folds=2, rows=1500, rounds=20, rate=0.4, bins=127, steps=8)
TREES_ALONE = QUICK._replace(rounds=10, rate=0.6, bins=63, steps=0, checked=False)
NETWORK_ALONE = QUICK._replace(rounds=0, checked=False)


class Networks(NamedTuple):
    """Each fold's network, and the places of each column's inputs in them."""

    folds: list[network.Network]
    inputs: dict[Column, np.ndarray]

    def without_others(self, columns: Sequence[Column], fold: int) -> network.Network | None:
        """A start for a fit to some of the columns. It has seen only that fold's training rows."""
        if not all(column in self.inputs for column in columns):
            return None
        return self.folds[fold].of_inputs(np.hstack([*map(self.inputs.__getitem__, columns), -1]))


class Predicted(NamedTuple):
    """Logits or numbers, [n, outputs].

    Attributes:
        held: By a fit that did not see the row.
        seen: By a fit that trained on it, if it is among `trained_rows`.
        importance: Each column's share in the fit, by a rough measure that only orders work.
        networks: Those of the folds, if it is the network's.
    """

    held: np.ndarray
    seen: np.ndarray
    importance: np.ndarray
    networks: Networks | None = None


def folds_of(outcome: Outcome, count: int) -> np.ndarray:
    """The fold of each row. It depends on neither the target nor the order of the groups' sizes."""
    groups = outcome.groups
    if groups is None or groups.size < 2:
        return _turns(outcome.rows) % count
    return (_turns(groups.size) % count)[groups.of_row]


@functools.lru_cache(2)
def _turns(count: int) -> np.ndarray:
    return np.argsort(shuffled(np.arange(count)))


def responses(outcome: Outcome) -> np.ndarray:
    """Numbers, or indicators of classes, [n, outputs]. Two classes need one."""
    if not outcome.classes:
        return outcome.values.astype(np.float32)
    return np.eye(outcome.classes, dtype=np.float32)[:, outcome.classes == 2 :][outcome.values]


def trained_rows(rows: int, folds: int, most: int) -> np.ndarray:
    """The rows that are trained on, so that a fit has about `most`. A larger `most` only adds."""
    return spread_over(np.arange(rows), most * folds // (folds - 1))


def _training(folds: np.ndarray, most: int) -> list[np.ndarray]:
    rows = trained_rows(len(folds), folds.max() + 1, most)
    return [rows[folds[rows] != fold] for fold in range(folds.max() + 1)]


def _gathered(outputs: Sequence[np.ndarray], folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`held` and `seen`, from each fold's outputs for all the rows."""
    stacked, rows = np.array(outputs, float), np.arange(len(folds))
    return stacked[folds, rows], stacked[(folds + 1) % len(outputs), rows]


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / max(sizes.sum(), 1e-300)


def tree_options(classes: int, effort: Effort) -> dict[str, Any]:
    """Small trees with small leaves, since the target is often exact, and the same every time."""
    return {
        "objective": {0: "regression", 2: "binary"}.get(classes, "multiclass"),
        "num_class": classes if classes > 2 else 1,
        "learning_rate": effort.rate,
        "num_leaves": 12,
        "min_data_in_leaf": 8,
        "lambda_l2": 1.0,
        "max_bin": effort.bins,
        "min_data_in_bin": 1,
        "min_data_per_group": 8,
        "cat_smooth": 2,
        "cat_l2": 2,
        "metric": "None",
        "feature_pre_filter": False,
        "force_col_wise": True,
        "num_threads": 1,
        "deterministic": True,
        "verbose": -1,
    }


def unordered(columns: Sequence[Column]) -> list[int]:
    """The categories that trees divide into any two sets. They cut the others in their order.

    A few values often have an order, as ratings do. If not, a few more cuts set any of them apart.
    """
    return [i for i, c in enumerate(columns) if c.ruler is None and c.size > MANY_VALUES]


def by_trees(
    columns: Sequence[Column], outcome: Outcome, effort: Effort, rival: float = np.inf
) -> Predicted:
    """Gradient boosting (Friedman 2001), by LightGBM (Ke et al. 2017).

    `rival` is the held-out loss of the other learner, if that is known.
    """
    if not outcome.classes and outcome.width > 1:
        each = [Outcome(one[:, None], 0, outcome.groups) for one in outcome.values.T]
        held, seen, sizes, _ = zip(*(by_trees(columns, one, effort) for one in each), strict=True)
        return Predicted(np.hstack(held), np.hstack(seen), np.mean(sizes, axis=0))
    import lightgbm  # Late, as a table that can be counted never needs it.

    folds, y = folds_of(outcome, effort.folds), responses(outcome)
    options = tree_options(outcome.classes, effort)
    x = np.column_stack([column.levels for column in columns]).astype(np.float32)
    data = lightgbm.Dataset(
        x, outcome.values.ravel(), categorical_feature=unordered(columns), params=options
    )
    boosters, parts = [], []
    for fold, rows in enumerate(_training(folds, 5 * effort.rows)):
        others = np.setdiff1d(np.arange(len(x)), rows, assume_unique=True)
        boosters.append(lightgbm.Booster(options, data.subset(rows.tolist())))
        boosters[fold].add_valid(data.subset(others.tolist()), "others")
        parts.append((rows, others))
    best, found = np.inf, None
    for checks_left in reversed(range(effort.rounds // ROUNDS_A_CHECK)):
        outputs = [_advanced(*each, y) for each in zip(boosters, parts, strict=True)]
        held, seen = _gathered(outputs, folds)
        loss = mean_loss(held, y, outcome)
        pace = loss / best
        if pace < 1:
            best, found = loss, (held, seen)
        if is_done(best, pace, checks_left, rival):
            break
    assert found is not None
    if outcome.classes:
        found = _logits(found[0]), _logits(found[1])
    return Predicted(
        *found, _shares(np.sum([one.feature_importance("gain") for one in boosters], axis=0))
    )


def is_done(loss: float, pace: float, checks_left: int, rival: float) -> bool:
    """Whether to stop boosting, after a check at which the loss was multiplied by `pace`.

    That is when it gains under 1%, or is set to end at over twice the rival's loss, so that the
    stack would hardly use it. Its gains are taken to shrink, to a square root of the checks left.
    """
    return pace > 0.99 or loss < 1e-4 or loss * pace ** (checks_left**0.5) > 2 * rival


def mean_loss(predictions: np.ndarray, y: np.ndarray, outcome: Outcome) -> float:
    return float(np.mean(surprise(predictions, y) if outcome.classes else (predictions - y) ** 2))


def _advanced(
    booster: "Booster", parts: tuple[np.ndarray, np.ndarray], y: np.ndarray
) -> np.ndarray:
    """Adds some rounds, and reads every row's prediction, which the booster keeps up to date."""
    for _ in range(ROUNDS_A_CHECK):
        booster.update()
    outputs, rows = np.empty(y.shape), iter(parts)

    def read(predictions: np.ndarray, _: object) -> tuple[str, float, bool]:
        outputs[next(rows)] = predictions.reshape(-1, y.shape[1])
        return "", 0.0, False

    booster.eval_train(read)
    booster.eval_valid(read)
    return outputs


def _logits(p: np.ndarray) -> np.ndarray:
    return np.log(p + 1e-9) - (np.log(1 - p + 1e-9) if p.shape[1] == 1 else 0)


def surprise(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log-loss, from probabilities and `responses`."""
    own = 1 - np.abs(y - p)[:, 0] if y.shape[1] == 1 else np.sum(y * p, axis=1)
    return -np.log(np.maximum(own, 1e-12))


def by_network(
    columns: Sequence[Column], outcome: Outcome, effort: Effort, starts: Networks | None = None
) -> Predicted:
    folds, y = folds_of(outcome, effort.folds), responses(outcome)
    nets, outputs, sizes = [], [], np.zeros(len(columns))
    for fold, rows in enumerate(_training(folds, effort.rows)):
        blocks = [network_inputs(column, outcome, folds != fold) for column in columns]
        x = np.hstack([*blocks, np.ones((outcome.rows, 1))], dtype=np.float32)
        start = starts and starts.without_others(columns, fold)
        nets.append(
            network.train(x[rows], y[rows], bool(outcome.classes), effort.steps, fold, start)
        )
        outputs.append(nets[-1](x))
        owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        sizes += np.bincount(owners, (nets[-1].slopes(x[rows]) * x.var(axis=0))[:-1], len(blocks))
    inputs = {column: np.flatnonzero(owners == i) for i, column in enumerate(columns)}
    return Predicted(*_gathered(outputs, folds), _shares(sizes), Networks(nets, inputs))


def network_inputs(column: Column, outcome: Outcome, training: np.ndarray) -> np.ndarray:
    """What the network sees of a column, [n, a few], given a mask of the training rows."""
    if column.ruler is not None:
        numbers = column.ruler.marks[column.levels, None]
        return np.column_stack([numbers, column.levels == 0]) if column.ruler.gaps else numbers
    if column.size <= MANY_VALUES:
        return _contrasts(column)[column.levels]
    # A training row's own target is left out of its mean, or the network would trust it too much.
    y, cells = outcome.vectors[:4], Cells(column.levels, column.size)
    y = (y - y[:, training].mean(axis=1, keepdims=True)) * training
    counts = np.bincount(column.levels, training, column.size)[column.levels] - training
    return ((cells.sums(y)[:, column.levels] - y) / (counts + 1)).T


def _contrasts(column: Column) -> np.ndarray:
    """Polynomial contrasts [values, values - 1]: a trend in the values' order, a bend, and so on.

    They span what indicators do. Each has its own decay, so a mere trend costs only one input.
    """
    basis = np.linalg.qr(np.vander(np.linspace(-1, 1, column.size), increasing=True)).Q
    basis = basis[:, column.size > 1 :] * column.size**0.5
    basis = basis - column.counts @ basis / len(column.levels)
    return basis / np.arange(1, basis.shape[1] + 1) ** 0.5


def trained(
    columns: Sequence[Column], outcome: Outcome, effort: Effort, starts: Networks | None = None
) -> list[Predicted]:
    """The trees' predictions and then the network's, or those of the one that has any effort.

    If the network cannot take all the columns, trees always come first and choose some for it.
    """
    if not effort.steps:
        return [by_trees(columns, outcome, effort)]
    if fits_network(columns, outcome):
        net = by_network(columns, outcome, effort, starts)
        rival = mean_loss(linked(net.held, outcome), responses(outcome), outcome)
        return [by_trees(columns, outcome, effort, rival), net] if effort.rounds else [net]
    trees = by_trees(columns, outcome, effort if effort.rounds else TREES_ALONE)
    every = np.ones(outcome.rows, bool)
    order = np.argsort(-trees.importance, kind="stable")
    widths = np.cumsum([network_inputs(columns[i], outcome, every).shape[1] for i in order])
    kept, importance = np.sort(order[widths <= _MOST_INPUTS]), np.zeros(len(order))
    net = by_network([columns[i] for i in kept], outcome, effort, starts)
    importance[kept] = net.importance
    return [trees, net._replace(importance=importance)]


def fits_network(columns: Sequence[Column], outcome: Outcome) -> bool:
    """Whether the network can take all of these columns."""
    every = np.ones(outcome.rows, bool)
    return sum(network_inputs(c, outcome, every).shape[1] for c in columns) <= _MOST_INPUTS


def linked(outputs: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Logits as probabilities, and numbers as they are."""
    return network.probabilities(outputs) if outcome.classes else outputs


class Stack(NamedTuple):
    """A weighted sum of learners' outputs.

    Attributes:
        random: For classes, the share of rows whose class is taken to be drawn from `usual`.
            Without it, a few wrong labels would blur a sharp border. None for numbers.
    """

    weights: np.ndarray
    random: float | None
    usual: np.ndarray

    def __call__(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Class probabilities or numbers, [n, outputs]."""
        total = np.tensordot(self.weights, np.array(outputs), 1)
        if self.random is None:
            return total
        return (1 - self.random) * network.probabilities(total) + self.random * self.usual


def stack(members: Sequence[np.ndarray], outcome: Outcome) -> Stack:
    """The weights, none negative, that give held-out outputs [n, outputs] the least loss."""
    from scipy import optimize  # Late, as a table that can be counted never needs it.

    y = responses(outcome).astype(float)
    usual, flat = y.mean(axis=0), np.reshape(members, (len(members), -1))
    if not outcome.classes:
        return Stack(optimize.nnls(flat.T, y.ravel())[0], None, usual)
    by_chance = np.exp(-surprise(np.broadcast_to(usual, y.shape), y))

    def loss(both: np.ndarray) -> tuple[float, np.ndarray]:
        p, random = network.probabilities((both[:-1] @ flat).reshape(y.shape)), both[-1] ** 2
        own = np.exp(-surprise(p, y))
        mixed = (1 - random) * own + random * by_chance
        slope = flat @ ((p - y) * ((1 - random) * own / mixed)[:, None]).ravel() / len(y)
        return -np.log(mixed).mean(), np.append(
            slope, 2 * both[-1] * np.mean((own - by_chance) / mixed)
        )

    bounds = [*[(0, None)] * len(members), (len(y) ** -0.5, 1)]
    start = np.append(np.full(len(members), 1 / len(members)), 0.1)
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5).x
    return Stack(best[:-1], best[-1] ** 2, usual)


def stacked(members: Sequence[Predicted], outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The stack's predictions, held out and seen."""
    held, seen, *_ = zip(*members, strict=True)
    together = stack(held, outcome)
    return together(held), together(seen)
