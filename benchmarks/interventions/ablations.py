"""Ways to take one swap or rule out of the estimate from labels."""

import contextlib
import math
from typing import Any
from unittest import mock

import numpy as np

from pij import Estimate
from pij._interventions import checks, concepts, matching, refuting, swaps
from pij._interventions.counterfactuals import Effect
from pij._stats.uncertainty import Mean

_NONE = Estimate(0.0, 0.0, 0.0)


def _no_swap(name: str) -> tuple[Any, ...]:
    every = swaps.SwapFitter.candidates
    return (
        swaps.SwapFitter,
        "candidates",
        lambda *given: (fits for fits in every(*given) if fits[0].name != name),
    )


RULES: dict[str, tuple[Any, ...]] = {
    "probes": (checks.ManipulationCheck, "failure", None),
    "gap": (matching.DonorBounds, "gap", lambda *_: Mean(np.array(0.0), np.array(0.0))),
    "random": (checks.Checker, "_at_random", lambda *_: Effect(_NONE, _NONE)),
    "dependence": (refuting, "_TOLERATED", math.inf),
    "support": (
        matching,
        "support",
        lambda s, p, rows, targets: np.array([rows >= 0 for _ in targets]),
    ),
    "rejection": (concepts, "_GROSS", math.inf),
    "confounding": (matching.DonorBounds, "confounding", lambda _: 0.0),
    **{name: _no_swap(name) for name in ("tint", "focus", "match")},
}


def without(rule: str | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if rule is None else mock.patch.object(*RULES[rule])
