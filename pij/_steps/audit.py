"""How clean a set of partitions is, and how much of x it keeps."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pij._base import checks, formatting
from pij._base.doubt import Doubt
from pij._base.types import ELSE, Data, Stored
from pij._inputs import examples as example_inputs
from pij._inputs.holdout import TEST, TRAIN
from pij._partitions import code_samples, knowledge, probes
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import retention
from pij._plots.result import Figures, Quantity, Result

# With a quarter of these, a probe on MNIST misses a quarter of the leak.
_ENOUGH_EXAMPLES = 300_000
_UNSETTLED = Doubt(
    "unsettled",
    "A probe was still improving when its steps ran out, so `leak` and `overlap` may read too low. "
    "Try more steps=.",
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    """Leak and retention on the test rows. Read them together: an empty "else" leaks nothing.

    Attributes:
        leak: Name -> nats about that partition that a fresh probe finds in "else", [seeds].
        overlap: Name -> nats about it that a probe finds in the other named partitions, [seeds].
        retention: Share of the variance of standardised x that is rebuilt, [seeds]. None without
            "else".
        mse: Mean squared error of the continuous fields, in their own units, [seeds]. None
            without "else" or without such fields.
        warnings: Reasons to doubt it.
    """

    seeds: tuple[int, ...]
    leak: dict[str, np.ndarray]
    overlap: dict[str, np.ndarray]
    retention: np.ndarray | None
    mse: np.ndarray | None
    warnings: list[Doubt] = dataclasses.field(default_factory=list)

    @property
    def finding(self) -> str:
        sentences = []
        if self.retention is not None:
            sentences.append(f"The partitions keep {self.retention.mean():.0%} of x's variance.")
        for where, found in (("“else”", self.leak), ("the other named partitions", self.overlap)):
            most_first = sorted(found.items(), key=lambda item: -item[1].mean())
            if amounts := [f"{nats.mean():.2f} nats of “{name}”" for name, nats in most_first]:
                sentences.append(f"In {where}, a probe finds {formatting.joined(amounts)}.")
        return " ".join(sentences) or "One partition has no other to leak into."

    def figures(self) -> Figures:
        """The Matplotlib figures "leak" and "overlap", where there is any."""
        from pij._plots import charts

        each = {"leak": self.leak, "overlap": self.overlap}
        return {kind: charts.bars(nats, f"{kind}, nats") for kind, nats in each.items() if nats}

    def _quantities(self) -> Iterator[Quantity]:
        for field in ("leak", "overlap", "retention", "mse"):
            yield field, "", getattr(self, field)

    def _by_seed(self) -> list[tuple[str, np.ndarray]]:
        lines = [(f"{name} in else, nats", nats) for name, nats in self.leak.items()]
        lines += [(f"{name} in the others, nats", nats) for name, nats in self.overlap.items()]
        if self.retention is not None:
            lines.append(("share of variance kept", self.retention))
        if self.mse is not None:
            lines.append(("mean squared error", self.mse))
        return lines

    def _lines(self) -> list[str]:
        return [formatting.table(self.seeds, self._by_seed())]

    def _page(self) -> dict[str, Any]:
        table = {label: formatting.summary(values) for label, values in self._by_seed()}
        return {"template": "audit.html", "title": "How clean are the partitions?", "table": table}


TAGS = {"Audit": Stored(Audit, "seeds leak overlap retention mse warnings")}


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
    kept, mse = retention(known, examples, rows.of(TEST)) if ELSE in known.names else (None, None)
    return Audit(
        known.seeds,
        {name: nats.mean for name, nats in found.leak.items()},
        {name: nats.mean for name, nats in found.overlap.items()},
        kept,
        mse,
        [] if found.settled else [_UNSETTLED],
    )
