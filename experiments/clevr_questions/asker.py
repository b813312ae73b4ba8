"""Asking questions of the partitions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

import pij
from experiments.clevr_questions import folds, paper, scoring
from experiments.clevr_questions.pools import Pools
from experiments.clevr_questions.presets import Preset
from experiments.clevr_questions.scenes import Scenes
from pij.clevr import Question


@dataclasses.dataclass(frozen=True)
class Asker:
    """Reads questions with the preset's one setting, and scores the readings."""

    pools: Pools
    preset: Preset
    seeds: tuple[int, ...]

    def read(
        self, known: pij.Knowledge, questions: Mapping[str, Question], **changes: Any
    ) -> dict[str, pij.Reading]:
        scenes, options = self.pools.main, self.preset.read_for(known.names) | changes
        return pij.interpret_each(
            known,
            scenes.x,
            {words: self.pools.choice(question) for words, question in questions.items()},
            seeds=self.seeds,
            mask=scenes.mask,
            test=scenes.held_out,
            raw_check=False,
            **options,
        )

    def scored(
        self,
        readings: Mapping[str, pij.Reading],
        questions: Mapping[str, Question],
        parts: scoring.Parts = scoring.PARTS,
        scenes: Scenes | None = None,
    ) -> dict[str, Any]:
        scenes = scenes or self.pools.main
        return {
            words: reading.to_dict()
            | {
                "reference": scoring.references(reading, questions[words], scenes, parts),
                "causes": scoring.count_causes(reading, questions[words], scenes, parts),
            }
            for words, reading in readings.items()
        }

    def on_real(self, readings: Mapping[str, pij.Reading]) -> dict[str, Any]:
        """Table 1 on the held-out real scenes, where there are enough of them to ask."""
        scenes, again = self.pools.real, {}
        if scenes is None:
            return {}
        matches = {words: scenes.holding(paper.AND[words]) for words in readings}
        for words, reading in readings.items():
            choice = pij.MultipleChoice(matches[words], **self.preset.draw)
            if choice.matches.any() and np.sum(~choice.matches) >= choice.options - 1:
                again[words] = pij.retest(reading, scenes.x, choice, mask=scenes.mask)
        return {
            words: scored | {"pools": folds.by_pool(again[words], matches[words])}
            for words, scored in self.scored(again, paper.AND, scenes=scenes).items()
        }
