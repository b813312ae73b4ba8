"""Figures of single examples: one answer explained, and one concept varied."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

_MOST_OBJECTS = 100
_MOST_COLUMNS = 40
_MARK = "#d55e00"
_CELL = 0.42  # Inches.


def effects(
    codes: Mapping[str, np.ndarray],
    effects: Mapping[str, np.ndarray],
    mask: np.ndarray,
    titles: Sequence[str],
    label: str,
    pictures: Sequence[ArrayLike] | None,
    objects: Sequence[Sequence[ArrayLike] | np.ndarray] | None,
    marks: Mapping[str, ArrayLike],
) -> Figure:
    """Under each title, a table of codes that is shaded by their effects. See `Example.figure`."""
    names, count = list(codes), len(titles)
    sizes = mask.reshape(count, -1).sum(axis=1)
    _check(names, mask, sizes, pictures, objects, marks)
    lines = max(int(sizes.max()), 1)
    width = max(0.62 * (len(names) + (objects is not None)), 2.8)
    heights = [_CELL * lines] if pictures is None else [0.7 * width, _CELL * lines]
    drawn = Figure(figsize=(width * count + 1.0, sum(heights) + 1.3), layout="constrained")
    grid = drawn.subplots(len(heights), count, height_ratios=heights, squeeze=False)
    most = max(*(np.abs(effect).max() for effect in effects.values()), 0.01)
    for index, column in enumerate(grid.T):
        real = mask[index].ravel()
        shades = np.column_stack([e[index].ravel()[real] for e in effects.values()])
        axes, extent = column[-1], (-0.5, len(names) - 0.5, lines - 0.5, -0.5)
        shades = np.pad(shades, [(0, lines - len(shades)), (0, 0)], constant_values=np.nan)
        shading = axes.imshow(shades, "RdBu", vmin=-1.6 * most, vmax=1.6 * most, extent=extent)
        for place, name in enumerate(names):
            sent = codes[name][index].reshape(len(real), -1)[real]
            marked = np.broadcast_to(marks.get(name, False), mask.shape)[index].ravel()
            _write_codes(axes, place, sent, marked[real])
        for line, picture in enumerate(() if objects is None else objects[index]):
            axes.imshow(picture, "gray", extent=(-1.3, -0.6, line + 0.48, line - 0.48))
        axes.set_xticks(range(len(names)), names, parse_math=False, fontsize=9, rotation=30)
        axes.set(xlim=(-0.5 if objects is None else -1.35, extent[1]), ylim=extent[2:], yticks=[])
        axes.set(aspect="auto", frame_on=False)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        if pictures is not None:
            column[0].imshow(pictures[index], "gray")
            column[0].set_axis_off()
        column[0].set_title(titles[index], fontsize=10, parse_math=False)
    drawn.colorbar(shading, ax=grid[-1], label=label, aspect=6 * _CELL * lines + 5)
    return drawn


def _check(
    names: list[str],
    mask: np.ndarray,
    sizes: np.ndarray,
    pictures: Sequence[ArrayLike] | None,
    objects: Sequence[Sequence[ArrayLike] | np.ndarray] | None,
    marks: Mapping[str, ArrayLike],
) -> None:
    if sizes.max() > _MOST_OBJECTS:
        raise ValueError(f"A figure has room for {_MOST_OBJECTS} objects, not {sizes.max():,}.")
    if pictures is not None and len(pictures) != len(sizes):
        raise ValueError(f"pictures must have an image for each of the {len(sizes)} rows shown.")
    if objects is not None and [len(some) for some in objects] != sizes.tolist():
        raise ValueError(f"objects must have {sizes.tolist()} images for the rows shown.")
    for name, marked in marks.items():
        if name not in names or np.shape(marked) != mask.shape:
            raise ValueError(
                f"marks must map some of {names} to masks of shape "
                f"{mask.shape}, and {name!r} has shape {np.shape(marked)}."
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
    return f"{code[0]:.1f}{'…' if len(code) > 1 else ''}"


def variation(
    picture: Callable[[int, int], ArrayLike], name: str, values: np.ndarray, own: np.ndarray
) -> Figure:
    """`picture(column, line)` on a line for each value, framed at each column's `own` line."""
    lines, columns = len(values), len(own)
    if columns > _MOST_COLUMNS:
        raise ValueError(f"A figure has room for {_MOST_COLUMNS} rows of x, not {columns:,}.")
    made = [picture(i, j) for j in range(lines) for i in range(columns)]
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
    for column, line in enumerate(own):
        corner = column + 0.02, line + 0.02
        axes.add_patch(Rectangle(corner, 0.96, 0.96, fill=False, ec=_MARK, lw=1.5))
    labels = [str(value) if value.ndim == 0 else _spelt(value) for value in values]
    axes.set_yticks(np.arange(lines) + 0.5, labels, parse_math=False)
    axes.set_ylabel(name, parse_math=False)
    axes.set(xticks=[], frame_on=False)
    return drawn


def scans(rows: Mapping[str, np.ndarray], low: float, high: float) -> Figure:
    """Draws a labelled line of grey images [k, height, width] whose ink runs from low to high."""
    drawn = Figure(figsize=(6, 0.1 + 0.62 * len(rows)), layout="constrained")
    panels = drawn.subplots(len(rows), squeeze=False)[:, 0]
    for axes, (label, images) in zip(panels, rows.items(), strict=True):
        axes.imshow(np.hstack(list(images)), cmap="gray_r", vmin=low, vmax=high)
        axes.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    return drawn
