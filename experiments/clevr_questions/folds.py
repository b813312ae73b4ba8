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
from scipy import sparse

import pij
from experiments import clevr_scenes, clevr_segmenter
from experiments.clevr_partitions import data, objects
from experiments.clevr_partitions import run as first_step
from experiments.store import Store
from pij._stats.uncertainty import estimate

_SEGMENTER_SCENES, _SEGMENTER_STEPS = 1500, 8000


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


def by_pool(reading: pij.Reading, matches: np.ndarray) -> list[tuple[float, int]]:
    """The accuracy over the seeds, and the count of matching scenes, in each pool of questions.

    Pools share no scene, so they are independent, which questions are not.
    """
    members = np.asarray(reading.questions)
    pairs = np.repeat(members[:, 0], members.shape[1]), members.ravel()
    links = sparse.coo_array((np.ones(members.size), pairs), shape=(len(matches),) * 2)
    pool = sparse.csgraph.connected_components(links, directed=False)[1]
    wrong = np.concatenate([reading.mistakes(seed) for seed in reading.seeds])
    right = 1 - np.bincount(wrong, minlength=len(members)) / len(reading.seeds)
    asked = pool[members[:, 0]]
    return [(right[asked == i].mean(), int(matches[pool == i].sum())) for i in np.unique(asked)]


def pooled(folds: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each question's accuracy over all the folds, and their mean, with Wilson's 95% intervals.

    Each matching scene counts equally. The mean takes the questions to be independent.
    """
    found, every = {}, []
    for words in dict.fromkeys(words for fold in folds for words in fold):
        each = [fold[words] for fold in folds if words in fold]
        right, scenes = np.concatenate([one["pools"] for one in each]).T
        causes = collections.Counter[str]()
        for of_seed in itertools.chain(*(one["causes"] for one in each)):
            causes.update(of_seed)
        found[words] = _accuracy(right, scenes) | {
            "matching scenes": int(scenes.sum()),
            "causes": {cause: count / causes.total() for cause, count in causes.most_common()},
        }
        every.append([right, scenes / scenes.sum()])
    return found | {"mean": _accuracy(*np.hstack(every))}


def _accuracy(right: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    mean = estimate(right, np.arange(len(right)), weights)
    return {"accuracy": float(mean.mean), "interval": mean.proportion_interval().tolist()}
