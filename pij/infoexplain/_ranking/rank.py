"""From a JAX model to a ranking of the attribution methods, in one call."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base.doubt import Doubt
from pij._inputs import division, intake
from pij.infoexplain._attribution import attribute
from pij.infoexplain._attribution.attribute import METHODS, Model, outputs
from pij.infoexplain._attribution.tracing import are_probabilities
from pij.infoexplain._decoding.learners import numbered_classes
from pij.infoexplain._faithfulness.replacing import Refused
from pij.infoexplain._ranking.compare import compare
from pij.infoexplain._ranking.ranking import Ranking

_SLOPES = ("guided_backprop", "smoothgrad")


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
            largest, or for class 1 where a single logit is above 0, or a probability above ½.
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
        DeepLift foresees exactly what the model does.

        >>> table = np.random.default_rng(1).normal(size=(500, 2))
        >>> options = {"methods": ["saliency", "deeplift"], "target": "all"}
        >>> ranking = pij.infoexplain.rank(lambda batch: 3 * batch, table, **options)
        >>> ranking.order, ranking.recommended
        ({'tree': ['deeplift', 'saliency']}, 'deeplift')
    """
    attribute.check_lined_up(x, baseline=baseline, noise=noise)
    intake.check_aligned(x=x, **options)
    options["groups"], options["test"], _ = division.read(
        options.get("groups"), options.get("test"), [x]
    )
    x = attribute.as_inputs(x)
    logits = outputs(model, x)
    chosen, classes = _decide(logits - are_probabilities(logits) / 2), logits.shape[1]
    numbered_classes(chosen)
    if target is None:
        target = classes - 1 if classes <= 2 else "all"
    if not isinstance(target, str) and np.ndim(target):
        raise ValueError("target must be one class, 'all' or 'predicted'.")
    if noise is None and x.ndim == 2:
        noise = attribute.NOISE_SHARE * np.ptp(x, axis=0)

    def explain(model: Model, chosen: np.ndarray) -> tuple[dict[str, np.ndarray], list[Doubt]]:
        mine = np.minimum(chosen, classes - 1) if target == "predicted" else target
        names = [methods] if isinstance(methods, str) else methods
        found = {name: attribute.checked(model, x, name, mine, baseline, noise) for name in names}
        doubts = dict.fromkeys(doubt for _, some in found.values() for doubt in some)
        return {name: values for name, (values, _) in found.items()}, [*doubts]

    explanations, doubts = explain(model, chosen)
    if untrained is not None:
        theirs = outputs(untrained, x)
        own = _decide(theirs - np.median(theirs, axis=0))
        options["untrained"] = explain(untrained, own)[0]
        options["untrained_decisions"] = own if np.ptp(own) else None
    options.setdefault("outputs", logits if isinstance(target, str) else logits[:, [target]])
    tested: dict[str, Any] = {"slopes": {*explanations} & {*_SLOPES}, "baseline": baseline}
    tested |= {"target": None if target == "all" else target, "sample": options.pop("sample", None)}
    run = functools.partial(compare, explanations, chosen, x=x, class_axis=1, **options)
    try:
        ranking = run(model=functools.partial(outputs, model), **tested)
    except Refused as error:
        ranking = run()
        doubts.append(Doubt("untested", f"Faithfulness is unknown. {error}"))
    return dataclasses.replace(ranking, warnings=doubts + ranking.warnings)


def _decide(logits: np.ndarray) -> np.ndarray:
    return logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(int)
