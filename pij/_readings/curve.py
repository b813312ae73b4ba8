"""The trade between information and score, as a sweep over γ finds it."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """What each price γ of a nat buys, on the validation rows.

    Each array is [seeds, points], by rising γ. The last point is at infinite γ, where no
    information passes.

    Attributes:
        gamma: The price at each point.
        nats: Name -> the information that passes from that partition.
        score: Accuracy or R².
        loss: Log-loss in nats, or half the squared error of the standardised target.
    """

    gamma: np.ndarray
    nats: dict[str, np.ndarray]
    score: np.ndarray
    loss: np.ndarray

    def order(self) -> list[str]:
        """The partitions in the order in which they come in as γ falls, over all seeds.

        One has come in once it passes a tenth of the most that it ever does.
        """

        def earliness(name: str) -> tuple[float, float]:
            nats = self.nats[name]
            is_in = nats > np.maximum(nats.max(axis=1, keepdims=True) / 10, 0.01)
            return is_in.sum(), nats.sum()

        return sorted(self.nats, key=earliness, reverse=True)
