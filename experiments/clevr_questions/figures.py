"""Pictures of single questions, of a promoted concept, and of the scan of γ."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

import pij
from experiments.clevr_questions import scoring
from experiments.clevr_questions.scenes import Scenes
from pij import clevr
from pij.clevr.cropping import OWN, WIDE, WIDE_SIDE

_SAMPLE = 2000
_COLUMNS = 10
_COLOURS = {"position": "#009e73", "colour": "#0072b2", "material": "#cc79a7", "else": "#e69f00"}


def examples(reading: pij.Reading, question: clevr.Question, scenes: Scenes) -> dict[str, Figure]:
    """Figs. 6, 16 and 17, in the first seed: its first right answer, and its surest wrong one.

    A wrong one that a partition caused goes before one in which the segmenter missed the object.
    """
    mistakes, causes = reading.mistakes(), scoring.causes(reading, question, scenes, 0)
    marks = scoring.errors(reading, question, scenes, 0)

    def drawn(row: int, remark: str) -> Figure:
        example = reading.example(row)
        figure = example.figure(
            [_outlined(int(seed)) for seed in scenes.index[example.shown]],
            [scenes.crops_of(scene)[..., :OWN] for scene in example.shown],
            {name: wrong[example.shown] for name, wrong in marks.items()},
        )
        figure.suptitle(f"Which picture holds a {question.words} object? {remark}")
        return figure

    right = np.setdiff1d(np.arange(reading.rows - reading.test_size, reading.rows), mistakes)
    made = {"example": drawn(int(right[0]), "")} if len(right) else {}
    if len(mistakes):
        place = np.isin(causes, list(marks)).argmax()
        remark = f"Cause of the mistake: {causes[place]}. A framed code is wrong."
        made["mistake"] = drawn(int(mistakes[place]), remark)
    return made


def _outlined(seed: int) -> np.ndarray:
    """A rendered scene, with the edges of its predicted masks."""
    ((_, image),) = clevr.rendered(1, seed)
    labels = clevr.segment(image)
    edges = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    return np.where(edges[..., None], np.uint8(255), image)


def concept(known: pij.Knowledge, name: str, scenes: Scenes) -> Figure:
    """Fig. 7: held-out objects, drawn with each value of a promoted concept."""
    rows = np.flatnonzero(scenes.held_out[np.nonzero(scenes.mask)[0]] & scenes.clear)[:_SAMPLE]
    x = {field: array[rows] for field, array in scenes.x.items()}
    return pij.vary(known, name, x, rows=np.arange(min(len(rows), _COLUMNS))).figure(_to_scale)


def _to_scale(x: Mapping[str, np.ndarray]) -> np.ndarray:
    """A crop, shrunk until its mask is as large as the one that is drawn at a common scale."""
    crop = x["crop"]
    side = WIDE_SIDE * np.sqrt(crop[..., WIDE].sum() / max(crop[..., OWN].sum(), 1))
    side = int(np.clip(side, 1, 2 * WIDE_SIDE))
    picture = Image.fromarray(crop[..., :OWN].clip(0, 255).astype(np.uint8)).resize((side, side))
    canvas = Image.new("RGB", (WIDE_SIDE, WIDE_SIDE))
    canvas.paste(picture, ((WIDE_SIDE - side) // 2,) * 2)
    return np.asarray(canvas)


def scan(reading: Mapping[str, Any]) -> Figure:
    """Fig. 15, from a reading's JSON. It is on the validation questions, with a line a seed."""
    curve = reading["curve"]
    gammas = curve["gamma"][0][:-1]
    places = np.arange(len(gammas))
    figure = Figure(figsize=(7, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    for name, nats in curve["nats"].items():
        lines = above.plot(places, np.array(nats)[:, :-1].T, ".-", color=_COLOURS[name], lw=1)
        lines[0].set_label(name)
        above.axhline(reading["reference"][name], color=_COLOURS[name], ls=":", lw=1)
    above.set_ylabel("nats per object (dotted: reference)")
    above.legend(frameon=False)
    below.plot(places, 100 * np.array(curve["score"])[:, :-1].T, "k.-", lw=1)
    below.set_xticks(places, [f"{gamma:g}" for gamma in gammas])
    below.set(xlabel="γ", ylabel="% right, in validation")
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
