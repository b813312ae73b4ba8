"""The table and the figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from experiments import tables
from experiments.olivetti import concepts
from experiments.olivetti.run import CLUSTERS, held_out

Results = Sequence[dict[str, Any]]

_PAPER = {"training": 98.2, "test": 8.92}
_SHOWN = {
    ("pixels", "tree"): "#d55e00",
    ("edges", "tree"): "#56b4e9",
    ("edges", "votes"): "#007a5a",
}


def _scores(results: Results, name: str, decoder: str, rows: str) -> list[float]:
    return [result["ranking"]["scores"][name][decoder][rows][0] for result in results]


def _chance(results: Results) -> list[float]:
    return [result["ranking"]["chance"] for result in results]


def table(results: Results, embedder: str) -> str:
    def cell(name: str, decoder: str) -> str:
        return " / ".join(tables.percent(_scores(results, name, decoder, rows)) for rows in _PAPER)

    header = ["clusters a region", *(f"{s}, {d}: training / test, %" for s, d in _SHOWN)]
    rows = [[str(k), *(cell(f"{s} {k}", d) for s, d in _SHOWN)] for k in CLUSTERS]
    rows.append(["the paper", "{training} / {test}".format(**_PAPER), "", ""])
    rows.append(["chance", *[tables.percent(_chance(results))] * len(_SHOWN)])
    chosen = [(result["chosen"]["concepts"], result["chosen"]["decoder"]) for result in results]
    best = [_scores([r], *choice, "test") for r, choice in zip(results, chosen, strict=True)]
    notes = [
        f"- Test consistency of what each seed chose within its training faces: "
        f"{tables.percent(best)}%. They chose {'; '.join(', '.join(one) for one in chosen)}.",
        f"- The black box is gradient boosting on {embedder}; the paper's embedder is FaceNet. Its "
        f"test accuracy is {tables.percent([result['accuracy'] for result in results])}%.",
    ]
    return "\n".join([tables.markdown(header, rows), *notes, ""])


def curve(results: Results) -> Figure:
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for (scheme, decoder), colour in _SHOWN.items():
        for rows, style in (("test", "-"), ("training", "--")):
            found = 100 * np.array(
                [_scores(results, f"{scheme} {k}", decoder, rows) for k in CLUSTERS]
            )
            label = f"{scheme}, {decoder}: {rows}"
            axes.plot(CLUSTERS, found.mean(axis=1), style, color=colour, label=label)
            axes.fill_between(CLUSTERS, found.min(1), found.max(1), color=colour, alpha=0.15, lw=0)
    axes.axhline(_PAPER["test"], color="k", lw=1, label="the paper: test")
    axes.axhline(_PAPER["training"], color="k", lw=1, ls="--", label="the paper: training")
    axes.axhline(100 * np.mean(_chance(results)), color="grey", ls=":", label="chance")
    axes.set(xscale="log", xlabel="clusters a region", ylim=(0, 102))
    axes.set_ylabel("consistency, % (band: all seeds)")
    axes.set_xticks(CLUSTERS, list(map(str, CLUSTERS)))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def regions(images: np.ndarray, subject: np.ndarray, seed: int) -> Figure:
    """The regions on the mean face, and the mean of each of the commonest clusters."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    faces, clusters = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 2))[0]
    for axes, (name, scheme) in zip(faces.subplots(2), concepts.SCHEMES.items(), strict=True):
        axes.imshow(images.mean(axis=0), cmap="gray", vmin=0, vmax=255, extent=(0, 64, 64, 0))
        for label, (top, bottom, left, right) in scheme.regions.items():
            axes.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, ec="#f0e442")
            )
            axes.text(
                (left + right) / 2,
                (top + bottom) / 2,
                label,
                ha="center",
                va="center",
                color="w",
                fontsize=8,
            )
        axes.set_title(name)
        axes.axis("off")
    scheme, training = concepts.SCHEMES["edges"], ~held_out(subject, seed)
    found = concepts.cluster(concepts.describe(scheme, images, training), training, 32, seed)
    clusters.suptitle("edges: the means of the 6 commonest of 32 clusters")
    for row, (name, labels) in zip(clusters.subplots(len(found), 6), found.items(), strict=True):
        top, bottom, left, right = scheme.regions[name]
        for axes, label in zip(row, np.argsort(-np.bincount(labels)), strict=False):
            mean = images[labels == label, top:bottom, left:right].mean(axis=0)
            axes.imshow(mean, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
    return figure
