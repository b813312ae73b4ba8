"""Takes sets of codes to the bottleneck and back, in few shapes, so that it is seldom compiled."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit

from pij._discovery import bottleneck, heads
from pij._discovery.bottleneck import CODES, TERMS, Fit, Folds, Start
from pij._discovery.features import Condition
from pij._discovery.heads import Head, Task
from pij._engine import devices

WIDTHS = (32, 128, 384, 768)
_LEAST_ROWS, _GROWTH = 1280, 1.25  # Of the sizes that are compiled.
_LEAST_FOLD, _LARGEST_FOLD = 32, 1024
_FAINT = 1e-6  # A penalty.
_PARTS, _LAST_STEPS = 7, 16  # Each part of the folds is hidden from one last training.


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """One bit: a single `condition`, or a trained `line`, or neither before training.

    Attributes:
        p, posterior: The chance of a 1 in each searched row, without and with the row's targets.
        has_gap: Whether hardly a row lies between its two values.
        line: The offset of its log-odds, and then their weights on the components.
    """

    p: np.ndarray
    posterior: np.ndarray
    has_gap: bool = False
    condition: Condition | None = None
    line: np.ndarray | None = None

    @classmethod
    def of(cls, condition: Condition, values: np.ndarray) -> "Code":
        p = condition.holds(values).astype("f")
        return cls(p, p, True, condition)

    def meets(self, other: "Code") -> bool:
        """Whether they hold together more nearly as often as by chance than never."""
        return bool(2 * np.mean(self.p * other.p) > self.p.mean() * other.p.mean())

    def either(self, other: "Code") -> "Code":
        return Code(np.maximum(self.p, other.p), np.maximum(self.posterior, other.posterior))

    @property
    def is_trained(self) -> bool:
        return self.line is not None

    @property
    def is_settled(self) -> bool:
        """One that has shown a gap is not bent towards the tasks again."""
        return self.has_gap and (self.is_trained or self.condition is not None)


class Model(NamedTuple):
    codes: list[Code]
    heads: list[Head]
    score: float

    def less(self, cost: float) -> "Model":
        return self._replace(score=self.score - cost)


def _packed(groups: np.ndarray) -> tuple[np.ndarray, int]:
    """Each row's place, and the size of the folds, which divide only a group that is larger."""
    counts = np.diff([*np.flatnonzero(np.r_[True, np.diff(groups)]), len(groups)])
    size = int(np.clip(2 ** np.ceil(np.log2(counts.max())), _LEAST_FOLD, _LARGEST_FOLD))
    places, end = list[int](), 0
    for count in counts.tolist():
        end += room if count > (room := -end % size) else 0
        places += range(end, end := end + count)
    return np.array(places), size


class Trainer:
    """Of components x [rows, width] and named atoms [atoms, rows]. A group's rows are adjacent."""

    def __init__(
        self,
        x: np.ndarray,
        named: np.ndarray,
        tasks: Sequence[Task],
        groups: np.ndarray,
        penalty: float,
    ) -> None:
        self.named, self.tasks = named, tasks
        self.places, size = _packed(groups)
        growth = max(np.ceil(np.log((self.places[-1] + 1) / _LEAST_ROWS) / np.log(_GROWTH)), 0)
        self.rows = int(np.ceil(_LEAST_ROWS * _GROWTH**growth / size)) * size
        self.parts = np.arange(self.rows) // size % _PARTS + 1
        x = self._padded(x.T, min(one for one in WIDTHS if one >= x.shape[1])).T.astype(float)
        spectrum, self.axes = np.linalg.eigh(x.T @ x)
        x, real = x @ self.axes, self._padded(np.ones((1, len(groups))), 1)[0]
        # The small share of the spectrum bounds the inflation of a fold that alone has a direction.
        gains = 1 / (1.001 * spectrum.clip(0) + np.reshape([penalty, _FAINT], (2, 1, 1)))
        folded = x.reshape(-1, size, x.shape[1])
        inflations = np.linalg.inv(np.eye(size) - folded * gains[:, None] @ folded.mT)
        self.folds = Folds(*(one.astype("f") for one in (x, real, gains, inflations)))
        most = max(2, *(task.y.shape[1] for task in tasks))
        each = [
            (self._padded(y.T, most), self._padded(known[None], 1)[0], y.shape[1] > 1)
            for y, known in tasks
        ]
        targets = [*map(np.array, zip(*each, strict=True))]
        noise = np.random.default_rng(0).random((CODES, self.rows), np.float32)
        self._shared = jax.device_put((self.folds, targets, noise))

    def _padded(self, values: np.ndarray, count: int) -> np.ndarray:
        padded = np.zeros((count, self.rows), np.float32)
        padded[: len(values), self.places] = values
        return padded

    def predict(self, aims: np.ndarray) -> np.ndarray:
        """Cross-fitted scores [rows, penalties × aims]."""
        scores, _ = self.folds.read(self._padded((aims - aims.mean(axis=0)).T, aims.shape[1]))
        return np.vstack(scores).T[self.places]

    def atoms(self, codes: Sequence[Code]) -> np.ndarray:
        return np.vstack([self.named, *(code.p for code in codes)])

    def finished(self, model: Model) -> list[Code]:
        """Each part's chances come from further training in which its targets are hidden.

        Otherwise a row's target would come back to it through the other rows' posteriors.
        """
        every, *blind = self.train([model] * (1 + _PARTS), _LAST_STEPS, hides=True)
        parts = self.parts[self.places]
        return [
            dataclasses.replace(code, p=np.choose(parts - 1, [one.codes[i].p for one in blind]))
            for i, code in enumerate(every.codes)
        ]

    def train(self, models: Sequence[Model], steps: int, hides: bool = False) -> list[Model]:
        """Scored with the cost of their heads alone. With `hides`, the nth lacks the nth part."""
        waiting = [m for m in models if not all(code.is_settled for code in m.codes)]
        found = [
            m._replace(score=sum(head.score for head in m.heads))
            for m in models
            if all(code.is_settled for code in m.codes)
        ]
        size = 2 if devices.on_cpu() else 16  # A CPU pays in full for a start that is padding.
        for first in range(0, len(waiting), size):
            some = waiting[first : first + size]
            free, starts = zip(*map(self._start, some), strict=True)
            batch = Start(*map(np.stack, zip(*(starts * size)[:size], strict=True)))
            for i in range(len(some)) if hides else ():
                batch.contexts[i] *= self.parts != first + i
            with jax.numpy_rank_promotion("allow"):
                fits, scores = jax.device_get(bottleneck.train(*self._shared, batch, steps))
            for i, (model, places) in enumerate(zip(some, free, strict=True)):
                codes = [*model.codes]
                for k, place in enumerate(places):
                    codes[place] = self._code(Fit(*(one[i, k] for one in fits)))
                trained = Model(codes, model.heads, np.nan_to_num(scores[i], nan=-np.inf))
                found.append(trained.less(sum(head.cost for head in model.heads)))
        return found

    def _code(self, fit: Fit) -> Code:
        line = np.r_[fit.offsets, self.axes @ fit.weights]
        p, posterior = expit(fit.logits[self.places]), fit.posterior[self.places]
        return Code(p, posterior, fit.has_gap.item(), None, line)

    def _start(self, model: Model) -> tuple[list[int], Start]:
        """With the places of the codes that it trains, the new ones first."""
        codes = model.codes
        free = [i for i, code in enumerate(codes) if not code.is_settled]
        free = sorted(free, key=lambda i: codes[i].is_trained)[:CODES]
        atoms, places = self.atoms(codes), [len(self.named) + i for i in free]
        atoms[places], masks = 1, np.zeros((len(model.heads), TERMS), np.int32)
        for mask, (terms, *_) in zip(masks, model.heads, strict=True):
            mask[: len(terms)] = [sum(2**k for k, i in enumerate(places) if i in t) for t in terms]
        contexts = [self._padded(heads.products(atoms, h.terms).T, TERMS) for h in model.heads]
        posterior = self._padded(np.array([codes[i].posterior for i in free]), CODES)
        return free, Start(posterior, np.array(contexts), masks)
