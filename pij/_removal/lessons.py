"""The batches on which an edit is trained and chosen, with what the model should give for them.

With y, that is y. Without, it is the model's own output with each concept's effect averaged out:
by its edits or pairs if it has any, and otherwise by a regression on all the concepts.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pij._interventions.concepts import Design
from pij._interventions.counterfactuals import Counterfactuals
from pij._interventions.edits import Editor
from pij._interventions.labels import Labels
from pij._models.editing import Editable, Place
from pij._models.options import NUMBERS
from pij._models.outputs import CLASSES, SMALL, Head
from pij._models.passes import Passes, real_tokens
from pij._models.rows import Rows
from pij._removal import objective, truth
from pij._stats import splits, uncertainty

_MOST_RECORDED = 600_000_000  # Bytes. Batches past that are run from the input at every step.
_POINTS = 8192  # Tokens or pixels of a layer, for its principal components.


@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """What is known of the rows outside the test. Each array has a place for every row of x.

    Attributes:
        removed: The places of the concepts to take out.
        parts: `truth.TRAINING`, `VALIDATION` or `TEST`; or -1 for a row that is not used.
        logits: The model's.
        blocks: Each concept's encoding with missing labels imputed, and then that of y.
        y: As `objective.expected` gives outputs.
    """

    labels: Labels
    removed: Sequence[int]
    editors: Mapping[int, Editor]
    pairs: Mapping[int, np.ndarray]
    parts: np.ndarray
    logits: np.ndarray
    blocks: list[np.ndarray]
    y: np.ndarray | None

    @property
    def labelled(self) -> list[int]:
        """The concepts that have neither edits nor pairs."""
        return [one for one in self.removed if one not in self.editors and one not in self.pairs]

    def effect(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits that all the labels predict, and the part that `labelled` concepts add."""
        design = Design.of([block[fitted] for block in self.blocks])
        averaged = [
            np.broadcast_to(design.centres[place], block.shape) if place in self.labelled else block
            for place, block in enumerate(self.blocks)
        ]
        matrix = design.matrix(self.blocks)
        (coefficients,) = design.fit(matrix[fitted], self.logits[fitted])
        return matrix @ coefficients, (matrix - design.matrix(averaged)) @ coefficients


@dataclasses.dataclass(eq=False)
class Side:
    """Some rows, or their edits, with the model's own outputs for them."""

    x: Rows
    rows: np.ndarray
    blocks: list[np.ndarray]
    offsets: np.ndarray
    raw: Any = None
    targets: Any = None
    recordings: list[tuple[np.ndarray, Any]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """`edited` is the concept in which its two sides differ, or None if it has one side."""

    edited: int | None
    sides: tuple[Side, ...]
    weights: np.ndarray


def batches(
    known: Known, head: Head, x: Rows, part: int, most: int, size: int, rng: np.random.Generator
) -> list[Batch]:
    """About `most` rows of one part, for each concept that has edits. Rare groups are kept."""
    labels, rows, found = known.labels, np.flatnonzero(known.parts == part), []
    weights, offsets = np.ones(x.count), np.zeros_like(known.logits, np.float32)
    if known.labelled:
        classes, values = _cells(known, head, rows)
        weights[rows] = truth.balancing(classes, values)
    drawn, their = _drawn(weights[rows], most, size, rng)
    if known.labelled and part == truth.TRAINING and head.kind == CLASSES:
        # Offsets teach more than weights, which a few rows learned by heart would satisfy.
        offsets[rows] = truth.log_priors(classes, values, drawn, len(head.names))
        their, weights = np.ones(len(drawn)), np.ones(x.count)

    def add(edited: int | None, sides: Sequence[tuple[Rows, np.ndarray, Any]], own: Any) -> None:
        order = np.arange(len(own))
        if x.lengths is not None:  # So that little is padding.
            order = np.argsort(x.lengths[sides[0][1]], kind="stable")
        for start in range(0, max(len(own) - size + 1, 1), size):
            some, made = order[start : start + size], []
            for source, numbers, values in sides:
                blocks = [block[numbers[some]] for block in known.blocks]
                if edited is not None:
                    blocks[edited] = labels.concepts[edited].encode(values[numbers[some]])
                made.append(Side(source, numbers[some], blocks, offsets[numbers[some]]))
            found.append(Batch(edited, tuple(made), (own[some] / own.mean()).astype(np.float32)))

    for place, editor in known.editors.items():
        concept, every = labels.concepts[place], labels.values[:, place]
        first = concept.other_values(every, rng)
        if concept.labels is not None:  # Any value, so that the class no longer goes with it.
            first = rng.integers(concept.width, size=x.count).astype(float)
        second = concept.other_values(every if concept.labels is None else first, rng)
        add(place, [(editor.apply(one), rows[drawn], one) for one in (first, second)], their)
    for place, pairs in known.pairs.items():
        if len(pairs := pairs[(known.parts[pairs] == part).all(axis=1)]):
            some, own = _drawn(weights[pairs].mean(axis=1), most, size, rng)
            add(place, [(x, end, labels.values[:, place]) for end in pairs[some].T], own)
    if known.labelled and not known.editors:
        add(None, [(x, rows[drawn], None)], their)
    return [found[i] for i in rng.permutation(len(found))]


def _cells(known: Known, head: Head, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and its values of the `labelled` concepts."""
    wanted = known.y
    if wanted is None:
        wanted = known.logits - known.effect(known.parts == truth.TRAINING)[1]
    classes = wanted[rows].argmax(axis=1)
    if head.kind == NUMBERS or wanted.shape[1] == 1:
        classes = truth.binned(wanted[rows, 0])[0]
    values = []
    for place in known.labelled:
        concept, block = known.labels.concepts[place], known.blocks[place][rows]
        is_number = concept.knots is not None
        values.append(truth.binned(block @ concept.knots)[0] if is_number else block.argmax(axis=1))
    return classes, np.stack(values, axis=1)


def _drawn(
    weights: np.ndarray, most: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Whole batches by priority sampling (Duffield et al. 2007), with weights that are unbiased."""
    count = min(most, len(weights))
    count -= count % size if count > size else 0
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argsort(-priorities)
    drawn, least = rng.permutation(order[:count]), priorities[order[count:]].max(initial=0)
    return drawn, np.maximum(weights[drawn], least)


class Seen(NamedTuple):
    """One layer in the training batches: some tokens or pixels, and each row's mean of them all."""

    points: list[np.ndarray]
    means: list[np.ndarray]


def record(
    editable: Editable,
    passes: Passes,
    training: Sequence[Batch],
    validation: Sequence[Batch],
    places: Sequence[Place],
    rng: np.random.Generator,
) -> dict[Place, Seen]:
    """Runs every side once, and fills in its outputs and what lets later runs skip early layers."""
    seen, room = {place: Seen([], []) for place in places}, _MOST_RECORDED
    each = -(-_POINTS // sum(len(side.rows) for side in sides_of(training)))
    layers = [place.layer for place in places]

    def look(place: Place, means: list[np.ndarray], values: np.ndarray, mask: Any) -> None:
        points = channels_last(place, values)
        real = real_tokens(points, mask if mask is None or mask.shape == points.shape[:2] else None)
        chosen = points[real]
        if seen[place].points and seen[place].points[0].shape[1] != chosen.shape[1]:
            raise ValueError(f"The width of '{place.layer}' varies with the rows. Choose another.")
        seen[place].points.append(chosen[rng.permutation(len(chosen))[: each * len(values)]])
        means.append(points.mean(axis=1, where=real[..., None]))

    for looks, side in [(b in training, s) for b in (*training, *validation) for s in b.sides]:
        means: dict[Place, list[np.ndarray]] = {place: [] for place in places if looks}
        visitors = {p.layer: functools.partial(look, p, own) for p, own in means.items()}
        outputs, own = [], passes.on(side.x)
        for some in own.batches(side.rows):
            with editable.recording(side.x, side.rows[some], layers) as recording:
                outputs.append(own.raw(side.rows[some], visitors))
            room -= getattr(recording, "nbytes", 0)
            side.recordings.append((some, recording if room > 0 else None))
        order = np.argsort(np.concatenate([some for some, _ in side.recordings]))
        side.raw = np.concatenate(outputs)[order]
        for place, found in means.items():
            seen[place].means.append(np.concatenate(found)[order])
    return seen


def channels_last(place: Place, values: np.ndarray) -> np.ndarray:
    """As [rows, tokens or pixels, channels]."""
    values = np.moveaxis(values, place.channels, -1)
    return values.reshape(len(values), -1, values.shape[-1])


def sides_of(batches: Sequence[Batch]) -> Iterator[Side]:
    return (side for batch in batches for side in batch.sides)


def blocks_of(batches: Sequence[Batch]) -> list[np.ndarray]:
    """Each concept's encoding in all of their sides."""
    return [np.vstack(own) for own in zip(*(s.blocks for s in sides_of(batches)), strict=True)]


def set_targets(known: Known, head: Head, batches: Sequence[Batch]) -> None:
    wanted = known.y
    if wanted is None:
        logits = known.logits.copy()
        if known.labelled:
            logits -= known.effect(known.parts == truth.TRAINING)[1]
        for place in [*known.editors, *known.pairs]:
            sums, counts = np.zeros_like(logits), np.zeros((len(logits), 1))
            for batch in (batch for batch in batches if batch.edited == place):
                mean = objective.logits(head, np.stack([s.raw for s in batch.sides])).mean(axis=0)
                for side in batch.sides:
                    np.add.at(sums, side.rows, mean - known.logits[side.rows])
                    np.add.at(counts, side.rows, 1)
            logits += sums / counts.clip(1)
        wanted = objective.expected(head, logits)
    for side in sides_of(batches):
        side.targets = wanted[side.rows].astype(np.float32)


def is_negligible(known: Known, head: Head, batches: Sequence[Batch]) -> bool:
    """Whether edits show every concept to be unused, and labels show no effect worth removing."""
    groups = known.labels.groups
    for place in [*known.editors, *known.pairs]:
        if not (own := [batch.sides for batch in batches if batch.edited == place]):
            return False
        concept, rows = known.labels.concepts[place], np.concatenate([s[0].rows for s in own])
        before, after = (head.answers(np.concatenate([s[i].raw for s in own])) for i in (0, 1))
        ranks = [np.vstack([s[i].blocks[place] for s in own]) for i in (0, 1)]
        values, ends = np.unique(np.hstack([*map(concept.ordinal, ranks)]), return_inverse=True)
        moved = head.distances(before, after), head.moves(before, after), ends.reshape(-1, 2)
        table = Counterfactuals(head, values, rows, groups[rows], before, after[:, None], *moved)
        if not table.size(concept.labels is None).small:
            return False
    if not known.labelled:
        return True
    used = np.isin(known.parts, (truth.TRAINING, truth.VALIDATION))
    half, gains = splits.halves(groups), np.zeros(len(used))
    for fitted in (used & half, used & ~half):
        whole, effect = known.effect(fitted)
        left = known.logits - whole
        gain = (np.square(left + effect) - np.square(left)).sum(axis=1)
        gains[~fitted & used] = gain[~fitted & used]
    gain = uncertainty.estimate(gains[used], groups[used])
    return not gain.exceeds((SMALL / 2) ** 2 * known.logits[used].var(axis=0).sum(), 2)
