"""What the true labels say about a reading. Nothing here steers one."""

import collections
from typing import Any

import numpy as np

import pij
from experiments.clevr_questions.scenes import Scenes
from pij.clevr import Question
from pij.information import entropy, mutual_information

ELSE = "else"
PARTS = {
    "position": ("position",),
    "colour": ("colour",),
    "material": ("material",),
    ELSE: ("shape", "size"),
}
MISSED, OTHER = "a missed object", "other"
_PERMUTATIONS = 200

Parts = dict[str, tuple[str, ...]]  # The properties that each partition is meant to hold.


def references(
    reading: pij.Reading, question: Question, scenes: Scenes, parts: Parts = PARTS
) -> dict[str, float]:
    """For each partition, the entropy of its part of the question, on the true objects shown."""
    shown = np.bincount(np.asarray(reading.questions).ravel(), minlength=len(scenes.mask))[
        scenes.owner
    ]
    asked = {name: question.about(*properties) for name, properties in parts.items()}
    return {
        name: float(entropy(np.bincount(part.matches(scenes.truth), shown))) if part else 0.0
        for name, part in asked.items()
    }


def _symbols(reading: pij.Reading, name: str, place: int, scenes: Scenes) -> np.ndarray:
    """One seed's code of each found object, numbered from 0."""
    return np.unique(scenes.of_found(reading.codes[name][place]), return_inverse=True, axis=0)[1]


def concept(reading: pij.Reading, about: Question, scenes: Scenes) -> dict[str, Any]:
    """The nats about a true property in the code from "else", on the held-out objects found.

    "shuffled" is the mean of the same figure over permutations of the labels.
    """
    tested = scenes.held_out[scenes.owner[scenes.found]]
    truth, rng = about.matches(scenes.truth)[scenes.found][tested], np.random.default_rng(0)

    def nats(symbols: np.ndarray, labels: np.ndarray) -> float:
        joint = np.bincount(2 * symbols + labels, minlength=2 * symbols.max() + 2)
        return mutual_information(joint.reshape(-1, 2))

    codes = [_symbols(reading, ELSE, i, scenes)[tested] for i in range(len(reading.seeds))]
    return {
        "about": about.words,
        "entropy": float(entropy(np.bincount(truth))),
        "nats": [nats(code, truth) for code in codes],
        "shuffled": [
            float(np.mean([nats(code, rng.permutation(truth)) for _ in range(_PERMUTATIONS)]))
            for code in codes
        ],
    }


def errors(
    reading: pij.Reading, question: Question, scenes: Scenes, place: int, parts: Parts = PARTS
) -> dict[str, np.ndarray]:
    """For each partition that is needed, a mask [scenes, slots] of one seed's wrong codes.

    A symbol is taken to mean what is true of most of the objects that send it.
    """
    wrong = {}
    for name, properties in parts.items():
        if part := question.about(*properties):
            truth = part.matches(scenes.truth)[scenes.found]
            symbols = _symbols(reading, name, place, scenes)
            meaning = np.bincount(symbols, truth) > np.bincount(symbols) / 2
            wrong[name] = np.zeros_like(scenes.mask)
            slots = scenes.owner[scenes.found], scenes.slot[scenes.found]
            wrong[name][slots] = meaning[symbols] != truth
    return wrong


def causes(
    reading: pij.Reading, question: Question, scenes: Scenes, place: int, parts: Parts = PARTS
) -> np.ndarray:
    """Why one seed made each of its `mistakes`: `MISSED`, a partition's name, or `OTHER`.

    A partition is blamed if it misread an object that matches, or one that its error alone would
    make match. A missed object is blamed if the right picture has no other that matches.
    """
    members = np.asarray(reading.questions)[reading.mistakes(reading.seeds[place])]
    matches, count = question.matches(scenes.truth), len(scenes.mask)
    unseen = scenes.holding(question) & (
        np.bincount(scenes.owner, matches & scenes.found, count) == 0
    )
    reasons = {MISSED: unseen}
    for name, wrong in errors(reading, question, scenes, place, parts).items():
        others = question.about(*(p for n, some in parts.items() if n != name for p in some))
        decisive = (
            np.ones_like(matches) if question.xor or not others else others.matches(scenes.truth)
        )
        erred = scenes.of_found(wrong) & decisive[scenes.found]
        reasons[name] = np.bincount(scenes.owner[scenes.found], erred, count) > 0
    return np.select(
        [where[members].any(axis=1) for where in reasons.values()], list(reasons), OTHER
    )


def count_causes(
    reading: pij.Reading, question: Question, scenes: Scenes, parts: Parts = PARTS
) -> list[dict[str, int]]:
    return [
        dict(collections.Counter(causes(reading, question, scenes, place, parts).tolist()))
        for place in range(len(reading.seeds))
    ]
