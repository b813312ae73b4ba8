"""Figures with a cell for each layer, and each concept or token."""

import math
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pij._base.estimate import Estimate
from pij._plots.charts import WIDTH, label_rows, shortened

Grid = Mapping[str, Mapping[str, Estimate]]  # Layer -> column -> its figure.

_MOST_WITH_FIGURES = 12  # Columns. More are too narrow for their numbers.


def held_and_used(held: Grid, flips: Grid) -> Figure:
    """Side by side, or one above the other if there are many concepts."""
    beside = len(next(iter(held.values()))) <= 4
    height = 1.7 + 0.3 * len(held)
    figure = Figure(figsize=(WIDTH, height * (1 if beside else 2)), layout="constrained")
    first, second = figure.subplots(*((1, 2) if beside else (2, 1)), sharey=True)
    most = np.nanmax([math.log(2), *(e.value for row in held.values() for e in row.values())])
    _draw(first, held, "Greys", 1.3 * most, "held: nats found there")
    _draw(second, flips, "Blues", 1, "used: share that flips")
    if any(math.isnan(e.value) for row in flips.values() for e in row.values()):
        figure.supxlabel("?: cannot tell", fontsize=9, x=0.98, ha="right")
    return figure


def by_token(concept: str, flips: Grid) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.7 + 0.3 * len(flips)), layout="constrained")
    title = f"{shortened(concept)}: flips from patching one token"
    image = _draw(figure.subplots(), flips, "Blues", 1, title)
    if len(next(iter(flips.values()))) > _MOST_WITH_FIGURES:
        figure.colorbar(image)
    return figure


def _draw(
    axes: Axes, grid: Grid, colours: str, most: float, title: str
) -> "matplotlib.image.AxesImage":
    columns = list(next(iter(grid.values())))
    values = np.array([[row[column].value for column in columns] for row in grid.values()])
    palette = matplotlib.colormaps[colours].with_extremes(bad="#fbe3d0")
    image = axes.imshow(values, cmap=palette, vmin=0, vmax=most, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        if math.isnan(value) or len(columns) <= _MOST_WITH_FIGURES:
            text = "?" if math.isnan(value) else f"{value:.2f}".removeprefix("0")
            colour = "w" if value > 0.55 * most else "k"
            axes.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    names = [*map(shortened, columns)]
    axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=9)
    axes.tick_params(axis="x", labelrotation=45, labelrotation_mode="xtick")
    label_rows(axes, grid)
    axes.set_ylim(len(grid) - 0.5, -0.5)
    axes.set_title(title, fontsize=10, parse_math=False)
    return image
