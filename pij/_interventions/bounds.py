"""What real rows say of a change, with no swap.

Rows that already have the new labels show how the decisions would then be distributed. They do not
show which row would get which. So they bound the share that flips (Fréchet's bounds), and they
can expose a swap that moves the decisions too little or too far.
"""

import math

import numpy as np
from scipy import special

from pij._base.constants import STANDARD_ERRORS
from pij._interventions.changes import Changes
from pij._stats.uncertainty import Mean


class Expected:
    """Counts decisions in sets of classes [rows, classes] that the fitting rows chose."""

    def __init__(self, changes: Changes) -> None:
        study, self._changes = changes.study, changes
        before, after = changes.change.before @ study.shares, changes.change.after @ study.shares
        classes = np.arange(before.shape[1])
        self.favoured = after > before
        self._usual = before.argmax(axis=1)[:, None] == classes
        self._common = (before + after).argmax(axis=1)[:, None] == classes
        self._shared = (before + after).max(axis=1) > 1
        # A donor whose labels are not quite the wanted ones is corrected by the regression.
        self._mismatch = after - study.matrix[changes.donors] @ study.shares
        self._own, self._donors = study.logits[changes.rows], study.logits[changes.donors]

    def _of_donors(self, chosen: np.ndarray, patched: np.ndarray | None = None) -> np.ndarray:
        if patched is not None:
            return _within(patched, chosen)
        return _within(self._donors, chosen) + (self._mismatch * chosen).sum(axis=1)

    def least(self, patched: np.ndarray | None = None) -> Mean:
        """The share of decisions that must flip. `patched` stands in for the donors' own logits."""
        gain = self._of_donors(self.favoured, patched) - _within(self._own, self.favoured)
        return self._changes.mean(gain * self._changes.seen)

    def gap(self, swapped: np.ndarray, patched: np.ndarray | None = None) -> Mean:
        """The larger difference between a swap's decisions and the donors', in two sets."""
        gaps = [
            self._changes.mean(
                _within(swapped, chosen) - self._of_donors(chosen, patched), self._changes.seen
            )
            for chosen in (self.favoured, ~self._usual)
        ]
        return max(gaps, key=lambda gap: abs(float(gap.mean)) - float(gap.error))

    def ends(self) -> np.ndarray:
        """The least and the most of flips and of nats, [2, 2], with their sampling errors."""
        changes, common = self._changes, self._common
        donors = changes.study.groups[changes.donors]
        unseen = 3 / min(len({*changes.groups}), len({*donors}))  # What so few rows can miss.
        low = max(surely(self.least()) - unseen, 0.0)
        bounded = self._shared & changes.seen
        leaves = 2 - _within(self._own, common) - self._of_donors(common)
        own, theirs = (special.softmax(each, axis=1) for each in (self._own, self._donors))
        apart = 2 - ((own + theirs + self._mismatch) * common).sum(axis=1)
        high, far = (
            min(float(changes.mean(np.where(bounded, each, 1)).interval()[1]) + unseen, 1.0)
            for each in (leaves, apart)
        )
        gain = ((theirs - own + self._mismatch) * self.favoured).sum(axis=1) * changes.seen
        near = max(surely(changes.mean(gain)) - unseen, 0.0)
        # Outputs at a total variation t diverge by at least this, and by at most t log 2.
        least = math.log(2) - special.entr([(1 - near) / 2, (1 + near) / 2]).sum()
        return np.array([[low, high], [least, math.log(2) * far]])


def surely(share: Mean) -> float:
    """A lower end that chance seldom lifts above 0, since that would convict a concept."""
    return float(np.clip(share.mean - STANDARD_ERRORS * share.error, 0, 1))


def _within(logits: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return chosen[np.arange(len(logits)), logits.argmax(axis=1)].astype(float)
