"""The sizes, networks and options of the questions. One setting serves them all."""

import dataclasses
from collections.abc import Collection
from typing import Any

from experiments.clevr_questions import paper
from experiments.clevr_questions.paper_networks import Head, Layers
from pij.channels import Bernoulli, Categorical
from pij.networks import MLP

Options = dict[str, Any]

# A question needs three scenes that do not match. Of 70 training scenes, fewer than that go to
# validation about once in a thousand.
_LEAST_SCARCE = 70, 3


@dataclasses.dataclass(frozen=True)
class Preset:
    """Keyword options for `interpret`, `MultipleChoice` and `promote`, and the sizes of the data.

    Attributes:
        test_scenes: How many are rendered for the test.
        scarce: For training and for the test, how many more scenes to render for each XOR
            question that do not match it. Of ordinary scenes only about 3% fail to.
    """

    read: Options
    draw: Options
    promote: Options
    test_scenes: int
    scarce: tuple[int, int]

    def read_for(self, names: Collection[str]) -> Options:
        """The options of `interpret` for these partitions. Size is one only once promoted."""
        return self.read | {
            "channel": {n: c for n, c in self.read["channel"].items() if n in names}
        }

    def limited_to(self, steps: int | None, scenes: int | None) -> "Preset":
        """For a quick trial."""
        chosen = self
        if steps is not None:
            limit = {"steps": steps}
            chosen = dataclasses.replace(self, read=self.read | limit, promote=self.promote | limit)
        if scenes is None:
            return chosen
        return dataclasses.replace(
            chosen,
            draw={name: min(count, 10 * scenes) for name, count in self.draw.items()},
            test_scenes=min(self.test_scenes, scenes),
            scarce=(
                min(self.scarce[0], max(scenes // 4, _LEAST_SCARCE[0])),
                min(self.scarce[1], max(scenes // 8, _LEAST_SCARCE[1])),
            ),
        )


PRESETS = {
    "quick": Preset(
        read={
            # Without dropout the training objects are learned by heart, and leave the border of a
            # code free to fall anywhere among the doubtful ones.
            "network": {"position": MLP((16,)), "else": MLP((48,), dropout=0.4)},
            "channel": dict.fromkeys(["position", "else"], Categorical(12)),
            "gamma": 0.4,
            "restarts": 2,
            "learning_rate": 0.01,
            "batch": 32,
        },
        draw={"questions": 20_000, "test_questions": 20_000},
        # At the first split's prices, half of the size stays in "else".
        promote={"steps": 5000, "gamma": 5e-4, "adversary": 100.0},
        test_scenes=5000,
        scarce=(700, 500),
    ),
    "paper": Preset(
        read={
            "network": {name: Layers(hidden) for name, (hidden, _) in paper.TABLE_4.items()},
            "channel": {name: Bernoulli(bits) for name, (_, bits) in paper.TABLE_4.items()}
            | {"size": Bernoulli(8)},
            "head": Head(),
            "gamma": 0.08,  # Its 0.04 weighs the rate and the prior's entropy, and ours their mean.
            "batch": 128,
            "steps": 2400,
        },
        draw={"questions": 100_000, "test_questions": 20_000},
        promote={},
        test_scenes=15_000,
        scarce=(2000, 500),
    ),
}
