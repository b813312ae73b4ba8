"""The result of interpreting a task."""

import dataclasses
from typing import Any

import numpy as np

from pij import text
from pij.doubt import Doubt
from pij.progressive.knowledge import Knowledge

FORMAT = 1
_NOT_JSON = ("codes", "known", "_concept", "_retrained", "_history")


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """The sweep, on the validation rows. Each array is [seeds, points], by rising γ.

    The last point is at infinite γ, where no information passes.
    """

    gamma: np.ndarray
    nats: dict[str, np.ndarray]
    score: np.ndarray
    loss: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reading:
    """How many nats a task draws from each partition. Arrays are [seeds] unless noted.

    Attributes:
        nats: Name -> the information drawn from that partition, per example.
        score: On the test rows.
        metric: "accuracy", or "r2" for a continuous target.
        ceiling: The score from the same partitions with no bottleneck.
        chance: The best score with no information from any partition.
        missing: Nats about the target that "else" adds to the named partitions; None without it.
        warnings: Reasons to doubt the reading.
        gamma: The weight of the rate that each seed chose; infinite if it drew nothing.
        curve: The whole sweep.
        rows: How many rows were given.
        test_size: How many of them were scored.
        log_loss: In nats on the test rows. For numbers, that of a Gaussian with the same error.
        balanced_accuracy: The mean of each class's accuracy; None for numbers.
        target_entropy: In nats. For numbers, that of a Gaussian with the same variance.
        raw_score: The ceiling with x itself in place of "else"; None without it.
        bounds: Name -> lower and upper bounds on `nats`, [seeds, 2]. They are equal for a discrete
            code; for a Gaussian one `nats` is their midpoint.
        nats_interval: Name -> a 95% sampling interval for `nats`, [seeds, 2]. For Gaussian and
            Bernoulli codes it is `bounds`.
        score_interval: A 95% sampling interval for `score`, [seeds, 2].
        leak: Name -> nats about that partition that a probe finds in "else".
        overlap: Name -> nats about it that a probe finds in the other named partitions.
        kinds: How each field and the target were read.
        auxiliary: Whether "else" was read through a copy that trained beside the task.
        codes: Name -> what each example sent: symbols [seeds, n], numbered in the order of the
            target's mean, or a Gaussian or Bernoulli code [seeds, n, width].
        known: The partitions that were read.
    """

    nats: dict[str, np.ndarray]
    score: np.ndarray
    metric: str
    ceiling: np.ndarray
    chance: float
    missing: np.ndarray | None
    warnings: list[Doubt]
    seeds: tuple[int, ...]
    gamma: np.ndarray
    curve: Curve
    rows: int
    test_size: int
    log_loss: np.ndarray
    balanced_accuracy: np.ndarray | None
    target_entropy: float
    raw_score: np.ndarray | None
    bounds: dict[str, np.ndarray]
    nats_interval: dict[str, np.ndarray]
    score_interval: np.ndarray
    leak: dict[str, np.ndarray]
    overlap: dict[str, np.ndarray]
    kinds: dict[str, str]
    auxiliary: bool
    codes: dict[str, np.ndarray]
    known: Knowledge
    _concept: Any
    _retrained: Any
    _history: Any

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, without the per-example codes. An infinite γ is null."""
        names = [f.name for f in dataclasses.fields(self) if f.name not in _NOT_JSON]
        return {"format": FORMAT} | {name: text.plain(getattr(self, name)) for name in names}

    def _lines(self) -> list[tuple[str, np.ndarray]]:
        lines = [(f"nats from {name}", nats) for name, nats in self.nats.items()]
        lines += [(self.metric, self.score), ("ceiling", self.ceiling)]
        if self.missing is not None:
            lines.append(("missing, nats", self.missing))
        return lines

    def __repr__(self) -> str:
        return "\n".join(
            [
                text.table(self.seeds, self._lines()),
                f"chance {self.chance:.3f}; {self.test_size:,} test rows of {self.rows:,}",
                *(f"warning [{doubt.code}]: {doubt.message}" for doubt in self.warnings),
            ]
        )

    def _repr_html_(self) -> str:
        from pij.report.page import fragment  # Late, so that `import pij` loads no plotting code.

        return fragment(self)
