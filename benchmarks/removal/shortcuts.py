"""Models that have learned a planted cue, with rows to fix them on and other rows to judge them by.

Each task has two classes, and a cue with two values that can be set at will.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from torch import nn

import pij
from benchmarks.interventions import coloured

SKEW = 0.9  # How often the cue agrees with the class, in the rows that a method is given.
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
_WORDS = np.array(["Anyway, ", "Honestly, "])


@dataclasses.dataclass(frozen=True)
class Rows:
    """`plain` has no cue yet."""

    plain: Any
    y: np.ndarray
    cue: np.ndarray
    plant: Callable[[Any, np.ndarray], Any]
    groups: np.ndarray | None = None

    @functools.cached_property
    def x(self) -> Any:
        return self.plant(self.plain, self.cue)

    def edit(self, x: Any, name: str, values: np.ndarray) -> Any:
        return self.plant(self.plain, values.astype(int))


@dataclasses.dataclass(frozen=True)
class Problem:
    """`last` names the layer that gives the logits."""

    model: nn.Module
    last: str
    given: Rows
    judging: Rows
    tokenizer: Any = None


def _parts(
    plain: Any, y: np.ndarray, plant: Any, each: list[np.ndarray], cue: float, rng: Any
) -> list[Rows]:
    """For training the model, for the methods, and for judging them."""
    return [
        Rows(plain[rows], y[rows], y[rows] ^ (rng.random(len(rows)) >= share), plant)
        for rows, share in zip(each, (cue, SKEW, 0.5), strict=True)
    ]


def _drawn(count: int, sizes: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    return np.split(rng.permutation(count), np.cumsum(sizes))[:3]


def _train(model: nn.Module, rows: Rows, epochs: int) -> nn.Module:
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    x, y = torch.tensor(rows.x), torch.tensor(rows.y)
    for _ in range(epochs):
        for some in torch.randperm(len(x)).split(128):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[some]), y[some]).backward()
            optimiser.step()
    return model.eval()


_read = functools.cache(pij.data.mnist)


def digits(kind: str, data: Path, cue: float, rng: np.random.Generator) -> Problem:
    """Whether a digit is over 4, where the cue is red or green ink."""
    images, digit, _ = _read(data / "mnist")
    small = images.reshape(-1, 1, 14, 2, 14, 2).mean(axis=(3, 5), dtype=np.float32)

    def plant(grey: np.ndarray, values: np.ndarray) -> np.ndarray:
        return grey * coloured.PALETTES[2][values, :, None, None]

    each = _drawn(len(small), [40_000, 5000, 10_000], rng)
    taught, given, judging = _parts(small, digit.astype(int) // 5, plant, each, cue, rng)
    model = _train(coloured.network(kind, 2), taught, 3)
    return Problem(model, str(len(model) - 1), given, judging)


def watermark(data: Path, cue: float, rng: np.random.Generator) -> Problem:
    """Whether a digit is over 4, by a new head on ImageNet's ResNet-18. The mark is anywhere."""
    images, digit, _ = _read(data / "mnist")
    rows = rng.permutation(len(images))[:6500]
    grey = np.pad(images[rows], [(0, 0), (2, 2), (2, 2)])
    mark, marks = np.eye(7)[::-1] + np.eye(7) > 0, np.zeros_like(grey)
    for one, (top, left) in zip(marks, rng.integers(26, size=(len(rows), 2)), strict=True):
        one[top : top + 7, left : left + 7] = mark

    def plant(both: np.ndarray, values: np.ndarray) -> np.ndarray:
        picture = np.maximum(both[:, 0], 0.8 * both[:, 1] * values[:, None, None])
        return np.repeat((picture[:, None] - 0.45) / 0.225, 3, axis=1).astype(np.float32)

    each, y = _drawn(len(rows), [3000, 2000, 1500], rng), digit[rows].astype(int) // 5
    taught, given, judging = _parts(np.stack([grey, marks], axis=1), y, plant, each, cue, rng)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        features = torch.cat([*map(model, torch.tensor(taught.x).split(256))])
        fitted = LogisticRegression(C=0.1, max_iter=500).fit(features, taught.y)
        model.fc = nn.Linear(512, 2).eval()
        model.fc.weight[:] = torch.tensor(np.array([[-0.5], [0.5]]) * fitted.coef_)
        model.fc.bias[:] = torch.tensor(np.array([-0.5, 0.5]) * fitted.intercept_)
    return Problem(model, "fc", given, judging)


def reviews(data: Path) -> pd.DataFrame:
    """CEBaB's reviews with other than three stars."""
    table = pd.concat(pd.read_csv(data / "cebab" / f"{n}.csv") for n in ("observed", "edited"))
    table = table[table.stars.isin([1, 2, 4, 5])].drop_duplicates("text")
    return table.assign(y=(table.stars > 3).astype(int))


def opened(texts: np.ndarray, values: np.ndarray) -> list[str]:
    return [word + text for word, text in zip(_WORDS[values].tolist(), texts, strict=True)]


def word(data: Path, cue: float, rng: np.random.Generator) -> Problem:
    """A review's sentiment, by a small BERT that is fine-tuned here. The cue is its first word."""
    table = reviews(data)
    source = pd.factorize(table.original_id)[0]  # A review and its edits stay together.
    part = np.searchsorted([0.4, 0.8], rng.random(source.max() + 1))[source]
    each = [np.flatnonzero(part == number) for number in range(3)]
    texts = table.text.to_numpy(object)
    taught, given, judging = _parts(texts, table.y.to_numpy(), opened, each, cue, rng)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_BERT)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SMALL_BERT).train()
    optimiser = torch.optim.Adam(model.parameters(), 3e-4, fused=True)
    for _ in range(3):
        for some in torch.randperm(len(taught.y)).split(32):
            batch = tokenizer([taught.x[i] for i in some], padding=True, return_tensors="pt")
            optimiser.zero_grad()
            model(**batch, labels=torch.tensor(taught.y)[some]).loss.backward()
            optimiser.step()
    given = dataclasses.replace(given, groups=source[each[1]])
    return Problem(model.eval(), "classifier", given, judging, tokenizer)


def texture(data: Path, cue: float, rng: np.random.Generator) -> Problem:
    """Pullovers and coats against T-shirts and shirts, where the cue is the stripes' direction."""
    images, kind, _ = _read(data / "fashion-mnist")
    rows = np.flatnonzero(np.isin(kind, (0, 2, 4, 6)))
    across = np.tile(1 + 0.15 * np.sin(np.arange(28) * np.pi / 2), (28, 1)).astype(np.float32)

    def plant(grey: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (grey * np.stack([across, across.T])[values])[:, None]

    each, y = _drawn(len(rows), [16_000, 5000, 5000], rng), 1 * np.isin(kind[rows], (2, 4))
    taught, given, judging = _parts(images[rows], y, plant, each, cue, rng)
    layers = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(32 * 49, 64), nn.ReLU(), nn.Linear(64, 2)]
    return Problem(_train(nn.Sequential(*layers), taught, 3), "7", given, judging)


KINDS: dict[str, Callable[[Path, float, np.random.Generator], Problem]] = {
    "digits, MLP": functools.partial(digits, "mlp"),
    "digits, CNN": functools.partial(digits, "cnn"),
    "watermark": watermark,
    "word": word,
    "texture": texture,
}
