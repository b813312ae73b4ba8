"""The options that each step gets."""

import dataclasses
from typing import Any

from pij.channels import Gaussian
from pij.networks import MLP

Options = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Preset:
    """Keyword options for each step. Those left out are the library's defaults.

    Attributes:
        split_gamma: As in the paper, against the mean squared error of a pixel. None is our own.
        scanned_gammas: In the same units, for the leak against γ.
        scan: Options for those splits, on top of `split`.
        digit_groups, ink_groups: The resolutions d and s of the benchmark tasks.
    """

    learn: Options = dataclasses.field(default_factory=dict)
    split: Options = dataclasses.field(default_factory=dict)
    scan: Options = dataclasses.field(default_factory=dict)
    audit: Options = dataclasses.field(default_factory=dict)
    parity: Options = dataclasses.field(default_factory=dict)
    ink: Options = dataclasses.field(default_factory=dict)
    tasks: Options = dataclasses.field(default_factory=dict)
    split_gamma: float | None = None
    scanned_gammas: tuple[float, ...] = (2e-4, 5e-4, 2e-3)
    digit_groups: tuple[int, ...] = (1, 2, 5, 10)
    ink_groups: tuple[int, ...] = (1, 2, 3, 4)

    def limited_to(self, steps: int) -> "Preset":
        names = ("learn", "split", "scan", "audit", "parity", "ink", "tasks")
        limited: Options = {name: getattr(self, name) | {"steps": steps} for name in names}
        return dataclasses.replace(self, **limited)


def _papers_reading(gammas: list[float], else_units: int, outputs: int) -> Options:
    return {
        "gamma": [gamma / 2 for gamma in gammas],  # Eq. 7 shares its γ between two partitions.
        "channel": {"digit": Gaussian(1), "else": Gaussian(else_units)},
        "network": MLP((128,) * 5),
        "head": MLP((128,) * 5, outputs),
        "learning_rate": 2e-3,
        "raw_check": False,
    }


_LARGE = (800,) * 5

PRESETS = {
    # At the default tolerance, digits of like ink share a symbol and have no order to compare.
    "quick": Preset(scan={"steps": 4000}, ink={"tolerance": 0.01, "auxiliary": False}),
    "paper": Preset(
        learn={"network": MLP(_LARGE), "learning_rate": 1e-3, "steps": 1500},
        split={
            "network": MLP(_LARGE),
            "decoder": MLP(_LARGE, 28 * 28),
            "channel": Gaussian(64),
            "adversary": 0.0,
            "learning_rate": 1e-3,
            "steps": 3000,
        },
        split_gamma=4e-4,
        # In so few steps the paper's 0.005 compresses too little, so its largest γ is tried too.
        parity=_papers_reading([0.005, 0.05], 1, outputs=2),
        ink=_papers_reading([0.002], 1, outputs=1),
        tasks=_papers_reading([0.05], 4, outputs=40),
    ),
}
