"""From a JAX model to a ranking of the attribution methods, in one call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._tables import intake
from pij.infoexplain._attribution.attribute import (
    METHODS,
    NOISE_SHARE,
    Model,
    as_inputs,
    attribute,
    check_lined_up,
    outputs,
)
from pij.infoexplain._decoding import decisions
from pij.infoexplain._ranking.compare import compare
from pij.infoexplain._ranking.ranking import Ranking


def rank(
    model: Model,
    x: ArrayLike,
    *,
    methods: Sequence[str] = METHODS,
    target: int | str | None = None,
    baseline: ArrayLike = 0.0,
    noise: ArrayLike | None = None,
    untrained: Model | None = None,
    **options: Any,
) -> Ranking:
    """`attribute` with each method, then `compare`, whose other options it takes.

    Args:
        model: A JAX function from a batch [n, ...] to logits [n, classes]. It decides for the
            largest, or for class 1 where a single logit is above 0.
        x: An array [n, ...].
        methods: Some of `METHODS`.
        target: The class to explain, "all", or "predicted", which leaks the decision. The default
            is class 1 of two, and all of more.
        baseline, noise: As for `attribute`. For flat rows the default noise is 0.15 of each
            column's range, since columns may differ in their units.
        untrained: The same function with its initial weights, as a control. For its own decisions
            its logits are centred, because it would often give one class only.

    Returns:
        A `Ranking` of the methods.

    Example:
        A linear model has the same gradient everywhere, so its saliency says nothing of a decision.

        >>> table = np.random.default_rng(1).normal(size=(500, 2))
        >>> options = {"methods": ["saliency", "deeplift"], "target": "all"}
        >>> pij.infoexplain.rank(lambda batch: 3 * batch, table, **options).order
        {'tree': ['deeplift', 'saliency']}
    """
    check_lined_up(x, baseline=baseline, noise=noise)
    intake.check_aligned(x=x, **options)
    x = as_inputs(x)
    logits = outputs(model, x)
    chosen, classes = _decide(logits), logits.shape[1]
    decisions.number(chosen)
    if target is None:
        target = classes - 1 if classes <= 2 else "all"
    if not isinstance(target, str) and np.ndim(target):
        raise ValueError("target must be one class, 'all' or 'predicted'.")
    if noise is None and x.ndim == 2:
        noise = NOISE_SHARE * np.ptp(x, axis=0)

    def explain(model: Model, chosen: np.ndarray) -> dict[str, np.ndarray]:
        mine = np.minimum(chosen, classes - 1) if target == "predicted" else target
        names = [methods] if isinstance(methods, str) else methods
        return {m: attribute(model, x, m, mine, baseline=baseline, noise=noise) for m in names}

    explanations = explain(model, chosen)
    if untrained is not None:
        theirs = outputs(untrained, x)
        own = _decide(theirs - np.median(theirs, axis=0))
        options["untrained"] = explain(untrained, own)
        options["untrained_decisions"] = own if np.ptp(own) else None
    options.setdefault("outputs", logits if isinstance(target, str) else logits[:, [target]])
    return compare(explanations, chosen, x=x, **options)


def _decide(logits: np.ndarray) -> np.ndarray:
    return logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(int)
