"""Figures of readings and partitions. They use no pyplot, so they need no display."""

import numpy as np
from matplotlib.figure import Figure

from pij.progressive.coding import decode, encode
from pij.progressive.knowledge import ELSE, Knowledge
from pij.progressive.promote import Promoted
from pij.progressive.reading import Reading

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_NAMED, _REST = "#56b4e9", "#e69f00"
_SCAN_STEPS = 9
_SCAN_UNITS = 5
_SCAN_REACH = 2.5


def bars(reading: Reading) -> Figure:
    """Nats from each partition: a bar for the mean, and a dot for each seed."""
    names = list(reading.nats)
    figure = Figure(figsize=(6, 0.8 + 0.45 * len(names)), layout="constrained")
    axes = figure.subplots()
    seeds = len(reading.seeds)
    offsets = (np.arange(seeds) - (seeds - 1) / 2) * 0.5 / seeds
    for position, (name, nats) in enumerate(reading.nats.items()):
        axes.barh(position, nats.mean(), color=_REST if name == ELSE else _NAMED)
        axes.plot(nats, position + offsets, "k.", clip_on=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlim(0, max(axes.get_xlim()[1], 0.1))
    axes.set_xlabel("nats drawn (bar: mean; dot: one seed)")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def scans(known: Knowledge, images: np.ndarray) -> Figure:
    """What the first seed's codes mean: each row moves one of them and holds the others.

    There is a row for each promoted concept, and for the units of a Gaussian "else" that change the
    picture most.

    Args:
        known: Partitions of grey images, with "else".
        images: Rows to start from, [n, height, width], which also show which symbols are in use.
    """
    codes = encode(known, images)
    starts = iter(np.random.default_rng(0).permutation(len(images)))
    rows = {}
    for name, partition in known.partitions.items():
        if isinstance(partition, Promoted) and partition.space.categories:
            levels = np.linspace(0.01, 0.99, _SCAN_STEPS)
            symbols = np.quantile(codes[name][0].argmax(axis=-1), levels, method="nearest")
            moved = _repeat(codes, next(starts))
            moved[name][:] = np.eye(partition.space.width)[symbols]
            rows[name] = decode(known, moved)[0]

    def scan(unit: int, start: int) -> np.ndarray:
        moved = _repeat(codes, start)
        moved[ELSE][..., unit] = np.linspace(-_SCAN_REACH, _SCAN_REACH, _SCAN_STEPS)
        return decode(known, moved)[0]

    tried = [next(starts) for _ in range(_SCAN_UNITS)]
    effects = [
        sum(scan(unit, start).var(axis=0).sum() for start in tried)
        for unit in range(codes[ELSE].shape[-1])
    ]
    for unit, start in zip(np.argsort(effects)[::-1], tried, strict=False):
        rows[f"{ELSE} {unit}"] = scan(unit, start)

    figure = Figure(figsize=(6, 0.1 + 0.62 * len(rows)), layout="constrained")
    for axes, (label, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(row)), cmap="gray_r", vmin=images.min(), vmax=images.max())
        axes.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    return figure


def _repeat(codes: dict[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
    return {name: code[:, [row] * _SCAN_STEPS] for name, code in codes.items()}
