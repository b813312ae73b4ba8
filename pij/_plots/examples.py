"""Figures of single examples: one answer explained, and one concept varied."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pij._engine import runs
from pij._solvers.network.effects import Example
from pij._steps.vary import Variation

_MOST_OBJECTS = 100
_MOST_COLUMNS = 40
_MARK = "#d55e00"
_CELL = 0.42  # Inches.


def figure(
    example: Example,
    pictures: Sequence[Any] | None,
    objects: Sequence[Any] | None,
    marks: Mapping[str, Any],
) -> Figure:
    """`Example.figure`."""
    names, count = list(example.codes), len(example.shown)
    sizes = example.mask.reshape(count, -1).sum(axis=1)
    _check(example, sizes, pictures, objects, marks)
    lines = max(int(sizes.max()), 1)
    width = max(0.62 * (len(names) + (objects is not None)), 2.8)
    heights = [0.7 * width] * (pictures is not None) + [_CELL * lines]
    drawn = Figure(figsize=(width * count + 1.0, sum(heights) + 1.3), layout="constrained")
    grid = drawn.subplots(len(heights), count, height_ratios=heights, squeeze=False)
    most = max(*(np.abs(effect).max() for effect in example.effects.values()), 0.01)
    for index, column in enumerate(grid.T):
        real = example.mask[index].ravel()
        effects = np.column_stack([e[index].ravel()[real] for e in example.effects.values()])
        axes, extent = column[-1], (-0.5, len(names) - 0.5, lines - 0.5, -0.5)
        effects = np.pad(effects, [(0, lines - len(effects)), (0, 0)], constant_values=np.nan)
        shading = axes.imshow(effects, "RdBu", vmin=-1.6 * most, vmax=1.6 * most, extent=extent)
        for place, name in enumerate(names):
            codes = example.codes[name][index].reshape(len(real), -1)[real]
            marked = np.broadcast_to(marks.get(name, False), example.mask.shape)[index].ravel()
            _write_codes(axes, place, codes, marked[real])
        for line, picture in enumerate(() if objects is None else objects[index]):
            axes.imshow(picture, "gray", extent=(-1.3, -0.6, line + 0.48, line - 0.48))
        axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=9, rotation=30)
        axes.set(xlim=(-0.5 if objects is None else -1.35, extent[1]), ylim=extent[2:], yticks=[])
        axes.set(aspect="auto", frame_on=False)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        if pictures is not None:
            column[0].imshow(pictures[index], "gray")
            column[0].set_axis_off()
        column[0].set_title(_title(example, index), fontsize=10, parse_math=False)
    unit = "" if example.probabilities is None else ", nats"
    drawn.colorbar(shading, ax=grid[-1], label=f"effect{unit}", aspect=6 * _CELL * lines + 5)
    return drawn


def _check(
    example: Example, sizes: np.ndarray, pictures: Any, objects: Any, marks: Mapping[str, Any]
) -> None:
    if sizes.max() > _MOST_OBJECTS:
        raise ValueError(f"A figure has room for {_MOST_OBJECTS} objects, not {sizes.max():,}.")
    if pictures is not None and len(pictures) != len(sizes):
        raise ValueError(f"pictures must have an image for each of the {len(sizes)} rows shown.")
    if objects is not None and [len(some) for some in objects] != sizes.tolist():
        raise ValueError(f"objects must have {sizes.tolist()} images for the rows shown.")
    for name, marked in marks.items():
        if name not in example.codes or np.shape(marked) != example.mask.shape:
            raise ValueError(
                f"marks must map some of {list(example.codes)} to masks of shape "
                f"{example.mask.shape}, and {name!r} has shape {np.shape(marked)}."
            )


def _write_codes(axes: Axes, place: int, codes: np.ndarray, marked: np.ndarray) -> None:
    for line, (code, mark) in enumerate(zip(codes, marked, strict=True)):
        axes.text(place, line, _spelt(code), ha="center", va="center", fontsize=9)
        if mark:
            corner = place - 0.45, line - 0.45
            axes.add_patch(Rectangle(corner, 0.9, 0.9, fill=False, ec=_MARK, lw=2.5))


def _spelt(code: np.ndarray) -> str:
    """A symbol, bits in hexadecimal, or the first unit of a Gaussian code."""
    if code.dtype.kind in "iu":
        return str(code[0])
    if np.isin(code, [-1, 0, 1]).all():
        return np.packbits(code > 0).tobytes().hex()
    return f"{code[0]:.1f}{'…' * (len(code) > 1)}"


def _title(example: Example, index: int) -> str:
    if len(example.shown) == 1 or example.probabilities is None:
        prediction, truth = (
            np.round(value, 3) if example.probabilities is None else value
            for value in (example.prediction, example.truth)
        )
        return f"predicted {prediction}; true {truth}"
    notes = ["chosen"] * (index == example.prediction) + ["right"] * (index == example.truth)
    return ", ".join([f"p = {example.probabilities[index]:.2f}", *notes])


def variation(varied: Variation, picture: Callable[[Any], Any]) -> Figure:
    """`Variation.figure`."""
    lines, columns = len(varied.values), len(varied.rows)
    if columns > _MOST_COLUMNS:
        raise ValueError(f"A figure has room for {_MOST_COLUMNS} rows of x, not {columns:,}.")
    made = [picture(runs.take(varied.x, (i, j))) for j in range(lines) for i in range(columns)]
    shape = np.shape(made[0])
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError("Give a function that makes one example into a grey, RGB or RGBA image.")
    images = np.array(made, float).reshape(lines, columns, *shape[:2], -1)
    images = (images - images.min()) / max(np.ptp(images), 1e-12)
    height, width = shape[:2]
    size = 0.9 * columns + 1.0, 0.9 * lines * height / width + 0.3
    drawn = Figure(figsize=size, layout="constrained")
    axes = drawn.subplots()
    sheet = images.swapaxes(1, 2).reshape(lines * height, columns * width, -1)
    axes.imshow(sheet, "gray", vmin=0, vmax=1, extent=(0, columns, lines, 0), aspect=height / width)
    for column, line in enumerate(varied.own):
        corner = column + 0.02, line + 0.02
        axes.add_patch(Rectangle(corner, 0.96, 0.96, fill=False, ec=_MARK, lw=1.5))
    labels = [str(value) if value.ndim == 0 else _spelt(value) for value in varied.values]
    axes.set_yticks(np.arange(lines) + 0.5, labels, parse_math=False)
    axes.set_ylabel(varied.name, parse_math=False)
    axes.set(xticks=[], frame_on=False)
    return drawn
