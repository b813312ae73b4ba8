"""Pictures of scenes, and of what the decoder draws. Each shows the first seed."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import pij
from experiments.clevr_partitions.cache import Table
from experiments.clevr_scenes import Pair
from pij import clevr
from pij.clevr.cropping import OWN
from pij.clevr.scenes import COLOURS, MATERIALS

_COLUMNS = 14
_SWAPPED = 3
_MIXES = (("red", "blue"), ("red", "yellow"), ("blue", "green"))


def renders(pairs: Iterator[Pair]) -> Figure:
    """Three images, pij's render of each one's scene graph, and its predicted masks."""
    figure = Figure(figsize=(9.3, 6), layout="constrained")
    grid = figure.subplots(3, 3, subplot_kw={"xticks": [], "yticks": []})
    for column, (scene, image) in zip(grid.T, itertools.islice(pairs, 3), strict=False):
        labels = clevr.segment(image)
        painted = colormaps["tab20"](labels % 20)[..., :3] * (labels > 0)[..., None]
        for axes, picture in zip(column, (image, clevr.render(scene), painted), strict=True):
            axes.imshow(picture)
        origin = "rendered" if scene["split"] == "rendered" else "real"
    for axes, name in zip(
        grid[:, 0], (f"{origin} image", "its graph, rendered", "segment(image)"), strict=True
    ):
        axes.set_ylabel(name)
    return figure


def reconstructions(known: pij.Knowledge, examples: dict[str, Table]) -> Figure:
    rows: Table = {}
    for source, x in examples.items():
        some = _spread(x, _COLUMNS)
        rows |= {source: some["crop"], f"{source}, rebuilt": _drawn(known, pij.encode(known, some))}
    figure = Figure(figsize=(10, 0.65 * len(rows) + 0.2), layout="constrained")
    _sheet(figure.subplots(), rows)
    return figure


def swaps(known: pij.Knowledge, examples: dict[str, Table]) -> Figure:
    """Fig. 12: objects with their "else" held, and their colour or material changed or mixed."""
    palette = dict(zip(COLOURS, np.eye(len(COLOURS)), strict=True))
    changes = {name: ("colour", code) for name, code in palette.items()}
    changes |= {f"{a} +\n{b}": ("colour", (palette[a] + palette[b]) / 2) for a, b in _MIXES}
    for name, metal in zip((MATERIALS[0], "half", MATERIALS[1]), (0, 0.5, 1), strict=True):
        changes[name] = "material", np.array([1 - metal, metal])
    rows: Table = {}
    for source, x in examples.items():
        some = _spread(x, _SWAPPED)
        codes, columns = pij.encode(known, some), [some["crop"]]
        for name, code in changes.values():
            columns.append(_drawn(known, codes | {name: np.broadcast_to(code, codes[name].shape)}))
        rows |= {f"{source} {i + 1}": row for i, row in enumerate(np.stack(columns, axis=1))}
    figure = Figure(figsize=(10, 0.6 * len(rows) + 0.6), layout="constrained")
    _sheet(figure.subplots(), rows, ["input", *changes])
    return figure


def scan(scanned: dict[float, pij.Knowledge], x: Table, found: list[dict[str, Any]]) -> Figure:
    """Figs. 13 and 14."""
    some = _spread(x, _COLUMNS)
    rows = {"rendered": some["crop"]}
    rows |= {f"γ = {g:g}": _drawn(known, pij.encode(known, some)) for g, known in scanned.items()}
    heights = [0.65 * len(rows), 2.6]
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    above, below = figure.subplots(2, height_ratios=heights)
    _sheet(above, rows)
    names = list(found[0]["shares"])
    for index, one in enumerate(found):
        places = np.arange(len(names)) + 0.8 * ((index + 0.5) / len(found) - 0.5)
        means = [100 * np.mean(one["shares"][name]) for name in names]
        below.bar(places, means, 0.8 / len(found), label=f"γ = {one['gamma']:g}")
    below.set_xticks(range(len(names)), names)
    below.set(ylabel="% of its entropy, in else", ylim=(0, 100))
    below.spines[["top", "right"]].set_visible(False)
    below.legend(frameon=False, loc="upper left", ncols=2)
    return figure


def shown(tested: np.ndarray) -> np.ndarray:
    """As many of the rows that a mask marks as a figure has room for."""
    rows = np.flatnonzero(tested)
    return rows[_evenly(len(rows), _COLUMNS)]


def _evenly(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, count).astype(int)


def _spread(x: Table, count: int) -> Table:
    """Evenly spaced rows, which run from clear objects to those that touch others."""
    rows = _evenly(len(x["crop"]), count)
    return {name: array[rows] for name, array in x.items()}


def _drawn(known: pij.Knowledge, codes: Table) -> np.ndarray:
    return pij.decode(known, codes, mix=True)["crop"][0]


def _sheet(axes: Axes, rows: dict[str, np.ndarray], columns: list[str] | None = None) -> None:
    """Rows of crops [n, cells, cells, channels] as one picture."""
    crops = np.stack(list(rows.values()))[..., :OWN] / 255
    cells = crops.shape[2]
    axes.imshow(crops.swapaxes(1, 2).reshape(len(rows) * cells, -1, 3).clip(0, 1))
    axes.set_yticks((np.arange(len(rows)) + 0.5) * cells, list(rows))
    axes.set_xticks((np.arange(len(columns or ())) + 0.5) * cells, columns or [])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
