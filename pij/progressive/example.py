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

from pij import runs
from pij.inputs.targets import Target
from pij.progressive.layout import Batch
from pij.progressive.problem import Problem
from pij.progressive.reader import Head
from pij.progressive.solution import Solution
from pij.runs import Tree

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
        objects: Sequence[Sequence[Any]] | None = None,
        marks: Mapping[str, Any] | None = None,
    ) -> "Figure":
        """For each row that is shown, a table of its objects' codes, shaded by their effects.

        Args:
            pictures: An image of each row in `shown`.
            objects: For each of those rows, an image of each of its real objects.
            marks: Name -> a mask like `mask` of the codes to frame, such as those that are wrong.
        """
        from pij.report import examples  # Late, so that `import pij` loads no plotting code.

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
    row, target, chosen = int(row), record.target, runs.take(solution.chosen[:2], place)
    weights, run = chosen
    shown = record.members[row]
    mask = np.ones(len(shown), bool) if record.mask is None else record.mask[shown]
    sent = {name: code[place][shown] for name, code in codes.items()}

    def features(port: int, code: Any) -> np.ndarray:
        if solution.labels[port] is not None:
            code = np.argsort(solution.labels[port][place])[code]
        return solution.ports[port].received(weights.ports[port], code) * run.frozen.open[port]

    gathered = np.stack([features(i, code) for i, code in enumerate(sent.values())], axis=-2)
    in_sets, layout = record.mask is not None or len(shown) > 1, mask.reshape(len(mask), -1)
    layout = mask[0] if len(shown) == 1 else layout if record.mask is None else mask
    seen = _Row(
        solution.head,
        weights.head,
        gathered.reshape(-1, *gathered.shape[-2:]),
        layout if in_sets else None,
    )
    seen, confidence = jax.device_put(seen), solution.chosen.predictions.confidence[place]

    def predicted(slot: int, port: int, others: np.ndarray) -> np.ndarray:
        if not (in_sets or run.frozen.open.any()):
            return record.guess
        outputs = np.asarray(runs.compiled(_Row.outputs)(seen, slot, port, others))
        return target.predictions(confidence * outputs).mean(axis=0, dtype=np.float64)

    usual = [
        features(
            i, (code[place] if record.mask is None else code[place][record.mask])[record.typical]
        )
        for i, code in enumerate(codes.values())
    ]
    own = predicted(-1, -1, usual[0])
    effects = {name: np.zeros(mask.shape) for name in codes}
    for port, effect in enumerate(effects.values()):
        for slot in np.flatnonzero(mask).tolist():
            effect.flat[slot] = _effect(target, own, predicted(slot, port, usual[port]))
    answers: tuple[Any, Any, Any]
    if target.scaling is None:
        classes = target.field.categories or ()
        answers = classes[target.values[row]], classes[own.argmax()], own
    else:
        truth, prediction = target.field.write(
            target.scaling.undo(np.stack([target.values[row], own]))
        )
        answers = truth, prediction, None
    return Example(int(run.seed), row, shown, *answers, mask, sent, effects)


def _effect(target: Target, own: np.ndarray, other: np.ndarray) -> float:
    if target.scaling is None:
        return float(np.log(own.max() / max(other[own.argmax()], _FLOOR)))
    return float(np.linalg.norm((own - other) * target.scaling.scale))
