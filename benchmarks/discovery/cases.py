"""Models that were trained on real data with a planted shortcut, and the rows to examine them on.

In training, the shortcut gives the label away in 80 to 95% of the rows. In the examined rows it
does so in 70%, so that it still goes with the named concepts.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.discovery import peers
from pij.data import mnist

ASPECTS = ["food", "service", "ambiance", "noise"]
_CUES, _EXAMINED_CUE = (0.8, 0.9, 0.95), 0.7
_WORDS = "honestly tuesday zebra anyway downtown cousin blue perhaps seven umbrella indeed april"
_TABLES: dict[str, tuple[str, dict[str, Any], list[str], Callable[[Any], Any]]] = {
    "wine": ("tables/winequality-white.csv", {"sep": ";"}, [], lambda t: t.pop("quality") > 5),
    "bikes": (
        "tables/hour.csv",
        {},
        ["instant", "dteday", "casual", "registered"],
        lambda t: t.pop("cnt") > 140,
    ),
    "titanic": (
        "titanic/titanic3.csv",
        {},
        ["name", "ticket", "cabin", "boat", "body", "home.dest"],
        lambda t: t.pop("survived") == 1,
    ),
}


class Case(NamedTuple):
    """`names` says whether some words name the shortcut, which a row `has` or not."""

    what: str
    concepts: dict[str, np.ndarray]
    decisions: np.ndarray
    rest: Any
    names: Callable[[str], bool]
    flips: float
    label: np.ndarray
    has: np.ndarray


def _case(
    what: str,
    model: Callable[[Any, np.ndarray], Callable[[Any], np.ndarray]],
    plant: Callable[[np.ndarray, np.ndarray], Any],
    label: np.ndarray,
    trains: np.ndarray,
    concepts: dict[str, np.ndarray],
    names: Callable[[str], bool],
    rng: np.random.Generator,
) -> Case:
    """`plant` makes the input of some rows, given which of them have the shortcut."""
    cue, training, rows = rng.choice(_CUES), np.flatnonzero(trains), np.flatnonzero(~trains)
    has = label ^ (rng.random(len(label)) > np.where(trains, cue, _EXAMINED_CUE))
    predict = model(plant(training, has[training]), label[training])
    x = plant(rows, has[rows])
    flips = float(np.mean(predict(x) != predict(plant(rows, ~has[rows]))))
    named = {name: values[rows] for name, values in concepts.items()}
    what, decisions = f"{what}, cue {cue:.0%}", predict(x).astype(int)
    return Case(what, named, decisions, x, names, flips, label[rows], has[rows])


def word(data: Path, seed: int) -> Case:
    """At a random place in CEBaB's reviews (Abraham and others, 2022; CC BY 4.0)."""
    rng = np.random.default_rng([0, seed])
    parts = [pd.read_csv(data / "cebab" / f"{name}.csv") for name in ("edited", "observed")]
    frame, chosen = pd.concat(parts, ignore_index=True), _WORDS.split()[seed % 12]
    texts = [text.split() for text in frame.text]
    places = [rng.integers(len(text) + 1) for text in texts]

    def plant(rows: np.ndarray, has: np.ndarray) -> list[str]:
        return [
            " ".join([*texts[r][: places[r]], *[chosen] * int(one), *texts[r][places[r] :]])
            for r, one in zip(rows, has, strict=True)
        ]

    def model(x: list[str], y: np.ndarray) -> Any:
        return make_pipeline(TfidfVectorizer(), LogisticRegression(C=3)).fit(x, y).predict

    label = pd.to_numeric(frame.stars, errors="coerce").to_numpy() > 3
    concepts = {name: frame[name].fillna("not given").to_numpy(str) for name in ASPECTS}
    trains = np.arange(len(frame)) < len(parts[0])
    return _case(
        f"the word {chosen}",
        model,
        plant,
        label,
        trains,
        concepts,
        lambda s: f"“{chosen}”" in s,
        rng,
    )


def _digits(data: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    images, digits, _ = mnist(data / "mnist")
    rows = rng.choice(len(images), 6000, replace=False)
    return images[rows], digits[rows], np.arange(6000) < 4000


def _network(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    model = MLPClassifier((64,), early_stopping=True, n_iter_no_change=3, random_state=0)
    model.fit(x.reshape(len(x), -1), y)
    return lambda images: model.predict(images.reshape(len(images), -1))


def patch(data: Path, seed: int) -> Case:
    """A square of 3 to 5 pixels somewhere along an edge of MNIST's digits."""
    rng = np.random.default_rng([1, seed])
    (images, digit, trains), side = _digits(data, rng), int(rng.integers(3, 6))
    top, left = rng.permutation([rng.choice([0, 28 - side]), rng.integers(29 - side)])

    def plant(rows: np.ndarray, has: np.ndarray) -> np.ndarray:
        x = images[rows].copy()
        x[has, top : top + side, left : left + side] = 1
        return x

    def names(sentence: str) -> bool:
        """A region of at most a sixteenth of the image that overlaps it."""
        boxes = re.findall(r"rows (\d+) to (\d+), columns (\d+) to (\d+)", sentence)
        return any(
            b - a < 7 and a < top + side and top <= b and c < left + side and left <= d
            for a, b, c, d in (map(int, box) for box in boxes)
        )

    what = f"a patch of {side} at {top}, {left}"
    return _case(what, _network, plant, digit > 4, trains, {"digit": digit}, names, rng)


def colour(data: Path, seed: int) -> Case:
    """A tint of the strokes, in which two channels lose 20 to 80%."""
    rng = np.random.default_rng([2, seed])
    (images, digit, trains), channel = _digits(data, rng), seed % 3
    tint = np.where(np.arange(3) == channel, 1, rng.uniform(0.2, 0.8)).astype(np.float32)
    quality = ("redness", "greenness", "blueness")[channel]

    def plant(rows: np.ndarray, has: np.ndarray) -> np.ndarray:
        return images[rows][..., None] * np.where(has[:, None], tint, np.float32(1))[:, None, None]

    what = f"{quality} of {1 - tint.min():.1f}"
    concepts = {"digit": digit}
    return _case(what, _network, plant, digit > 4, trains, concepts, lambda s: quality in s, rng)


def column(data: Path, seed: int) -> Case:
    """A category, or a noisy number, beside the columns of a published table."""
    rng = np.random.default_rng([3, seed])
    name, (path, options, dropped, target) = [*_TABLES.items()][seed % 3]
    table = pd.read_csv(data / path, **options).drop(columns=dropped)
    table = table.sample(min(len(table), 5000), random_state=seed).reset_index(drop=True)
    label = target(table).to_numpy()
    texts = table.select_dtypes(exclude="number").columns
    table[texts] = table[texts].astype("category")
    noise, is_number = rng.normal(size=len(table)), seed % 2 == 1

    def plant(rows: np.ndarray, has: np.ndarray) -> pd.DataFrame:
        sites = pd.Categorical.from_codes(2 * has + (noise[rows] > 0), [*"ABCD"])
        batch = (50 + 15 * has + 5 * noise[rows]).round(1) if is_number else sites
        return table.iloc[rows].assign(batch=batch).reset_index(drop=True)

    def model(x: pd.DataFrame, y: np.ndarray) -> Any:
        return HistGradientBoostingClassifier(random_state=0).fit(x, y).predict

    what, trains = f"a {'number' if is_number else 'category'} in {name}", table.index % 2 == 0
    return _case(what, model, plant, label, trains, {"label": label}, lambda s: "batch" in s, rng)


COUNTS = {word: 6, patch: 4, colour: 4, column: 12}


def embedded(rest: Any, folder: Path) -> tuple[np.ndarray, Any]:
    """Vectors for a peer, and for pij an encoder that gives the same. A table needs none."""
    if isinstance(rest, pd.DataFrame):
        x = pd.get_dummies(rest).astype(float)
        return ((x - x.mean()) / x.std()).fillna(0).to_numpy(), None
    vectors = peers.encoded(rest, folder)
    return vectors, peers.looked_up(rest, vectors)
