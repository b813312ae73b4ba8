"""How clean a set of partitions is, and how much of x it keeps."""

import dataclasses
from typing import Any

import numpy as np

from pij._base import checks as options
from pij._base import formatting as text
from pij._engine import runs
from pij._inputs import examples as example_inputs
from pij._inputs.examples import Examples
from pij._inputs.holdout import TEST, TRAIN
from pij._inputs.view import join, spread_over
from pij._partitions import code_samples as samples
from pij._partitions import knowledge, probes
from pij._partitions.knowledge import ELSE, Knowledge

_MAX_VALUES = 20_000_000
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

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {"format": 1, **text.plain(self)}

    def __repr__(self) -> str:
        lines = [(f"{name} in else, nats", nats) for name, nats in self.leak.items()]
        lines += [(f"{name} in the others, nats", nats) for name, nats in self.overlap.items()]
        if self.retention is not None:
            lines.append(("share of variance kept", self.retention))
        if self.mse is not None:
            lines.append(("mean squared error", self.mse))
        return text.table(self.seeds, lines)


def audit(
    known: Knowledge,
    x: Any,
    *,
    steps: int | None = None,
    groups: Any = None,
    test: Any = None,
    mask: Any = None,
) -> Audit:
    """Measures the leak between partitions, and how much of `x` they keep.

    `steps` limits the training of each probe, which then finds less; the default is 6,000.
    `groups`, `test` and `mask` are as for `split`.
    """
    knowledge.check(known, "audit")
    options.check_steps(steps)
    examples = example_inputs.read(x, known._fields, mask=mask)
    rows = example_inputs.divide(examples, known._history, groups, test).per_example(examples)
    codes = samples.draw(known._partitions, examples, _ENOUGH_EXAMPLES)
    codes = samples.standardise(codes, samples.fit_views(known, codes, rows.of(TRAIN)))
    schedule = dataclasses.replace(probes.THOROUGH, steps=steps or probes.THOROUGH.steps)
    found = probes.dependence(known, codes, rows, schedule)
    return Audit(
        known.seeds,
        {name: nats.mean for name, nats in found.leak.items()},
        {name: nats.mean for name, nats in found.overlap.items()},
        *(kept(known, examples, rows.of(TEST)) if ELSE in known.names else (None, None)),
    )


def kept(
    known: Knowledge, examples: Examples, tested: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """`Audit.retention` and `Audit.mse` of those examples."""
    rest = known.partitions[ELSE]
    view = runs.take(rest.view, 0)
    tested = spread_over(tested, max(_MAX_VALUES // sum(view.widths), 200))
    values = {name: array[tested] for name, array in examples.values.items()}
    x = join(view.widths, view.standardise(values), slice(None))
    codes = knowledge.draw_codes(known._partitions, Examples(examples.fields, values, None))
    errors = np.mean((rest.rebuild(codes) - x) ** 2, axis=1, dtype=np.float64)
    retention = 1 - errors.sum(axis=1) / max(x.var(axis=0, dtype=np.float64).sum(), 1e-12)
    parts = np.split(errors, np.cumsum(view.widths)[:-1], axis=1)
    squares = [part * s.scale**2 for part, s in zip(parts, view.scalings, strict=True) if s]
    return retention, np.concatenate(squares, axis=1).mean(axis=1) if squares else None
