"""Figures of readings. They use no pyplot, so they need no display."""

import numpy as np
from matplotlib.figure import Figure

from pij.progressive.knowledge import ELSE
from pij.progressive.reading import Reading

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_NAMED, _REST = "#56b4e9", "#e69f00"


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
