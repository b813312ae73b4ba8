"""How clean a set of partitions is, and how much of x it keeps."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from pij._base import checks, formatting
from pij._base.types import ELSE, Data, Json
from pij._inputs import examples as example_inputs
from pij._inputs.holdout import TEST, TRAIN
from pij._partitions import code_samples, knowledge, probes
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import retention

# With a quarter of these, a probe on MNIST misses a quarter of the leak.
_ENOUGH_EXAMPLES = 300_000


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """Leak and retention on the test rows. Read them together: an empty "else" leaks nothing.

    Attributes:
        leak: Name -> nats about that partition that a fresh probe finds in "else", [seeds].
        overlap: Name -> nats about it that a probe finds in the other named partitions, [seeds].
        retention: Share of the variance of standardised x that is rebuilt, [seeds]. None without
            "else".
        mse: Mean squared error of the continuous fields, in their own units, [seeds]. None
            without "else" or without such fields.
    """

    seeds: tuple[int, ...]
    leak: dict[str, np.ndarray]
    overlap: dict[str, np.ndarray]
    retention: np.ndarray | None
    mse: np.ndarray | None

    def to_dict(self) -> dict[str, Json]:
        """Plain JSON."""
        return {"format": 1, **formatting.plain(self)}

    def __repr__(self) -> str:
        lines = [(f"{name} in else, nats", nats) for name, nats in self.leak.items()]
        lines += [(f"{name} in the others, nats", nats) for name, nats in self.overlap.items()]
        if self.retention is not None:
            lines.append(("share of variance kept", self.retention))
        if self.mse is not None:
            lines.append(("mean squared error", self.mse))
        return formatting.table(self.seeds, lines)


def audit(
    known: Knowledge,
    x: Data,
    *,
    steps: int | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Audit:
    """Measures the leak between partitions, and how much of `x` they keep.

    A fresh network, the probe, predicts each named partition Y from "else". The leak is H(Y) less
    the probe's log-loss on the test rows, which estimates a lower bound on I(Y; else).

    `steps` limits the training of each probe, which then finds less; the default is 6,000.
    `groups`, `test` and `mask` are as for `split`.

    Returns:
        An `Audit`.

    Example:
        >>> found = pij.audit(known, x, steps=300)
        >>> print(found.leak["shape"] < 0.1, found.retention > 0.95)
        [ True] [ True]
    """
    knowledge.check(known, "audit")
    checks.check_steps(steps)
    examples = knowledge.take(known, x, mask=mask, wanted=None, groups=groups, test=test)
    rows = example_inputs.divide(examples, known._history).per_example(examples)
    codes = code_samples.draw(known._partitions, examples, _ENOUGH_EXAMPLES)
    codes = code_samples.standardise(codes, code_samples.fit_views(known, codes, rows.of(TRAIN)))
    schedule = dataclasses.replace(probes.THOROUGH, steps=steps or probes.THOROUGH.steps)
    found = probes.dependence(known, codes, rows, schedule)
    return Audit(
        known.seeds,
        {name: nats.mean for name, nats in found.leak.items()},
        {name: nats.mean for name, nats in found.overlap.items()},
        *(retention(known, examples, rows.of(TEST)) if ELSE in known.names else (None, None)),
    )
