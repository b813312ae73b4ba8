"""Figures from the experiment's result."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pij._steps.vary import SCAN_VALUES

_BLUE, _ORANGE, _GREEN = "#56b4e9", "#e69f00", "#007a5a"


def draw(result: dict[str, Any]) -> dict[str, Figure]:
    drawn = {"codes": _codes(result), "ink-curve": _ink_curve(result["ink"])}
    if "leak_against_gamma" in result:
        drawn["leak"] = _leak(result)
    if "after" in result:
        drawn["ink-in-else"] = _ink_in_else(result)
    if "tasks" in result:
        drawn["tasks"] = _tasks(result["tasks"])
    for figure in drawn.values():
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
    return drawn


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _leak(result: dict[str, Any]) -> Figure:
    figure = _figure(8, 3)
    scanned, main = result["leak_against_gamma"], result["before"]["audit"]
    gammas = [audit["gamma"][0] for audit in scanned]
    panels = {"digit in else, nats": lambda a: a["leak"]["digit"], "pixel MSE": lambda a: a["mse"]}
    for axes, (label, pick) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        lines = axes.plot(gammas, [pick(audit) for audit in scanned], ".-", color=_BLUE)
        (dots,) = axes.plot(main["gamma"], pick(main), "k.")
        axes.set(xscale="log", xlabel="γ, in the paper's units", ylabel=label)
        axes.set_xticks(gammas, [f"{gamma:.2g}" for gamma in gammas])
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
    axes.legend(
        [lines[0], dots], ["scan, a line for each seed", "the main split, in full"], frameon=False
    )
    return figure


def _codes(result: dict[str, Any]) -> Figure:
    figure = _figure(8, 3.4)
    orders = {"parity": np.r_[0:10:2, 1:10:2], "ink": np.argsort(result["mean_ink"])[::-1]}
    labels = {"parity": "true digit", "ink": "true digit, most ink first"}
    for axes, (task, order) in zip(figure.subplots(1, 2), orders.items(), strict=True):
        shares = np.array(result[task]["codes_by_digit"]["shares"][0])[order]
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_yticks(range(10), list(map(str, order)))
        axes.locator_params(axis="x", integer=True)
        axes.set(title=f"{task}, first seed", xlabel="code drawn from digit", ylabel=labels[task])
    figure.colorbar(image, label="share of the digit's test images")
    return figure


def _ink_curve(reading: dict[str, Any]) -> Figure:
    figure = _figure(5.5, 3.2)
    axes, curve = figure.subplots(), reading["curve"]
    for name, colour in (("digit", _BLUE), ("else", _ORANGE)):
        nats, score = np.transpose(curve["nats"][name]), np.transpose(curve["score"])
        axes.plot(nats, score, color=colour, lw=1)[0].set_label(f"from {name}, validation rows")
        (dots,) = axes.plot(reading["nats"][name], reading["score"], "k.")
    dots.set_label("chosen, test rows")
    axes.set(
        xlabel="nats drawn, as γ falls (a line for each seed)", ylabel="R² of ink", ylim=(0, 1)
    )
    axes.legend(frameon=False, loc="lower right")
    return figure


def _ink_in_else(result: dict[str, Any]) -> Figure:
    figure = _figure(8, 3.2)
    for axes, stage in zip(figure.subplots(1, 2, sharey=True), ("before", "after"), strict=True):
        found = result[stage]
        for unit, ink, correlation in zip(
            found["units"][0], found["ink_against_code"][0], found["correlations"][0], strict=False
        ):
            axes.plot(SCAN_VALUES, ink, label=f"unit {unit}: {correlation:.2f}")
        axes.set(title=f"{stage} promotion, first seed", xlabel="value of one unit of else")
        axes.legend(title="correlation with ink code", frameon=False, fontsize=8, ncols=2)
    figure.axes[0].set_ylabel("mean ink of the decoded images")
    figure.axes[0].margins(y=0.3)
    return figure


def _tasks(tasks: dict[str, Any]) -> Figure:
    rows = len({name.split()[0] for name in tasks})
    figure = _figure(9, 0.7 + 1.9 * rows)
    panels = figure.subplots(rows, len(tasks) // rows, sharex=True, sharey=True, squeeze=False)
    for axes, (name, task) in zip(panels.flat, tasks.items(), strict=True):
        _task(axes, name, task)
    figure.supylabel("nats drawn (bar: mean; dot: one seed)")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def _task(axes: Axes, name: str, task: dict[str, Any]) -> None:
    places = np.arange(2)
    axes.set_xticks(places, ["digit", "else"])
    theory = list(task["theory"].values())
    axes.hlines(theory, places - 0.45, places + 0.45, _GREEN, "dotted", label="theory")
    if task["plain"] is None:
        axes.set_title(f"{name}\nconstant: zero by definition", fontsize=9)
        return
    kinds = {"plain": (-0.2, _BLUE, "without"), "auxiliary": (0.2, _ORANGE, "with")}
    for kind, (shift, colour, word) in kinds.items():
        nats = np.array(list(task[kind]["nats"].values()))
        label = f"{word} auxiliary auto-encoding"
        axes.bar(places + shift, nats.mean(axis=1), 0.38, color=colour, label=label)
        axes.plot(places + shift, nats, "k.", ms=3, clip_on=False)
    scores = " / ".join(f"{np.mean(task[kind]['score']):.1%}" for kind in kinds)
    axes.set_title(f"{name}\naccuracy {scores}", fontsize=9)
