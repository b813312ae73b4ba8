"""The sizes, networks and options that each step gets."""

import dataclasses
from typing import Any

import flax.linen as nn

from experiments.clevr_partitions import paper_networks as paper
from experiments.clevr_partitions import quick_networks as quick
from pij.channels import Bernoulli

Options = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Preset:
    """Keyword options for `clevr.crops`, each `learn`, and `split`, and the sizes of the data.

    Attributes:
        scenes, test_scenes: How many are rendered.
        most_real: Scenes from each of CLEVR's two splits.
        clear_only: Whether "else" trains only on objects that show whole.
        papers_units: Whether γ weighs the rate against 10,000 × the squared error of a pixel, and
            not against the share of the variance that is lost.
        scan_steps: Of each split in the scan of γ.
        auto_steps: Of the auto-code that is not split.
    """

    scenes: int
    test_scenes: int
    most_real: int
    crops: Options
    learn: dict[str, Options]
    split: Options
    clear_only: bool
    papers_units: bool
    gamma: float
    scanned_gammas: tuple[float, ...]
    scan_steps: int
    auto_steps: int
    probe_steps: int = 6000

    @property
    def networks(self) -> list[nn.Module]:
        options = [*self.learn.values(), self.split]
        return [v for some in options for v in some.values() if isinstance(v, nn.Module)]

    def limited_to(self, steps: int) -> "Preset":
        return dataclasses.replace(
            self,
            learn={name: options | {"steps": steps} for name, options in self.learn.items()},
            split=self.split | {"steps": steps},
            scan_steps=steps,
            auto_steps=steps,
            probe_steps=steps,
        )


PRESETS = {
    "quick": Preset(
        scenes=5000,
        test_scenes=1000,
        most_real=2000,
        crops={"cells": quick.CELLS},
        learn={
            "position": {"network": quick.Locator(), "steps": 4000},
            "colour": {"network": quick.Classifier(18), "steps": 4000},
            "material": {"network": quick.Classifier(24), "steps": 4000},
        },
        split={
            "network": quick.Encoder(),
            "decoder": quick.Decoder(),
            "channel": Bernoulli(160, entropy_weight=0.0, scans=0),
            "learning_rate": 4e-3,
            "steps": 11_000,
        },
        clear_only=True,
        papers_units=False,
        gamma=3e-4,
        scanned_gammas=(0.0, 3e-4, 3e-3, 3e-2),
        scan_steps=1200,
        auto_steps=3000,
    ),
    "paper": Preset(
        scenes=5000,
        test_scenes=2000,
        most_real=70_000,
        crops={"cells": paper.CELLS, "side": paper.SIDE},
        learn={
            name: {"network": paper.Encoder((128, 64)), "learning_rate": 1e-4, "steps": 50_000}
            for name in ("position", "colour", "material")
        },
        split={
            "network": paper.Encoder((512, 256)),
            "decoder": paper.Decoder(),
            "channel": Bernoulli(64),
            "adversary": 0.0,
            "learning_rate": 1e-4,
            "steps": 100_000,
        },
        clear_only=False,
        papers_units=True,
        gamma=8e-3,
        scanned_gammas=(0.0, 1e-3, 8e-3, 2e-2, 0.1, 0.5, 1.0),
        scan_steps=100_000,
        auto_steps=100_000,
    ),
}
