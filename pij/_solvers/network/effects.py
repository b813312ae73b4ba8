"""One answer explained: the codes that were sent, and what each did (He and Toyoizumi, Fig. 6)."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from pij._engine import runs
from pij._engine.runs import Tree
from pij._inputs.targets import Target
from pij._readings.task import Problem
from pij._solvers.network.batching import Batch
from pij._solvers.network.fitted import Solution
from pij._solvers.network.model import Head

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TYPICAL = 64
_FLOOR = 1e-7


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    """How one seed answers one row. Arrays are [shown, objects, ...], or [shown] without a mask.

    Attributes:
        shown: The rows of x that it shows: itself, or the options of a question.
        truth, prediction: A class, the place of an option, or numbers.
        probabilities: Of each class or option; None for numbers.
        mask: Which slots hold an object.
        codes: Name -> what each object sent, as in `Reading.codes`.
        effects: Name -> what that object's code did for the prediction. The code is replaced by
            those of typical objects, and the predictions averaged. For classes, this is the fall in
            the log-probability of the predicted one, in nats. For numbers, it is how far they move.
    """

    seed: int
    row: int
    shown: np.ndarray
    truth: Any
    prediction: Any
    probabilities: np.ndarray | None
    mask: np.ndarray
    codes: dict[str, np.ndarray]
    effects: dict[str, np.ndarray]

    def figure(
        self,
        pictures: Sequence[Any] | None = None,
        objects: Sequence[Any] | None = None,
        marks: Mapping[str, Any] | None = None,
    ) -> "Figure":
        """For each row that is shown, a table of its objects' codes, shaded by their effects.

        Args:
            pictures: An image of each row in `shown`.
            objects: For each of those rows, an image of each of its real objects.
            marks: Name -> a mask like `mask` of the codes to frame, such as those that are wrong.
        """
        from pij._plots import examples  # Late, so that `import pij` loads no plotting code.

        return examples.figure(self, pictures, objects, marks or {})


class Record(NamedTuple):
    """What a reading keeps of its problem, which is all but x.

    Attributes:
        members: The rows of x that each row shows, [rows, shown].
        typical: Some examples, each as likely to be among them as it is to be shown.
        mistakes: For each seed.
    """

    mask: np.ndarray | None
    members: np.ndarray
    target: Target
    guess: np.ndarray
    typical: np.ndarray
    mistakes: list[np.ndarray]

    @classmethod
    def of(cls, problem: Problem, predictions: np.ndarray) -> "Record":
        """From the predictions on the test rows, [seeds, rows, width]."""
        target, tested = problem.target, problem.test
        members = np.arange(problem.examples.rows)[:, None]
        members = problem.questions.members if problem.questions else members
        shares = problem.shown / problem.shown.sum()
        typical = np.random.default_rng(0).choice(len(shares), _TYPICAL, p=shares)
        mistakes = []
        for mine in predictions:
            order = np.argsort(-target.losses(mine, tested), kind="stable")
            wrong = (target.credits(mine, tested) == 0) | (not target.categorical)
            mistakes.append(tested[order[wrong[order]]])
        return cls(problem.examples.mask, members, target, problem.guess, typical, mistakes)


class _Row(struct.PyTreeNode):
    """One row as the head sees it: [slots, ports, features], and for sets a mask."""

    head: Head = struct.field(pytree_node=False)
    weights: Tree
    gathered: Any
    mask: Any

    def outputs(self, slot: Array, port: Array, others: Array) -> Any:
        """[k, outputs], with each of `others` [k, features] in that port of that slot."""
        slots, ports, _ = self.gathered.shape
        where = (jnp.arange(slots) == slot)[:, None] & (jnp.arange(ports) == port)[None]
        gathered = jnp.where(where[None, ..., None], others[:, None, None], self.gathered[None])
        batch = Batch(None, None, None)
        if self.mask is not None:
            mask = jnp.broadcast_to(self.mask, (len(others), *self.mask.shape))
            places = jnp.arange(mask.size).reshape(mask.shape)
            batch = batch._replace(places=places, mask=mask)
        return self.head.apply({"params": self.weights}, jnp.concatenate(gathered), batch)


def explain(
    solution: Solution, record: Record, codes: Mapping[str, np.ndarray], row: Any, place: int
) -> Example:
    """`Reading.example`, for the seed at that place."""
    if not (isinstance(row, numbers.Integral) and 0 <= int(row) < len(record.members)):
        raise ValueError(f"row must be from 0 to {len(record.members) - 1:,}, not {row!r}.")
    row, target = int(row), record.target
    shown = record.members[row]
    mask = np.ones(len(shown), bool) if record.mask is None else record.mask[shown]
    sent = {name: code[place][shown] for name, code in codes.items()}
    every = [
        code[place] if record.mask is None else code[place][record.mask] for code in codes.values()
    ]
    usual = _features(solution, place, [code[record.typical] for code in every])
    weights, run = runs.take(solution.chosen[:2], place)
    gathered = np.stack(_features(solution, place, list(sent.values())), axis=-2)
    gathered = gathered.reshape(mask.size, len(codes), -1)
    seen = jax.device_put(_Row(solution.head, weights.head, gathered, _head_mask(record, mask)))
    confidence = solution.chosen.predictions.confidence[place]

    def predicted(slot: int, port: int) -> np.ndarray:
        if seen.mask is None and not run.frozen.open.any():
            return record.guess
        outputs = np.asarray(runs.compiled(_Row.outputs)(seen, slot, port, usual[port]))
        return target.predictions(confidence * outputs).mean(axis=0, dtype=np.float64)

    own = predicted(-1, -1)
    effects = {name: np.zeros(mask.shape) for name in codes}
    for port, effect in enumerate(effects.values()):
        for slot in np.flatnonzero(mask).tolist():
            effect.flat[slot] = _effect(target, own, predicted(slot, port))
    if target.scaling is None:
        classes = target.field.categories or ()
        truth, prediction = classes[target.values[row]], classes[own.argmax()]
    else:
        both = target.scaling.undo(np.stack([target.values[row], own]))
        truth, prediction = target.field.write(both)
    probabilities = own if target.categorical else None
    return Example(int(run.seed), row, shown, truth, prediction, probabilities, mask, sent, effects)


def _features(solution: Solution, place: int, codes: Sequence[Any]) -> list[Any]:
    """What one seed's head gets from each port, for codes like those of `Reading.codes`."""
    weights, run = runs.take(solution.chosen[:2], place)
    ports = zip(solution.ports, weights.ports, solution.labels, run.frozen.open, codes, strict=True)
    return [
        is_open * port.received(own, code if labels is None else np.argsort(labels[place])[code])
        for port, own, labels, is_open, code in ports
    ]


def _head_mask(record: Record, mask: np.ndarray) -> np.ndarray | None:
    """The mask of one row as `Layout` has it, from that of an `Example`."""
    if len(mask) == 1:
        return None if record.mask is None else mask[0]
    return mask[:, None] if record.mask is None else mask


def _effect(target: Target, own: np.ndarray, other: np.ndarray) -> float:
    if target.scaling is None:
        return float(np.log(own.max() / max(other[own.argmax()], _FLOOR)))
    return float(np.linalg.norm((own - other) * target.scaling.scale))
