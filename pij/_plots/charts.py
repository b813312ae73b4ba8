"""Figures of results. They use no pyplot, so they need no display."""

import functools
import itertools
import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from pij._base.estimate import Estimate
from pij._base.formatting import METRICS
from pij._base.types import ELSE

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_NAMED, _REST, _CONTROL = "#56b4e9", "#e69f00", "#bbbbbb"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_VERDICTS = {"used": ("#0072b2", "o"), "unused": ("#888888", "s"), "cannot tell": ("#d55e00", "D")}
WIDTH = 5.4  # Inches, at which the text can still be read on a phone.
_LONGEST_LABEL = 24
_MOST_IN_CURVE, _MOST_PANELS, _MOST_VALUES = 20, 12, 60
Grid = Mapping[str, Mapping[str, Estimate]]  # Layer -> column -> its figure.

_MOST_WITH_INTERVALS, _MOST_WITH_FIGURES = 8, 12  # Columns. More are too narrow for them.


def bars(nats: Mapping[str, np.ndarray], label: str) -> Figure:
    """Nats for each partition, [seeds]: a bar for the mean, and a dot for each seed."""
    figure, axes = _bars(nats, [_REST if name == ELSE else _NAMED for name in nats])
    axes.set_xlim(0, max(axes.get_xlim()[1], 0.1))
    axes.set_xlabel(f"{label} (bar: mean; dot: one seed)")
    return figure


def intervals(
    panels: Mapping[str, Mapping[str, Estimate]], verdicts: Mapping[str, str] | None = None
) -> Figure:
    """Side by side, for each title, a dot and a line for each name's estimate."""
    names = list(next(iter(panels.values())))
    figure = Figure(figsize=(WIDTH, 1.0 + 0.3 * len(names)), layout="constrained")
    (row,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        figures = np.array(list(estimates.values()))
        finite = np.append(figures[np.isfinite(figures)], [0.0, 0.01])
        margin = np.ptp(finite) / 12
        ends = finite.min() - margin, finite.max() + margin
        for position, (name, (value, low, high)) in enumerate(estimates.items()):
            colour, marker = _VERDICTS[verdicts[name]] if verdicts else ("#0072b2", "o")
            axes.plot(np.clip([low, high], *ends), [position] * 2, color=colour, lw=2)
            axes.plot(value, position, marker, color=colour, ms=5)
            if np.isnan(value):
                axes.text(0, position, " unknown", color=colour, va="center", fontsize=9)
        axes.axvline(0, color="#dddddd", zorder=0)
        axes.set(xlim=ends, xlabel=title)
        axes.locator_params(axis="x", nbins=6 // len(panels) + 1)
        label_rows(axes, names)
    if verdicts:
        keys = [Line2D([], [], color=c, marker=m, ms=5, label=v) for v, (c, m) in _VERDICTS.items()]
        figure.legend(handles=keys, loc="outside upper right", ncols=3, frameon=False, fontsize=9)
    return figure


def before_and_after(rows: Mapping[str, Mapping[str, Estimate]], label: str) -> Figure:
    """Shares from 0 to 1, with a grey and a blue interval in each row."""
    figure = Figure(figsize=(WIDTH, 1.1 + 0.42 * len(rows)), layout="constrained")
    axes, styles = (
        figure.subplots(),
        {"before": ("#888888", "s", -0.15), "after": ("#0072b2", "o", 0.15)},
    )
    for position, estimates in enumerate(rows.values()):
        for when, (colour, marker, shift) in styles.items():
            (value, low, high), height = estimates[when], position + shift
            axes.plot([low, high], [height] * 2, color=colour, lw=2)
            axes.plot(value, height, marker, color=colour, ms=5, clip_on=False)
            if math.isnan(value):
                axes.text(0, height, " unknown", color=colour, va="center", fontsize=9)
    axes.set(xlim=(0, 1), xlabel=f"{label} (line: 95% interval)")
    label_rows(axes, rows)
    keys = [Line2D([], [], color=c, marker=m, ms=5, label=w) for w, (c, m, _) in styles.items()]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    return figure


def signs(panels: Mapping[str, tuple[str, Mapping[str, Estimate]]]) -> Figure:
    """A panel for each change, with its outcome and its effect in each part of the rows."""
    shown = list(panels.items())[:_MOST_PANELS]
    heights = [0.55 + 0.24 * len(each) for _, (_, each) in shown]
    figure = Figure(figsize=(WIDTH, 0.5 + sum(heights)), layout="constrained")
    column = figure.subplots(
        len(shown), sharex=True, squeeze=False, height_ratios=[0.5 + len(e) for _, (_, e) in shown]
    )
    outcomes = {outcome for _, (outcome, _) in shown}
    for (axes,), (title, (outcome, estimates)) in zip(column, shown, strict=True):
        _draw_signed(axes, estimates)
        title = title if len(outcomes) == 1 else f"{title}, {outcome}"
        axes.set_title(shortened(title, 60), fontsize=9, loc="left", parse_math=False)
    what = shortened(outcomes.pop(), 50) if len(outcomes) == 1 else "mean"
    figure.supxlabel(f"change in the {what}", fontsize=10, parse_math=False)
    return figure


def by_value(name: str, curve: Mapping[Any, Estimate], outcome: str) -> Figure:
    """A line with a band for a number, and otherwise a row for each value, from the highest."""
    label = f"change in the {shortened(outcome, 50)}"
    if isinstance(next(iter(curve)), str):
        rows = sorted(curve.items(), key=lambda row: -np.nan_to_num(row[1].value))
        half = _MOST_VALUES // 2
        rows = rows if len(rows) <= _MOST_VALUES else rows[:half] + rows[-half:]
        figure = Figure(figsize=(WIDTH, 1.1 + 0.22 * len(rows)), layout="constrained")
        _draw_signed(axes := figure.subplots(), dict(rows))
        figure.supxlabel(label, fontsize=10, parse_math=False)
    else:
        figure = Figure(figsize=(WIDTH, 3), layout="constrained")
        axes, (value, low, high) = figure.subplots(), np.array([*curve.values()]).T
        axes.fill_between([*curve], low, high, color=_NAMED, alpha=0.4, lw=0)
        axes.plot([*curve], value, ".-", color="#0072b2")
        axes.axhline(0, color="#999999", lw=1, zorder=0)
        axes.set_xlabel(shortened(name), parse_math=False)
        axes.set_ylabel(textwrap.fill(label, 30), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    title = f"If every row had one value of {shortened(name)}"
    axes.set_title(title, fontsize=9, loc="left", parse_math=False)
    return figure


def _draw_signed(axes: Axes, estimates: Mapping[str, Estimate]) -> None:
    """Blue is significantly up, red is significantly down, and grey is neither."""
    for position, (value, low, high) in enumerate(estimates.values()):
        colour = "#0072b2" if low > 0 else "#d55e00" if high < 0 else "#888888"
        axes.plot([low, high], [position] * 2, color=colour, lw=2)
        axes.plot(value, position, "o", color=colour, ms=5)
        if math.isnan(value):
            axes.text(0, position, " unknown", color=colour, va="center", fontsize=9)
    axes.axvline(0, color="#999999", lw=1, zorder=0)
    axes.locator_params(axis="x", nbins=6)
    label_rows(axes, estimates)


def curve(
    nats: Mapping[str, np.ndarray],
    order: Sequence[str],
    scores: np.ndarray,
    chosen: np.ndarray,
    metric: str,
) -> Figure:
    """The score against the information, and beneath it the partitions in that order.

    Each array is [seeds, points], and `chosen` marks each seed's reading.
    """
    names = order[:_MOST_IN_CURVE]
    total = np.sum(list(nats.values()), axis=0)
    heights = 2.0, 0.3 + 0.26 * len(names)
    figure = Figure(figsize=(WIDTH, 0.9 + sum(heights)), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    for cost, score, mark in zip(total, scores, chosen, strict=True):
        rising = np.argsort(cost, kind="stable")
        above.plot(cost[rising], score[rising], ".-", color="#0072b2", lw=1, alpha=0.7)
        above.plot(cost[mark], score[mark], "o", color="k", mfc="none", ms=9)
    above.set_ylabel(f"validation {METRICS[metric]}")
    above.set_title("line: one seed; ring: its reading", fontsize=9, loc="right")
    most = max(np.max(list(nats.values())), 1e-9)
    for position, name in enumerate(names):
        below.axhline(position, color="#eeeeee", zorder=0)
        colour, sizes = _REST if name == ELSE else "#0072b2", 130 * nats[name] / most
        below.scatter(total, np.full(total.shape, position), sizes, colour, alpha=0.5, lw=0)
    label_rows(below, names)
    below.set_xlabel("nats from all partitions (area: from that one)")
    above.spines[["top", "right"]].set_visible(False)
    return figure


def ranking(
    scores: Mapping[str, np.ndarray],
    intervals: Sequence[tuple[float, float]],
    ranked: int,
    chance: float,
) -> Figure:
    """Scores [seeds] with their intervals. Those after the first `ranked` are controls."""
    figure, axes = _bars(scores, [_NAMED] * ranked + [_CONTROL] * (len(scores) - ranked))
    for position, interval in enumerate(intervals):
        axes.plot(interval, [position] * 2, "k", lw=1, clip_on=False)
    axes.axvline(chance, color="k", ls=":")
    axes.set(xlim=(0, 1), xlabel="agreement with the model on held-out rows")
    figure.suptitle("dot: one seed; line: 95% interval; dotted: chance", fontsize=9)
    return figure


def against(
    points: Mapping[str, tuple[Estimate, Estimate]], ranked: Sequence[str], chance: float
) -> Figure:
    """Each name's consistency and faithfulness, with their intervals. The others are controls."""
    figure = Figure(figsize=(WIDTH, 3.6 + 0.1 * len(points)), layout="constrained")
    axes, keys = figure.subplots(), {}
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle("osD^v<>"), strict=False)
    for name, (across, up) in points.items():
        colour, marker = next(styles) if name in ranked else (_CONTROL, "x")
        axes.plot([across.low, across.high], [up.value] * 2, color=colour, lw=1)
        axes.plot([across.value] * 2, [up.low, up.high], color=colour, lw=1)
        (dot,) = axes.plot(across.value, up.value, marker, color=colour, ms=8, mfc="none", zorder=3)
        keys[shortened(name) if name in ranked else "a control"] = dot
        if name not in ranked and ":" not in name:
            side = "right" if across.value > 0.9 else "left"
            axes.text(across.value, up.value + 0.05, name, color="#666666", fontsize=8, ha=side)
    axes.axvline(chance, color="k", ls=":", lw=1)
    axes.axhline(0, color="k", ls=":", lw=1)
    axes.set(xlabel="consistency (lines: 95% intervals; dotted: chance)", ylabel="faithfulness")
    axes.set_ylim(top=1.05)
    axes.spines[["top", "right"]].set_visible(False)
    legend = figure.legend(
        [*keys.values()],
        [f" {name}" for name in keys],
        loc="outside upper center",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def images(rows: dict[str, np.ndarray]) -> Figure:
    """A row of images [k, height, width] or [k, height, width, channels] for each label."""
    every = np.concatenate(list(rows.values())).astype(float)
    figure = Figure(figsize=(WIDTH, 1.1 * len(rows)), layout="constrained")
    strips = figure.subplots(len(rows), squeeze=False)[:, 0]
    for axes, (label, some) in zip(strips, rows.items(), strict=True):
        strip = (np.hstack(list(some)) - every.min()) / max(np.ptp(every), 1e-12)
        axes.imshow(strip, cmap="gray", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[], frame_on=False, ylabel=label)
    return figure


def decided(
    rows: Mapping[str, tuple[Any, np.ndarray]], right: np.ndarray, names: Sequence[str]
) -> Figure:
    """A row of images for each label, with the name of each one's decision below it."""
    figure = images({label: pictures for label, (pictures, _) in rows.items()})
    figure.set_figheight(0.85 * len(rows))
    for axes, (pictures, decisions) in zip(figure.axes, rows.values(), strict=True):
        middles = (np.arange(len(right)) + 0.5) * pictures.shape[2]
        axes.set_xticks(middles, [names[one] for one in decisions])
        axes.tick_params(length=0)
        for text, is_wrong in zip(axes.get_xticklabels(), decisions != right, strict=True):
            text.set(color="#d55e00" if is_wrong else "k", weight="bold" if is_wrong else "normal")
    return figure


def _bars(values: Mapping[str, np.ndarray], colours: list[str]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, 0.9 + 0.3 * len(values)), layout="constrained")
    axes = figure.subplots()
    for position, (each, colour) in enumerate(zip(values.values(), colours, strict=True)):
        offsets = (np.arange(len(each)) - (len(each) - 1) / 2) * 0.6 / len(each)
        axes.barh(position, each.mean(), color=colour)
        axes.plot(each, position + offsets, "k.", ms=4, clip_on=False)
    label_rows(axes, values)
    return figure, axes


def shortened(name: str, most: int = _LONGEST_LABEL) -> str:
    name = name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    return "".join(filter(str.isprintable, name))


def label_rows(axes: Axes, names: Iterable[str]) -> None:
    labels = [*map(shortened, names)]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)


def held_and_used(held: Grid, flips: Grid) -> Figure:
    """Side by side, or one above the other if there are many concepts."""
    beside = len(next(iter(held.values()))) <= 4
    height = 1.7 + 0.38 * len(held)
    figure = Figure(figsize=(WIDTH, height * (1 if beside else 2)), layout="constrained")
    first, second = figure.subplots(*((1, 2) if beside else (2, 1)), sharey=True)
    most = np.nanmax([math.log(2), *(e.value for row in held.values() for e in row.values())])
    _draw_grid(first, held, "Greys", 1.3 * most, "held: nats found there")
    _draw_grid(second, flips, "Blues", 1, "used: share that flips")
    figure.supxlabel("small: 95% interval; ?: cannot tell", fontsize=9, x=0.98, ha="right")
    return figure


def by_token(concept: str, flips: Grid) -> Figure:
    figure = Figure(figsize=(WIDTH, 1.7 + 0.38 * len(flips)), layout="constrained")
    title = f"{shortened(concept)}: flips from patching one token"
    image = _draw_grid(figure.subplots(), flips, "Blues", 1, title)
    if len(next(iter(flips.values()))) > _MOST_WITH_FIGURES:
        figure.colorbar(image)
    return figure


def shares(
    title: str, columns: str, grid: Mapping[str, Mapping[str, float]], exact: Collection[Any]
) -> Figure:
    """Signed shares by row and column. `exact` has the (row, column) of those to mark."""
    names = list(next(iter(grid.values())))
    values = np.array([[row.get(name, np.nan) for name in names] for row in grid.values()])
    figure = Figure(figsize=(WIDTH, 1.7 + min(0.24 * len(grid), 7)), layout="constrained")
    axes, most = figure.subplots(), max(np.nanmax(np.abs(values)), 0.01)
    image = axes.imshow(values, cmap="RdBu", vmin=-most, vmax=most, aspect="auto")
    for (down, row), (across, name) in itertools.product(enumerate(grid), enumerate(names)):
        if (row, name) in exact and values[down, across]:
            colour = "w" if abs(values[down, across]) > 0.6 * most else "k"
            axes.plot(across, down, ".", color=colour, ms=3)
    turned: Any = {"rotation": 45, "rotation_mode": "xtick"} if max(map(len, names)) > 3 else {}
    size = 9 if len(names) <= 16 else 6
    axes.set_xticks(range(len(names)), map(shortened, names), parse_math=False, size=size, **turned)
    axes.set_yticks(range(len(grid)), grid, size=9 if len(grid) <= 30 else 6)
    axes.set_xlabel(f"{columns} (dot: patched exactly)" if exact else columns)
    axes.set_title(title, fontsize=10, parse_math=False)
    figure.colorbar(image, label="share of the effect")
    return figure


def _draw_grid(axes: Axes, grid: Grid, colours: str, most: float, title: str) -> AxesImage:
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
