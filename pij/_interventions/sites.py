"""Where in a model an effect goes through: sites, sets of them, and subspaces."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from pij._base.estimate import UNKNOWN, Estimate
from pij._models.outputs import CLASSES, SCORE, Head
from pij._stats import uncertainty

WHOLE = Estimate(1.0, 1.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Site:
    """A part of the model at some tokens, and what taking it from the edited input does.

    Attributes:
        layer: The name of the module. A head is a slice of its input, and all else is its output.
        kind: "head", "attention", "MLP", "block" or "layer".
        block, head: Numbered from 0, or None.
        position: A name, a token's number, or None for all the tokens.
        share: The mean change in score from its patch, over that from the whole edit. Both are over
            both directions, and each pair counts in the direction that its edit moves the score. A
            negative share works against the effect.
        exact: False if the share is a first-order estimate, whose interval omits that error.
    """

    layer: str
    kind: str
    block: int | None
    head: int | None
    position: int | str | None
    share: Estimate
    exact: bool

    @property
    def part(self) -> str:
        """As "head 9.9" or "MLP 3"."""
        if self.kind == "layer":
            return self.layer
        return f"{self.kind} {self.block}" + ("" if self.head is None else f".{self.head}")

    @property
    def name(self) -> str:
        if isinstance(self.position, int):
            return (
                f"{self.part} at {'the end' if self.position == -1 else f'token {self.position}'}"
            )
        return self.part if self.position is None else f"{self.part} at {self.position}"


@dataclasses.dataclass(frozen=True)
class Circuit:
    """The fewest leading sites that restore 80% of the effect together, or else the most tried.

    Attributes:
        sites: Chosen on half of the pairs.
        share: Of their joint patch, on the other half.
    """

    sites: list[Site]
    share: Estimate


@dataclasses.dataclass(frozen=True, eq=False)
class Subspace:
    """Directions in a layer that were trained to carry a concept. Its figures are held out.

    Attributes:
        basis: Orthonormal, [width, rank].
        share: Of the effect that patching them alone restores.
        control: The same for directions trained to move arbitrary answers as far.
        agreement: How often the patch gives the edit's decision, where that is another. This is the
            interchange intervention accuracy.
        found: Whether the share, up to 1, is significantly more than a tenth above the control,
            and in texts on other words.
        other_words: False if the pairs share so many changed words that none could be held out.
            None if the rows are no texts.
    """

    basis: np.ndarray = dataclasses.field(repr=False)
    share: Estimate
    control: Estimate
    agreement: Estimate
    found: bool
    other_words: bool | None


def logits(head: Head, answers: np.ndarray) -> np.ndarray:
    """[rows, outputs], with those of classes right but for a constant in each row."""
    scores = answers[:, SCORE].astype(float)
    return special.log_expit(scores) if head.kind == CLASSES else scores


def directions(head: Head, changes: np.ndarray) -> np.ndarray:
    """For `changes` in logits [rows, outputs], the weights of the score that each raises.

    That is the log-odds of the class that gains most against the one that loses most. Of labels or
    numbers, it is the one that moves most.
    """
    one = np.eye(changes.shape[1])
    if head.kind == CLASSES:
        return one[changes.argmax(axis=1)] - one[changes.argmin(axis=1)]
    return one[np.abs(changes / head.negligible).argmax(axis=1)] * np.sign(changes)


def for_outputs(weights: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Weights on logits as weights on a model's own outputs. A lone logit is the second class's."""
    return weights[:, -outputs.shape[1] :]


def shares(changes: np.ndarray, whole: np.ndarray, groups: np.ndarray) -> list[Estimate]:
    """The ratios of the means of `changes` [sites, pairs] and `whole`, by the delta method."""
    if not whole.sum() > 0:
        return [UNKNOWN] * len(changes)
    values = changes.sum(axis=1) / whole.sum()
    errors = uncertainty.estimate((changes - values[:, None] * whole) / whole.mean(), groups)
    ends = errors._replace(mean=values).interval()
    return [Estimate(*one) for one in np.c_[values, ends].tolist()]


def ranked(sites: Sequence[Site]) -> list[Site]:
    return sorted(sites, key=lambda site: -np.nan_to_num(abs(site.share.value)))
