"""Takes sets of codes to the bottleneck and back, in few shapes, so that it is seldom compiled."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit

from pij._discovery import bottleneck, heads
from pij._discovery.bottleneck import CODES, TERMS, Fit, Start
from pij._discovery.features import Condition
from pij._discovery.heads import Head, Task
from pij._engine import devices

WIDTHS = (32, 128, 384)
_FOLDS, _LEAST_FOLD = 8, 170


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """One bit: a single `condition`, or a `fit` of the bottleneck, or neither before training.

    Attributes:
        p, posterior: The chance of a 1 in each searched row, without and with the row's targets.
        has_gap: Whether hardly a row lies between its two values.
    """

    p: np.ndarray
    posterior: np.ndarray
    has_gap: bool = False
    condition: Condition | None = None
    fit: Fit | None = None

    @property
    def is_fixed(self) -> bool:
        """One that has shown a gap is not bent towards the tasks again."""
        return self.has_gap and bool(self.condition or self.fit)


class Model(NamedTuple):
    codes: list[Code]
    heads: list[Head]
    score: float


class Trainer:
    """Of components x [rows, width] and named atoms [atoms, rows]. A group's rows are adjacent."""

    def __init__(self, x: np.ndarray, named: np.ndarray, tasks: Sequence[Task], groups: np.ndarray):
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        fold = first[group] * _FOLDS // len(x)
        growth = np.ceil(np.log(np.bincount(fold).max() / _LEAST_FOLD) / np.log(1.5))
        size = int(np.ceil(_LEAST_FOLD * 1.5 ** max(growth, 0)))
        self.places = fold * size + np.arange(len(x)) - np.searchsorted(fold, fold)
        self.named, self.rows = named, _FOLDS * size
        width = min(one for one in WIDTHS if one >= x.shape[1])
        folded = self._padded(x, width).reshape(_FOLDS, size, width)
        grams = (folded.mT @ folded).astype(float)
        spectra, axes = (one.astype("f") for one in np.linalg.eigh(grams.sum(0) - grams))
        real = self._padded(np.ones((len(x), 1)), 1)[:, 0]
        self.folds = bottleneck.Folds(folded, real, spectra.clip(0), axes.mT.copy(), folded @ axes)
        most = max(2, *(task.y.shape[1] for task in tasks))
        each = [
            (self._padded(y, most), self._padded(known[:, None], 1)[:, 0], y.shape[1] > 1)
            for y, known in tasks
        ]
        noise = np.random.default_rng(0).gumbel(size=(self.rows, 2**CODES)).astype("f")
        self._shared = jax.device_put(
            (self.folds, [*map(np.array, zip(*each, strict=True))], noise)
        )

    def _padded(self, values: np.ndarray, width: int) -> np.ndarray:
        padded = np.zeros((self.rows, width), np.float32)
        padded[self.places, : values.shape[1]] = values
        return padded

    def predict(self, aims: np.ndarray) -> np.ndarray:
        """Cross-fitted scores [rows, penalties × aims]."""
        found = self.folds.read(self._padded(aims - aims.mean(axis=0), aims.shape[1]))
        return np.hstack([scores[self.places] for scores, _ in found])

    def atoms(self, codes: Sequence[Code]) -> np.ndarray:
        return np.vstack([self.named, *(code.p for code in codes)])

    def cross_fitted(self, model: Model, steps: int) -> list[Code]:
        """Each fold's chances come from further training in which its targets are hidden.

        Otherwise a row's target would come back to it through the other rows' posteriors.
        """
        codes, folds = [*model.codes], self.places * _FOLDS // self.rows
        blind = self.train([model] * _FOLDS, steps, hides=True)
        for i, code in enumerate(codes):
            codes[i] = dataclasses.replace(code, p=np.choose(folds, [m.codes[i].p for m in blind]))
        return codes

    def train(self, models: Sequence[Model], steps: int, hides: bool = False) -> list[Model]:
        """Each with its log-likelihood as its score. With `hides`, the nth lacks the nth fold."""
        models = sorted(models, key=lambda model: all(code.is_fixed for code in model.codes))
        count = sum(not all(code.is_fixed for code in model.codes) for model in models)
        found = [m._replace(score=sum(h.score + h.cost for h in m.heads)) for m in models[count:]]
        size = 2 if devices.on_cpu() else 16  # A CPU pays in full for a start that is padding.
        for first in range(0, count, size):
            some = models[first : min(first + size, count)]
            free, starts = zip(*map(self._start, some), strict=True)
            batch = Start(*map(np.stack, zip(*(starts * size)[:size], strict=True)))
            for i in range(len(some)) if hides else ():
                batch.contexts.reshape(size, -1, _FOLDS, self.rows // _FOLDS, TERMS)[
                    i, :, first + i
                ] = 0
            with jax.numpy_rank_promotion("allow"):
                fits, scores = jax.device_get(bottleneck.train(*self._shared, batch, steps))
            for i, (model, places) in enumerate(zip(some, free, strict=True)):
                codes = [*model.codes]
                for k, place in enumerate(places):
                    fit = Fit(*(one[i, ..., k] for one in fits))
                    p, posterior = expit(fit.logits[self.places]), fit.posterior[self.places]
                    codes[place] = Code(p, posterior, bool(fit.has_gap), None, fit)
                found.append(Model(codes, model.heads, np.nan_to_num(scores[i], nan=-np.inf)))
        return found

    def _start(self, model: Model) -> tuple[list[int], Start]:
        """With the places of the codes that it trains, the new ones first."""
        free = [i for i, c in enumerate(model.codes) if not c.is_fixed]
        free = sorted(free, key=lambda i: model.codes[i].fit is not None)[:CODES]
        atoms, places = self.atoms(model.codes), [len(self.named) + i for i in free]
        posterior = np.reshape([model.codes[i].posterior for i in free], (-1, atoms.shape[1])).T
        atoms[places], masks = 1, np.zeros((len(model.heads), TERMS), np.int32)
        for mask, (terms, *_) in zip(masks, model.heads, strict=True):
            mask[: len(terms)] = [sum(2**k for k, i in enumerate(places) if i in t) for t in terms]
        contexts = [self._padded(heads.products(atoms, head.terms), TERMS) for head in model.heads]
        return free, Start(self._padded(posterior, CODES), np.array(contexts), masks)
