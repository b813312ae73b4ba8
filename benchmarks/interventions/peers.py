"""The usual tools, on one layer of a PyTorch model. None is told of the other concepts."""

import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier

Rest = Callable[[torch.Tensor], torch.Tensor]  # From the layer's output to the logits.


def compare(
    values: torch.Tensor, rest: Rest, codes: np.ndarray, rng: np.random.Generator
) -> dict[str, dict[str, float]]:
    """Each is fitted to the first half of [rows, width] or [rows, tokens, width], and tried on the
    second. The probe gives its accuracy, TCAV its score, and the others the share that flips."""
    methods = {"probe": _probe, "means": _means, "LEACE": _leace, "TCAV": _tcav}
    found = {}
    for name, method in methods.items():
        began = time.perf_counter()
        figure = method(values, rest, codes, len(codes) // 2, rng)
        found[name] = {"figure": float(figure), "seconds": time.perf_counter() - began}
    return found


def _pooled(values: torch.Tensor) -> torch.Tensor:
    """Padding must be NaN."""
    return values if values.ndim == 2 else values.nanmean(1)


@torch.no_grad()
def _flips(rest: Rest, before: torch.Tensor, after: torch.Tensor) -> float:
    return (rest(before).argmax(1) != rest(after).argmax(1)).float().mean().item()


def _probe(values: torch.Tensor, rest: Rest, codes: np.ndarray, half: int, _: Any) -> float:
    pooled = _pooled(values).numpy().astype(float)
    return RidgeClassifier().fit(pooled[:half], codes[:half]).score(pooled[half:], codes[half:])


def _means(
    values: torch.Tensor, rest: Rest, codes: np.ndarray, half: int, rng: np.random.Generator
) -> float:
    count, pooled, own = codes.max() + 1, _pooled(values[:half]), codes[half:]
    means = torch.stack([pooled[codes[:half] == code].mean(0) for code in range(count)])
    step = means[(own + rng.integers(1, count, len(own))) % count] - means[own]
    step = step if values.ndim == 2 else step[:, None]
    return _flips(rest, values[half:], values[half:] + step)


def _leace(values: torch.Tensor, rest: Rest, codes: np.ndarray, half: int, _: Any) -> float:
    from concept_erasure import LeaceEraser

    eraser = LeaceEraser.fit(_pooled(values[:half]), torch.eye(codes.max() + 1)[codes[:half]])
    return _flips(rest, values[half:], eraser(values[half:]))


class _Margin(torch.nn.Module):
    """The log-odds of the model's own decision, from a shift of the layer. Captum needs a layer of
    one shape, so each token is its row's mean plus a fixed remainder."""

    def __init__(self, rest: Rest) -> None:
        super().__init__()
        self.layer, self.rest = torch.nn.Identity(), rest

    def forward(self, pooled: torch.Tensor, remainder: torch.Tensor | None = None) -> torch.Tensor:
        pooled = self.layer(pooled)
        if remainder is None:
            return pooled[:, :1]
        logits = self.rest(remainder + (pooled if remainder.ndim == 2 else pooled[:, None]))
        best = logits.topk(2).values
        return best[:, :1] - best[:, 1:]


def _tcav(values: torch.Tensor, rest: Rest, codes: np.ndarray, half: int, _: Any) -> float:
    """Of rows with the first value, the share whose decision grows surer in its direction."""
    from captum.concept import TCAV, Concept

    pooled, first = _pooled(values), codes[:half] == 0
    sets = [
        Concept(i, str(i), torch.utils.data.DataLoader(pooled[:half][rows][:200], 200))
        for i, rows in enumerate([first, ~first])
    ]
    rows = half + np.flatnonzero(codes[half:] == 0)[:100]
    remainder = values[rows] - (pooled[rows] if values.ndim == 2 else pooled[rows, None])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        tcav = TCAV(_Margin(rest), "layer", save_path=folder)
        found = tcav.interpret(pooled[rows], [sets], 0, additional_forward_args=(remainder,))
    return found["0-1"]["layer"]["sign_count"][0].item()
