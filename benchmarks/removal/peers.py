"""LEACE, DFR and a plain refit. Each chooses its layer and settings by the validation worst group.

They need no rows to test on, so they fit on four fifths of the given rows and choose on the rest.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from concept_erasure import LeaceFitter
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.removal.shortcuts import Problem

Decide = Callable[[Any], np.ndarray]
_STRENGTHS = 0.001, 0.01, 0.1, 1.0


def _batches(problem: Problem, x: Any) -> Iterator[tuple[np.ndarray, dict[str, Any], Any]]:
    """The rows of each, the keywords of the model, and the mask of the real tokens."""
    if problem.tokenizer is None:
        for rows in np.array_split(np.arange(len(x)), len(x) // 256 + 1):
            yield rows, {"input": torch.tensor(x[rows])}, None
        return
    for rows in np.array_split(np.argsort([*map(len, x)]), len(x) // 32 + 1):
        batch = problem.tokenizer([x[row] for row in rows], padding=True, return_tensors="pt")
        yield rows, batch, batch["attention_mask"].bool()


@torch.no_grad()
def margins(problem: Problem, model: Any, x: Any, each: Callable[..., None] | None = None) -> Any:
    """The log-odds of the second class. `each` is called after each batch."""
    found = np.zeros(len(x))
    for rows, batch, mask in _batches(problem, x):
        logits = model(batch["input"]) if mask is None else model(**batch).logits
        found[rows] = logits[:, 1] - logits[:, 0]
        if each is not None:
            each(rows, mask)
    return found


def worst_group(decided: np.ndarray, y: np.ndarray, cue: np.ndarray) -> float:
    cell = 2 * y + cue
    return float(min((decided == y)[cell == one].mean() for one in np.unique(cell)))


@contextlib.contextmanager
def _watching(problem: Problem, layers: Sequence[str]) -> Iterator[dict[str, torch.Tensor]]:
    """The latest outputs of those layers, and the input of the last."""
    latest: dict[str, torch.Tensor] = {}

    def keep(name: str, _: Any, inputs: Any, output: Any) -> None:
        latest[name] = (inputs[0] if name == problem.last else output).clone()

    with contextlib.ExitStack() as stack:
        for name in layers:
            hook = functools.partial(keep, name)
            stack.enter_context(problem.model.get_submodule(name).register_forward_hook(hook))
        yield latest


def _features(problem: Problem, x: Any, layers: Sequence[str]) -> dict[str, np.ndarray]:
    """Tokens are averaged, and a feature map is pooled to at most 4 by 4."""
    found: dict[str, np.ndarray] = {}

    def pool(rows: np.ndarray, mask: Any) -> None:
        for name, one in latest.items():
            if one.ndim == 3:
                one = (one * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            elif one.ndim == 4:
                one = torch.nn.functional.adaptive_avg_pool2d(one, min(one.shape[-1], 4))
            found.setdefault(name, np.zeros((len(x), one[0].numel()), np.float32))
            found[name][rows] = one.flatten(1)

    with _watching(problem, layers) as latest:
        margins(problem, problem.model, x, pool)
    return found


def refit(problem: Problem, layers: Sequence[str], fits: np.ndarray, balanced: bool) -> Decide:
    """A new linear head on one layer. With balanced groups that is DFR (Kirichenko et al. 2023)."""
    given, tried = problem.given, []
    features, cell = _features(problem, given.x, layers), 2 * given.y + given.cue
    weights = (fits.sum() / 4 / np.bincount(cell[fits])[cell[fits]]) ** balanced
    for name, strength in itertools.product(layers, _STRENGTHS):
        head = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=200))
        head.fit(features[name][fits], given.y[fits], logisticregression__sample_weight=weights)
        decided = head.predict(features[name][~fits])
        tried.append((worst_group(decided, given.y[~fits], given.cue[~fits]), name, head))
    _, name, head = max(tried, key=lambda one: one[0])
    return lambda x: head.predict(_features(problem, x, [name])[name])


def leace(problem: Problem, layers: Sequence[str], fits: np.ndarray) -> Decide:
    """Belrose et al. (2023), at every token or pixel of one layer."""
    given, fitters = problem.given, dict[str, LeaceFitter]()

    def update(rows: np.ndarray, mask: Any) -> None:
        for name, one in latest.items():
            one = one.movedim(1, -1) if one.ndim == 4 else one
            one = one.reshape(len(one), -1, one.shape[-1])
            real = torch.tensor(fits[rows])[:, None].expand(one.shape[:2])
            real = real & mask if mask is not None and mask.shape == real.shape else real
            cue = torch.tensor(given.cue[rows])[:, None].expand(real.shape)
            fitters.setdefault(name, LeaceFitter(one.shape[-1], 1))
            if real.any():
                fitters[name].update(one[real], cue[real].float())

    def decide(name: str, x: Any) -> np.ndarray:
        def erase(one: torch.Tensor) -> torch.Tensor:
            eraser = fitters[name].eraser
            return eraser(one.movedim(1, -1)).movedim(-1, 1) if one.ndim == 4 else eraser(one)

        part = problem.model.get_submodule(name)
        if name == problem.last:
            hook = part.register_forward_pre_hook(lambda _, inputs: erase(inputs[0]))
        else:
            hook = part.register_forward_hook(lambda _, __, output: erase(output))
        with hook:
            return 1 * (margins(problem, problem.model, x) > 0)

    with _watching(problem, layers) as latest:
        margins(problem, problem.model, given.x, update)
    aside = [given.x[row] for row in np.flatnonzero(~fits)] if problem.tokenizer else given.x[~fits]
    best = max(
        layers, key=lambda n: worst_group(decide(n, aside), given.y[~fits], given.cue[~fits])
    )
    return functools.partial(decide, best)


def fitted(
    problem: Problem, layers: Sequence[str], rng: np.random.Generator
) -> dict[str, tuple[Decide, float]]:
    """Each peer, and the seconds of processor time that it took."""
    groups = problem.given.groups
    groups = np.arange(len(problem.given.y)) if groups is None else groups
    fits, layers, found = (
        rng.permutation(groups.max() + 1)[groups] % 5 > 0,
        [*layers, problem.last],
        {},
    )
    methods: dict[str, Any] = {
        "LEACE": leace,
        "DFR": functools.partial(refit, balanced=True),
        "refit": functools.partial(refit, balanced=False),
    }
    for name, method in methods.items():
        began = time.process_time()
        found[name] = method(problem, layers, fits), time.process_time() - began
    return found
