"""The tree's scores, each beside its controls."""

import numpy as np
from matplotlib.figure import Figure

from experiments.titanic.table import PAPER, Results, scores

_ROWS = {
    "": ("consistency", "k", "o"),
    ": sum only": ("its sum alone", "#e69f00", "s"),
    ": sum removed": ("its sum removed", "#56b4e9", "D"),
    ": untrained model": ("from the untrained network", "#007a5a", "^"),
}


def draw(results: Results) -> Figure:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes, names = figure.subplots(), list(results[0]["fixed_class"]["consistency"])
    for shift, (suffix, (label, colour, marker)) in enumerate(_ROWS.items()):
        found = 100 * np.array([scores(results, "fixed_class", n + suffix, "tree") for n in names])
        places = np.arange(len(names)) + 0.17 * (shift - 1.5)
        lines = axes.plot(found, places, marker, color=colour, ms=4, alpha=0.7)
        lines[0].set_label(label)
    theirs = [(PAPER[name][-1], i - 0.255) for i, name in enumerate(names) if name in PAPER]
    axes.plot(*np.transpose(theirs), "x", color="#d55e00", label="the paper's consistency")
    chance = 100 * np.mean([result["fixed_class"]["chance"] for result in results])
    axes.axvline(chance, color="grey", ls=":", label="chance")
    axes.hlines(np.arange(len(names) - 1) + 0.5, 0, 1, "0.9", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("decisions that the tree recovers on the test rows, % (a mark for each seed)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
