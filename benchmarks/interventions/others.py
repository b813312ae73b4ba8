"""Small models of pictures and of texts, on which no swap was designed, with their true flips."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import nn

import pij

_ROWS, _STEPS = 2000, 150
_CAMERAS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a yellow lamp": lambda x: x * np.array([1, 0.9, 0.4], np.float32)[:, None, None],
    "haze": lambda x: 0.6 * x + 0.3,
    "blur": lambda x: ndimage.gaussian_filter(x, (0, 0, 0.8, 0.8)),
    "a corner mark": lambda x: np.maximum(x, np.pad(np.ones((2, 2), np.float32), (0, 12))),
    "gamma": lambda x: x**0.4,
}
_WORDS = 60


class Problem(NamedTuple):
    """`inputs` gives x for the concepts "cause" and "cue", of which the cue agrees in 85%."""

    form: str
    model: nn.Module
    inputs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    cause: np.ndarray
    cue: np.ndarray
    edited: tuple[str, ...]

    @property
    def layer(self) -> str:
        """A hidden one, through which all of an effect passes."""
        return "block" if self.form == "texts" else "2"

    def truth(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The logits as the rows are, and with the other value."""
        other = (1 - self.cause, self.cue) if name == "cause" else (self.cause, 1 - self.cue)
        with torch.no_grad():
            own, new = (
                self.model(torch.tensor(self.inputs(*c))) for c in ((self.cause, self.cue), other)
            )
        return own[:, 0].numpy(), new[:, 0].numpy()


class _Reader(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, 24), nn.Parameter(torch.randn(length, 24))
        self.block = nn.TransformerEncoderLayer(24, 2, 32, dropout=0, batch_first=True)
        self.head = nn.Linear(24, 1)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.block(self.words(ids) + 0.3 * self.places).mean(1))


def _trained(model: nn.Module, x: np.ndarray, y: np.ndarray) -> nn.Module:
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    inputs, targets = torch.tensor(x), torch.tensor(y).float()
    for rows in torch.randint(len(x), (_STEPS, 64)):
        optimiser.zero_grad()
        logits = model(inputs[rows])[:, 0]
        nn.functional.binary_cross_entropy_with_logits(logits, targets[rows]).backward()
        optimiser.step()
    return model.eval()


def draw(seed: int) -> Problem:
    """Pictures for even seeds, and texts for odd ones. In training the cue agrees in 50 to 100%."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    form, model, inputs, cause = (_texts if seed % 2 else _pictures)(seed // 2, rng)
    taught = cause ^ (rng.random(_ROWS) > rng.choice([0.5, 0.9, 1.0]))
    model = _trained(model, inputs(cause, taught), cause)
    edited = ("cause", "cue") if seed % 2 else ("cue",)
    return Problem(form, model, inputs, cause, cause ^ (rng.random(_ROWS) > 0.85), edited)


def _pictures(number: int, rng: np.random.Generator) -> tuple[str, nn.Module, Any, np.ndarray]:
    images, digit = pij.data.digits()
    rows, name = rng.permutation(len(digit))[:_ROWS], [*_CAMERAS][number % len(_CAMERAS)]
    small = images[rows].reshape(-1, 1, 14, 2, 14, 2).mean(axis=(3, 5))
    scenes = (small * rng.uniform(0.6, 1, (_ROWS, 3, 1, 1))).astype(np.float32)

    def inputs(cause: np.ndarray, cue: np.ndarray) -> np.ndarray:
        return np.where(cue[:, None, None, None], _CAMERAS[name](scenes), scenes)

    model = nn.Sequential(nn.Flatten(), nn.Linear(588, 32), nn.ReLU(), nn.Linear(32, 1))
    return "pictures", model, inputs, 1 * (digit[rows] > 4)


def _texts(number: int, rng: np.random.Generator) -> tuple[str, nn.Module, Any, np.ndarray]:
    """Each concept is one of some synonyms, anywhere among ten random words."""
    synonyms = 1 + number % 5
    filler = rng.integers(4 * synonyms, _WORDS, size=(_ROWS, 10))
    places = rng.random((_ROWS, 10)).argsort(axis=1)[:, :2]
    which = rng.integers(synonyms, size=(_ROWS, 2))

    def inputs(cause: np.ndarray, cue: np.ndarray) -> np.ndarray:
        ids = filler.copy()
        np.put_along_axis(ids, places, synonyms * np.c_[cause, 2 + cue] + which, axis=1)
        return ids

    return "texts", _Reader(10), inputs, rng.integers(2, size=_ROWS)
