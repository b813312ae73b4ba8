"""The six decoders of Ganguly and Gupta's Table 1, mostly fitted by imodels and scikit-learn.

Each learner gets standardised columns and classes 0…K−1, all present. Unscaled attributions and
other labels break imodels silently.
"""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.naive_bayes import MultinomialNB
from sklearn.tree import DecisionTreeClassifier

from pij._base.extras import require
from pij._inputs.fields import as_array, check_finite
from pij._inputs.whole_numbers import MAX_CLASSES
from pij.infoexplain._decoding import c45
from pij.infoexplain._decoding.columns import SINGLE
from pij.infoexplain._decoding.rules import Box, Rule, Rules, narrowed

_LEAVES = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises columns, but for those of 0 and 1.

    One that varies by no more than rounding gets an infinite scale.
    """

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, rounding: np.ndarray | float) -> "Scaling":
        varies = np.ptp(table, axis=0) > rounding * np.abs(table).max(axis=0)
        flags = np.isin(table, (0, 1)).all(axis=0)
        scale = np.where(flags, 1.0, table.std(axis=0))
        return cls(np.where(flags, 0.0, table.mean(axis=0)), np.where(varies, scale, np.inf))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        return (table - self.mean) / self.scale

    def undone(self, rules: Rules) -> Rules:
        """Rules on standardised columns, in the original units."""

        def undo(box: Box) -> Box:
            return {
                c: (low * self.scale[c] + self.mean[c], high * self.scale[c] + self.mean[c])
                for c, (low, high) in box.items()
            }

        return dataclasses.replace(rules, rules=[Rule(undo(b), v) for b, v in rules.rules])


@dataclasses.dataclass(frozen=True, eq=False)
class Opaque:
    """A user's classifier, whose rules cannot be read."""

    classifier: Any
    scaling: Scaling

    def predict(self, table: np.ndarray) -> np.ndarray:
        return np.asarray(self.classifier.predict(self.scaling(table))).ravel().astype(int)

    def margin(self, table: np.ndarray) -> np.ndarray:
        """The lead of the best class over the next, or 0 if the classifier gives no scores."""
        for method in ("predict_proba", "decision_function"):
            if hasattr(self.classifier, method):
                scores = getattr(self.classifier, method)(self.scaling(table))
                return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores))[:, -1]
        return np.zeros(len(table))


def fit(
    learner: Any, table: np.ndarray, y: np.ndarray, seed: int, rounding: np.ndarray | float = SINGLE
) -> Rules | Opaque:
    """Fits one of `BY_NAME`, or a copy of a scikit-learn classifier, to classes 0…K−1.

    `rounding` is the share of each column's size that may be rounding error.
    """
    scaling = Scaling.of(table, rounding)
    z, count = scaling(table), y.max() + 1
    if count == 1 or not z.any():
        return Rules([Rule({}, np.eye(count)[np.bincount(y).argmax()])], np.zeros(count), True)
    if isinstance(learner, str):
        return scaling.undone(BY_NAME[learner](z, y, seed))
    classifier = clone(learner)
    unseeded = [k for k, v in classifier.get_params().items() if "random_state" in k and v is None]
    classifier.set_params(**dict.fromkeys(unseeded, seed)).fit(z, y)
    if isinstance(classifier, DecisionTreeClassifier):
        return scaling.undone(_leaves(classifier))
    if type(classifier) is MultinomialNB and np.isin(table, (0, 1)).all():
        votes = classifier.feature_log_prob_.T - classifier.feature_log_prob_.min(axis=0)[:, None]
        rules = [Rule({c: (0.5, np.inf)}, votes[c]) for c in np.flatnonzero(z.any(axis=0)).tolist()]
        return Rules(rules, classifier.class_log_prior_ - classifier.class_log_prior_.min())
    return Opaque(classifier, scaling)


def check(learner: Any) -> None:
    """Refuse what is no decoder, or needs a missing extra, before any work is done."""
    if isinstance(learner, str) and learner in BY_NAME:
        with contextlib.nullcontext() if learner in ("tree", "c45") else _imodels():
            return
    tags = None if isinstance(learner, type) else getattr(learner, "__sklearn_tags__", None)
    if tags is None or not hasattr(learner, "predict") or tags().estimator_type == "regressor":
        raise ValueError(
            f"A decoder must be one of {', '.join(BY_NAME)}, or an instance of a scikit-learn "
            f"classifier, not {learner!r}."
        )


def _tree(z: np.ndarray, y: np.ndarray, seed: int) -> Rules:
    """CART (Breiman, Friedman, Olshen and Stone, 1984), with a limit on the leaves."""
    leaves = max(_LEAVES, 4 * (y.max() + 1))
    return _leaves(DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=seed).fit(z, y))


def _leaves(classifier: Any) -> Rules:
    tree, rules = classifier.tree_, []
    count = tree.value.shape[-1]
    pending: list[tuple[int, Box]] = [(0, {})]
    while pending:
        node, box = pending.pop()
        if tree.children_left[node] < 0:
            rules.append(Rule(box, 1.0 * (np.arange(count) == tree.value[node].argmax())))
            continue
        for child, above in ((tree.children_right[node], True), (tree.children_left[node], False)):
            pending.append(
                (child, narrowed(box, int(tree.feature[node]), tree.threshold[node], above))
            )
    return Rules(rules, np.zeros(count), disjoint=True)


@contextlib.contextmanager
def _imodels() -> Iterator[Any]:
    """The library, which is slow to import and warns of its own use of scikit-learn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield require("imodels", "decoders", 'The decoders "tree" and "c45" need no extra.')


def _boosted_rules(z: np.ndarray, y: np.ndarray, seed: int) -> Rules:
    """AdaBoost on stumps (Freund and Schapire, 1997): each votes with its weight."""
    count = y.max() + 1
    with _imodels() as imodels:
        try:
            model = imodels.BoostedRulesClassifier(n_estimators=15 * (count - 1), random_state=seed)
            model.fit(z, y)
        except ValueError:  # AdaBoost refuses to start from a stump that is no better than chance.
            return _leaves(DecisionTreeClassifier(max_depth=1, random_state=seed).fit(z, y))
    stumps = zip(model.estimators_, model.estimator_weights_, strict=False)
    rules = [Rule(box, w * votes) for stump, w in stumps for box, votes in _leaves(stump).rules]
    return Rules(rules, np.zeros(count))


_Scored = tuple[list[tuple[Box, float]], float]  # Rules that add to one score, and its start.


def _greedy(z: np.ndarray, y: np.ndarray, seed: int) -> _Scored:
    state = np.random.get_state()  # Its stumps break ties with NumPy's global generator.
    try:
        np.random.seed(seed)
        with _imodels() as imodels:
            *steps, last = imodels.GreedyRuleListClassifier().fit(z, y).rules_
    finally:
        np.random.set_state(state)
    rest: Box = {}
    rules = []
    for step in steps:
        cut = int(step["index_col"]), step["cutoff"]
        rules.append((narrowed(rest, *cut, above=not step["flip"]), step["val_right"] - 0.5))
        rest = narrowed(rest, *cut, above=step["flip"])
    return [*rules, (rest, last["val"] - 0.5)], 0.0


def _greedy_rule_list(z: np.ndarray, y: np.ndarray, seed: int) -> Rules:
    return dataclasses.replace(_one_versus_rest(_greedy, z, y, seed), disjoint=y.max() == 1)


def _rulefit(z: np.ndarray, y: np.ndarray, seed: int) -> _Scored:
    """RuleFit (Friedman and Popescu, 2008), with the border at a logit of 0. imodels' is at ½."""
    with _imodels() as imodels:
        model = imodels.RuleFitClassifier(
            n_estimators=30, include_linear=False, cv=False, random_state=seed
        ).fit(z, y)
    return _weighted(model), float(np.ravel(model.intercept)[0])


def _skope_rules(z: np.ndarray, y: np.ndarray, seed: int) -> _Scored:
    """Skope-Rules, with the threshold on its votes that is best on the training rows.

    imodels wants half of all rules to fire, which gives the majority class nearly always.
    """
    with _imodels() as imodels:
        model = imodels.SkopeRulesClassifier(n_estimators=5, random_state=seed).fit(z, y)
    rules = _weighted(model)
    scores = Rules([Rule(box, np.array([w])) for box, w in rules], np.zeros(1)).votes(z)[:, 0]
    values, index = np.unique(scores, return_inverse=True)
    best = np.cumsum(np.bincount(index, 1 - 2 * y)).argmax()
    return rules, -(values[best] + np.r_[values, values[-1] + 1][best + 1]) / 2


def _weighted(model: Any) -> list[tuple[Box, float]]:
    rules = []
    for rule in model.rules_without_feature_names_:
        box: Box = {}
        for (name, sign), value in rule.agg_dict.items():
            if sign != "==":  # A tree that never splits gives "X_0 == X_0".
                box = narrowed(box, int(name.removeprefix("X_")), float(value), sign == ">")
        rules.append((box, float(rule.args[0])))
    return rules


def _one_versus_rest(
    binary: Callable[[np.ndarray, np.ndarray, int], _Scored],
    z: np.ndarray,
    y: np.ndarray,
    seed: int,
) -> Rules:
    count = y.max() + 1
    rules, start = [], np.zeros(count)
    for chosen in [1] if count == 2 else range(count):
        scored, start[chosen] = binary(z, (y == chosen).astype(int), seed)
        rules += [Rule(box, weight * (np.arange(count) == chosen)) for box, weight in scored]
    return Rules(rules, start)


BY_NAME: dict[str, Callable[[np.ndarray, np.ndarray, int], Rules]] = {
    "rulefit": lambda *data: _one_versus_rest(_rulefit, *data),
    "skope_rules": lambda *data: _one_versus_rest(_skope_rules, *data),
    "boosted_rules": _boosted_rules,
    "c45": c45.fit,
    "greedy_rule_list": _greedy_rule_list,
    "tree": _tree,
}


def as_decisions(decisions: ArrayLike, name: str = "decisions") -> np.ndarray:
    """Checks that there is one class for each row, and returns them unchanged as an array."""
    array = as_array(name, decisions)
    check_finite(name, array)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1 or (array.dtype.kind == "f" and np.any(array % 1)):
        raise ValueError(
            f"'{name}' must be the class that the model chose for each row, not scores of shape "
            f"{array.shape}. Take the argmax of logits, or threshold probabilities."
        )
    return array


def numbered_classes(
    decisions: np.ndarray, name: str = "decisions"
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct classes, and each row's index among them."""
    classes, index = np.unique(decisions, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"The model only ever gives one class, {classes[0].item()!r}, so '{name}' holds "
            "nothing to recover. Give rows on which it decides differently."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"'{name}' has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes, index
