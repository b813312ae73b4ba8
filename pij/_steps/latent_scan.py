"""Latent scans: what a code means, seen by moving it and decoding."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pij._base.types import ELSE
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._partitions.promoted import Promoted
from pij._plots import examples
from pij._steps.encode_decode import encode
from pij._steps.vary import moved

VALUES = np.linspace(-2.5, 2.5, 9)
UNITS = 5
_STARTS = 100

_Codes = dict[str, np.ndarray]


class Survey(NamedTuple):
    """Each unit of a Gaussian "else", moved through `VALUES` in many images.

    Attributes:
        order: The units, those that change the picture most first, [seeds, units].
        means: The mean decoded image, [seeds, units, values, ...].
    """

    order: np.ndarray
    means: np.ndarray


def survey(known: Knowledge, codes: _Codes) -> Survey:
    starts = _starts(codes)[:_STARTS]
    effects, means = [], []
    for unit in range(codes[ELSE].shape[-1]):
        images = moved(known, codes, starts, ELSE, unit, VALUES)
        effects.append(images.var(axis=2).reshape(len(images), -1).sum(axis=1))
        means.append(images.mean(axis=1))
    return Survey(np.argsort(-np.stack(effects, axis=1)), np.stack(means, axis=1))


def figure(known: Knowledge, images: np.ndarray) -> Figure:
    """What the first seed's codes mean: each row moves one of them and holds the others.

    There is a row for each promoted concept, and for the units of a Gaussian "else" that change the
    picture most.

    Args:
        known: Partitions of grey images, with "else".
        images: Rows to start from, [n, height, width], which also show which codes are in use.
    """
    known = knowledge.select(known, [0])
    codes = encode(known, images)
    moves: dict[str, tuple[str, int | slice, np.ndarray]] = {}
    levels = np.linspace(0.01, 0.99, len(VALUES))
    for name, partition in known.partitions.items():
        if isinstance(partition, Promoted) and partition.space.categories:
            symbols = np.quantile(codes[name][0].argmax(axis=-1), levels, method="nearest")
            moves[name] = name, slice(None), np.eye(partition.space.width)[symbols]
        elif isinstance(partition, Promoted):
            moves[name] = name, 0, np.quantile(codes[name][0, :, 0], levels)
    for unit in survey(known, codes).order[0, :UNITS]:
        moves[f"{ELSE} {unit}"] = ELSE, unit, VALUES

    rows = {
        label: moved(known, codes, start[None], *move)[0, 0]
        for (label, move), start in zip(moves.items(), _starts(codes), strict=False)
    }
    return examples.scans(rows, images.min(), images.max())


def _starts(codes: _Codes) -> np.ndarray:
    return np.random.default_rng(0).permutation(codes[ELSE].shape[1])
