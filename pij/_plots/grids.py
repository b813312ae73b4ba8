"""Figures with a cell for each layer, and each concept or token."""

import functools
import itertools
import math
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from pij._base.estimate import Estimate
from pij._plots.charts import WIDTH, label_rows, shortened

Grid = Mapping[str, Mapping[str, Estimate]]  # Layer -> column -> its figure.

_MOST_WITH_INTERVALS, _MOST_WITH_FIGURES = 8, 12  # Columns. More are too narrow for them.


def held_and_used(held: Grid, flips: Grid) -> Figure:
    """Side by side, or one above the other if there are many concepts."""
    beside = len(next(iter(held.values()))) <= 4
    height = 1.7 + 0.38 * len(held)
    figure = Figure(figsize=(WIDTH, height * (1 if beside else 2)), layout="constrained")
    first, second = figure.subplots(*((1, 2) if beside else (2, 1)), sharey=True)
    most = np.nanmax([math.log(2), *(e.value for row in held.values() for e in row.values())])
    _draw(first, held, "Greys", 1.3 * most, "held: nats found there")
    _draw(second, flips, "Blues", 1, "used: share that flips")
    figure.supxlabel("small: 95% interval; ?: cannot tell", fontsize=9, x=0.98, ha="right")
    return figure


def by_token(concept: str, flips: Grid) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.7 + 0.38 * len(flips)), layout="constrained")
    title = f"{shortened(concept)}: flips from patching one token"
    image = _draw(figure.subplots(), flips, "Blues", 1, title)
    if len(next(iter(flips.values()))) > _MOST_WITH_FIGURES:
        figure.colorbar(image)
    return figure


def _draw(axes: Axes, grid: Grid, colours: str, most: float, title: str) -> AxesImage:
    columns = list(next(iter(grid.values())))
    values = np.array([[row[column].value for column in columns] for row in grid.values()])
    palette = matplotlib.colormaps[colours].with_extremes(bad="#fbe3d0")
    image = axes.imshow(values, cmap=palette, vmin=0, vmax=most, aspect="auto")
    for row, estimates in enumerate(grid.values()):
        for column, (value, low, high) in enumerate(map(estimates.__getitem__, columns)):
            colour = "w" if value > 0.55 * most else "k"
            write = functools.partial(axes.text, column, color=colour, ha="center", va="center")
            if math.isnan(value):
                write(row, "?", fontsize=9)
            elif len(columns) <= _MOST_WITH_INTERVALS:
                write(row - 0.15, _brief(value), fontsize=9)
                write(row + 0.24, f"{_brief(low)}–{_brief(high)}", fontsize=6)
            elif len(columns) <= _MOST_WITH_FIGURES:
                write(row, _brief(value), fontsize=8)
    names = [*map(shortened, columns)]
    axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=9)
    axes.tick_params(axis="x", labelrotation=45, labelrotation_mode="xtick")
    label_rows(axes, _without_common_start(list(grid)))
    axes.set_ylim(len(grid) - 0.5, -0.5)
    axes.set_title(title, fontsize=10, parse_math=False)
    return image


def _brief(figure: float) -> str:
    return f"{figure:.2f}".removeprefix("0").replace("1.00", "1")


def _without_common_start(names: list[str]) -> list[str]:
    """As "layer.0" for "encoder.layer.0", if all lie in "encoder"."""
    paths = [name.split(".") for name in names]
    levels = zip(*(path[:-2] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len({*level}) == 1, levels)))
    return [".".join(path[shared:]) for path in paths]
