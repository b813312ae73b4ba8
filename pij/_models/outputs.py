"""What a model's output means: a choice among classes, several labels, or numbers.

Every kind is brought to one form, *answers* [rows, 2, outputs]. Along the second axis, `SCORE` is
each output's log-odds and `DECIDED` is 1 where the model says yes. A number is both.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pij._models.options import AUTO, LABELS, LOGITS, NUMBERS, PROBABILITIES, Options

CLASSES = "classes"
SCORE, DECIDED = 0, 1
SMALL = 0.1  # Of a score's standard deviation, or of a rate. A smaller change is negligible.
_LEAST_PROBABILITY = 1e-9  # A tree gives exact zeros, which have no logarithm.
_VALUES_AT_ONCE = 2**18
_NO_LOGIT = 100  # No training leaves every row so far on one side.


class Declared(NamedTuple):
    """What a model says of its own output.

    Attributes:
        kind: `CLASSES`, `LABELS` or `NUMBERS`.
        form: `LOGITS` or `PROBABILITIES`.
        decides: Whether the scores are followed by as many columns of its own decisions.
        scored: False if the scores merely repeat the decisions.
    """

    names: list[str] | None = None
    kind: str | None = None
    form: str | None = None
    decides: bool = False
    scored: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """Turns a model's raw output into answers, and measures how far two answers are apart.

    Attributes:
        cuts: The score above which each output says yes. With None, the highest score wins. If the
            model `decides`, they give the same rates as it does, for scores that are estimated.
        negligible: For each output, the change in score that counts as none.
    """

    kind: str
    names: tuple[str, ...]
    form: str
    decides: bool
    scored: bool
    cuts: np.ndarray | None
    negligible: np.ndarray

    @classmethod
    def of(cls, raw: np.ndarray, declared: Declared, options: Options) -> "Head":
        """From the outputs [rows, width] for real rows. Refuses what they cannot be."""
        given = raw[:, : raw.shape[1] // 2] if declared.decides else raw
        kind, form = _kind_and_form(given, declared, options.outputs)
        count = 2 if kind == CLASSES and given.shape[1] == 1 else given.shape[1]
        named = declared.names is not None and len(declared.names) == count
        names = tuple(declared.names or () if named else map(str, range(count)))
        cuts = np.zeros(count) if kind == LABELS else None
        if options.threshold is not None:
            if kind == NUMBERS or (kind == CLASSES and count > 2) or not declared.scored:
                raise ValueError(
                    "threshold= is for the probability of one class in two, or of each label, and "
                    "this model does not give that."
                )
            cuts = special.logit(options.threshold) * np.array([-1, 1] if kind == CLASSES else [1])
        head = cls(kind, names, form, declared.decides, declared.scored, cuts, np.zeros(count))
        scores, decided = head.answers(raw).swapaxes(0, 1)
        if head.decides and (kind == LABELS or count == 2):
            cuts = np.array([*map(np.quantile, scores.T, 1 - decided.mean(axis=0))])
        rounding = 1e-6 * np.abs(scores).max(axis=0) + 1e-12
        negligible = np.maximum(SMALL * scores.std(axis=0), rounding)
        return dataclasses.replace(head, cuts=cuts, negligible=negligible)

    def answers(self, raw: np.ndarray) -> np.ndarray:
        if not self.decides:
            return self.decide(self._scores(raw).astype(raw.dtype, copy=False))
        given, decided = np.split(raw, 2, axis=1)
        return np.stack([self._scores(given), decided], axis=1, dtype=raw.dtype)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The answers that have these scores."""
        if self.kind == NUMBERS:
            decided = scores
        elif self.cuts is None:
            decided = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        elif self.kind == LABELS:
            decided = scores > self.cuts
        else:
            decided = (scores[:, 1:] > self.cuts[1]) == np.array([[False, True]])
        return np.stack([scores, decided], axis=1)

    def _scores(self, raw: np.ndarray) -> np.ndarray:
        if self.kind == NUMBERS:
            return raw
        if self.kind == LABELS and self.form == LOGITS:
            return np.nan_to_num(raw, neginf=np.log(_LEAST_PROBABILITY))
        if self.kind == LABELS:
            return special.logit(np.clip(raw, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        if self.form == PROBABILITIES:
            raw = np.hstack([1 - raw, raw]) if raw.shape[1] == 1 else raw
            return _log_odds(np.log(np.maximum(raw, _LEAST_PROBABILITY)))
        raw = np.hstack([np.zeros_like(raw), raw]) if raw.shape[1] == 1 else raw
        floor = raw.max(axis=1, keepdims=True) + math.log(_LEAST_PROBABILITY)
        return _log_odds(np.where(np.isneginf(raw), floor, raw))

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities, or the numbers themselves."""
        if self.kind == CLASSES:
            return special.softmax(special.log_expit(scores), axis=-1)
        return special.expit(scores) if self.kind == LABELS else scores

    def flips(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether each row's decision changes, or a number moves by more than is negligible."""
        least = self.negligible if self.kind == NUMBERS else 0.5
        return (np.abs(after[:, DECIDED] - before[:, DECIDED]) > least).any(axis=1)

    def distances(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Each row's flip and Jensen-Shannon divergence, [2, rows].

        Of labels it is the largest of their divergences. Numbers have none, so it is NaN.
        """
        nats = np.full(len(before), np.nan)
        step = _VALUES_AT_ONCE // before.shape[2]
        for first in range(0, len(before) if self.kind != NUMBERS else 0, step):
            some = slice(first, first + step)
            p, q = (self.shown(each[some, SCORE].astype(float)) for each in (before, after))
            p, q = (np.stack([e, 1 - e], -1) if self.kind == LABELS else e[:, None] for e in (p, q))
            each = special.entr((p + q) / 2) - (special.entr(p) + special.entr(q)) / 2
            nats[some] = np.maximum(each.sum(axis=2).max(axis=1), 0)
        return np.stack([self.flips(before, after), nats])

    def moves(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How far each row's scores move, at most, in units of what is negligible."""
        return (np.abs(after[:, SCORE] - before[:, SCORE]) / self.negligible).max(axis=1)

    def say(self, answer: np.ndarray) -> str:
        """One row's decision in words."""
        if self.kind == NUMBERS:
            return ", ".join(f"{number:.4g}" for number in answer[DECIDED][:3])
        chosen = [name for name, yes in zip(self.names, answer[DECIDED], strict=True) if yes]
        return ", ".join(chosen) or "no label"


def class_key(decision: Any) -> str:
    """The same for 1, 1.0 and True, and for the texts that they were saved as."""
    text = str(decision).removesuffix(".0")
    return {"False": "0", "True": "1"}.get(text, text)


def _kind_and_form(given: np.ndarray, declared: Declared, said: str) -> tuple[str, str]:
    within = given.min() >= 0 and given.max() <= 1 + 1e-4
    kind = said if said in (LABELS, NUMBERS) else declared.kind or CLASSES
    if kind == NUMBERS and said in (LOGITS, PROBABILITIES):  # As from a regression of either.
        kind = CLASSES
    if kind == NUMBERS or declared.form is not None:
        return kind, declared.form or LOGITS
    if kind == LABELS:
        return kind, PROBABILITIES if within else LOGITS
    sums = given.shape[1] == 1 or declared.kind or np.allclose(given.sum(axis=1), 1, atol=0.02)
    if said == PROBABILITIES and not (within and sums):
        raise ValueError(
            'outputs="probabilities" was passed, but the model\'s are not from 0 to 1 with a sum '
            'of 1. For several labels at once, pass outputs="labels".'
        )
    if said == AUTO and within:
        raise ValueError(
            "The model gives what look like probabilities, where logits are expected. Pass "
            f'outputs="{PROBABILITIES if sums else LABELS}", or outputs="logits" or "numbers" if '
            "they are those after all."
        )
    if said == AUTO:
        logits = np.hstack([np.zeros_like(given), given]) if given.shape[1] == 1 else given
        margin = float(np.median(np.diff(np.sort(logits, axis=1)[:, -2:], axis=1)))
        if _NO_LOGIT < margin < np.inf and not np.ptp(logits.argmax(axis=1)):
            raise ValueError(
                f"As logits, the model's outputs give every row the same decision by about "
                f'{margin:,.0f}. If it predicts a number, pass outputs="numbers"; if they are '
                'logits after all, outputs="logits".'
            )
    return kind, PROBABILITIES if said == PROBABILITIES else LOGITS


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """The log-odds of each class against all the others."""
    if logits.shape[1] == 2:
        return logits - logits[:, ::-1]
    if logits.size > _VALUES_AT_ONCE:
        return np.vstack([*map(_log_odds, np.array_split(logits, 2))])
    logs = special.log_softmax(logits, axis=1)
    top = logs.argmax(axis=1)[:, None] == np.arange(logs.shape[1])
    others = special.logsumexp(np.where(top, -np.inf, logs), axis=1, keepdims=True)
    return logs - np.where(top, others, np.log1p(-np.exp(np.where(top, -np.inf, logs))))
