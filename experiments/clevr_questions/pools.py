"""Which scenes the questions show."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import pij
from experiments.clevr_partitions import data
from experiments.clevr_questions import paper, scenes
from experiments.clevr_questions.presets import Preset
from experiments.clevr_questions.scenes import Scenes
from experiments.clevr_scenes import FIRST_TEST_SEED
from experiments.store import Store
from pij import clevr

_FIRST_FRESH_SEED = 5 * FIRST_TEST_SEED  # No setting was chosen with these scenes in view.
_FEW = 100  # Scenes to find. For so few, other processes would take longer to start.


@dataclasses.dataclass(frozen=True)
class Pools:
    """The scenes, as they are given to `interpret` and to `retest`.

    Attributes:
        main: All the training scenes, and the rendered ones that are held out.
        real: The real ones that are held out, if there are any.
        ordinary: Which of `main` were not picked for what they hold.
        picked: For each XOR question, those of `main` that were picked because they do not match.
        draw: Options for `MultipleChoice`.
    """

    main: Scenes
    real: Scenes | None
    ordinary: np.ndarray
    picked: dict[str, np.ndarray]
    draw: dict[str, Any]

    def choice(self, question: clevr.Question) -> pij.MultipleChoice:
        """A scene that was picked for one question shows in no other, which it would bias."""
        among = self.ordinary | self.picked[question.words] if question.xor else self.ordinary
        return pij.MultipleChoice(self.main.holding(question), among=among, **self.draw)


def gather(options: argparse.Namespace, preset: Preset, real: list[Path], store: Store) -> Pools:
    """Adds rendered scenes to the files of `real` ones, cutting any that are not in the cache."""
    first_step = data.preset(options)
    first = FIRST_TEST_SEED if options.validation else _FIRST_FRESH_SEED
    trained_on = {"rendered train": data.parts([], first_step)["rendered train"]}
    files = real + data.cached(options, options.out, trained_on)
    tested = range(first, first + preset.test_scenes), preset.test_scenes
    files += data.cached(options, store.folder, {"more rendered test": tested})

    def search() -> dict[str, list[int]]:
        training = _unmatched(range(first_step.scenes, FIRST_TEST_SEED), preset.scarce[0])
        later = range(first + preset.test_scenes, first + FIRST_TEST_SEED)
        tested = _unmatched(later, preset.scarce[1])
        return {words: training[words] + tested[words] for words in paper.XOR}

    picked = store.result("scarce-scenes", search)
    seeds = sorted(set().union(*picked.values()))
    files += data.cached(options, store.folder, {"rendered scarce": (seeds, len(seeds))})
    every = scenes.load(files)
    aside = every.real & every.held_out
    main = scenes.take(every, ~aside)
    return Pools(
        main,
        scenes.take(every, aside) if aside.any() else None,
        main.real | ~np.isin(main.index, seeds),
        {words: ~main.real & np.isin(main.index, some) for words, some in picked.items()},
        preset.draw,
    )


def _unmatched(seeds: range, count: int) -> dict[str, list[int]]:
    """For each XOR question, the first seeds whose scenes hold no object that matches."""
    found: dict[str, list[int]] = {words: [] for words in paper.XOR}
    with joblib.Parallel(n_jobs=-1 if count > _FEW else 1) as parallel:
        while seeds and min(map(len, found.values())) < count:
            some, seeds = seeds[: 2 * count], seeds[2 * count :]
            for seed, lacking in zip(
                some, parallel(map(joblib.delayed(_lacks), some)), strict=True
            ):
                for words in lacking:
                    found[words].append(seed)
    return {words: some[:count] for words, some in found.items()}


def _lacks(seed: int) -> list[str]:
    objects = clevr.properties(clevr.sample_scene(seed))
    return [words for words, question in paper.XOR.items() if not question.matches(objects).any()]
