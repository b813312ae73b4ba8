"""Table 1 on every real scene, by cross-validation.

Each fold has a segmenter, partitions and question networks that never saw its scenes. The first
fold's are those of the main run. All folds share the rendered scenes and their crops.
"""

import argparse
import collections
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pij
from experiments import clevr_scenes, clevr_segmenter
from experiments.clevr_partitions import data, objects
from experiments.clevr_partitions import run as first_step
from experiments.store import Store

_SEGMENTER_SCENES, _SEGMENTER_STEPS = 1500, 8000
_RESAMPLES = 2000


def retrain(
    options: argparse.Namespace, store: Store, fold: int
) -> tuple[pij.Knowledge, list[Path]]:
    """The fold's partitions, and the files of the real scenes as its segmenter cuts them."""
    preset, real = data.preset(options), data.real_sources(options)
    weights = store.folder / "segmenter.npz"
    if not (weights.exists() or options.labels):
        rendered = clevr_segmenter.lessons(min(_SEGMENTER_SCENES, preset.scenes))
        seen = itertools.islice(clevr_scenes.chosen(real, False, fold), clevr_segmenter.MOST_REAL)
        with store.step("segmenter"):
            steps = options.steps or _SEGMENTER_STEPS
            pij.clevr.train_segmenter(weights, rendered, seen, steps=steps)
    files = data.cached(options, store.folder, data.real_parts(real, preset), fold, weights)

    def train() -> pij.Knowledge:
        found = objects.load(files + data.cached(options, options.out, data.parts([], preset)))
        named = first_step.learn_all(store, found, preset, (fold,))
        return first_step.split(named, found, preset, preset.gamma)

    return store.knowledge("partitions", train, preset.networks), files


def resampled(readings: Mapping[str, pij.Reading], scenes: int, seed: int) -> dict[str, np.ndarray]:
    """Each question's accuracy over the seeds, in bootstrap samples of one fold's scenes.

    A question counts once for each way to pick its pictures from the sample. The scenes that match
    and those that do not are drawn together, and every reading gets the same samples.
    """
    counts = np.random.default_rng(seed).multinomial(
        scenes, np.full(scenes, 1 / scenes), _RESAMPLES
    )
    found = {}
    for words, reading in readings.items():
        members = np.asarray(reading.questions)
        wrong = np.concatenate([reading.mistakes(seed) for seed in reading.seeds])
        errors = np.bincount(wrong, minlength=len(members)) / len(reading.seeds)
        shares = []
        for count in counts:
            weights = count[members].prod(axis=1)
            shares.append(weights @ errors / weights.sum() if weights.any() else errors.mean())
        found[words] = 1 - np.array(shares)
    return found


def pooled(folds: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each question's accuracy and their mean, with 95% intervals over scenes.

    A fold counts by its matching scenes, so that each of those is worth the same.
    """
    values, samples, scenes, causes = {}, {}, {}, {}
    for words in dict.fromkeys(words for fold in folds for words in fold):
        each = [fold[words] for fold in folds if words in fold]
        weights = [one["matching scenes"] for one in each]
        values[words] = np.average([np.mean(one["score"]) for one in each], weights=weights)
        samples[words] = np.average([one["resampled"] for one in each], 0, weights)
        scenes[words] = sum(weights)
        counts = collections.Counter[str]()
        for of_seed in itertools.chain(*(one["causes"] for one in each)):
            counts.update(of_seed)
        causes[words] = {cause: count / counts.total() for cause, count in counts.most_common()}
    if values:
        values["mean"] = np.mean(list(values.values()))
        samples["mean"] = np.mean(list(samples.values()), axis=0)
    return {
        words: {
            "accuracy": float(value),
            "interval": np.quantile(samples[words], [0.025, 0.975]).tolist(),
            "matching scenes": scenes.get(words),
            "causes": causes.get(words, {}),
        }
        for words, value in values.items()
    }
