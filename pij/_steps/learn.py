"""Adding a named partition: learned from x (He and Toyoizumi, Sec. 4.2), or a field of it."""

import warnings
from collections.abc import Mapping, Sequence

import flax.linen as nn
from numpy.typing import ArrayLike

from pij import networks
from pij._base import checks
from pij._base.types import ELSE, Data
from pij._inputs import examples as example_inputs
from pij._inputs import intake, targets
from pij._inputs.examples import TARGET, Examples
from pij._inputs.fields import Field, as_array
from pij._inputs.holdout import TEST
from pij._partitions import knowledge, learned
from pij._partitions.knowledge import Given, Knowledge
from pij._partitions.rest import extend


def learn(
    known: Knowledge,
    name: str,
    x: Data,
    y: ArrayLike,
    *,
    gamma: float = 0.0,
    steps: int | None = None,
    learning_rate: float | None = None,
    network: nn.Module | None = None,
    fields: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Knowledge:
    """Learns to predict `y` from `x`, and freezes the prediction as a partition.

    Training minimises the prediction's loss + γ × I(x; code), as in He and Toyoizumi, Sec. 4.2.

    The code is the predicted class or value and nothing more, so it holds as little else about x
    as it can. If `known` has an "else", that is split again.

    Args:
        known: The partitions so far.
        name: Of the new partition.
        x: An array [n, ...], a mapping of named arrays, or a table.
        y: Classes [n], or numbers [n, ...].
        gamma: Weight of the code's rate. For numbers it adds Gaussian noise, with γ / (1 + γ) of
            the target's variance.
        steps: Training steps. The default is about 25 passes over the rows.
        learning_rate: Its peak. The default is 0.002.
        network: A Flax module from a batch of standardised x to features.
        fields: The fields of a mapping to learn from. The default is all of them.
        kinds: "categorical", "continuous" or "pixels" for any field, or for "target".
        groups: A label for each row, or the name of a column of `x`. Rows that share a label are
            all trained on or all held out.
        test: A mask of the test rows, or the name of a column of `x`.
        mask: For sets of objects, which slots of [n, objects, ...] are real, in `x` and `y`.

    Returns:
        `known` with the new partition. Its accuracy or R² on the test rows is
        `partitions[name].score`, with one entry for each seed.

    Example:
        >>> learned = pij.learn(pij.start(1), "shape", x, shape, steps=300)
        >>> learned.partitions["shape"].score
        array([1.])
    """
    knowledge.check(known, "learn", needs_partitions=False)
    knowledge.check_name(known, name)
    checks.check_weight("gamma", gamma)
    checks.check_steps(steps)
    checks.check_learning_rate(learning_rate)
    networks.check_module("network", network)
    examples = knowledge.take(
        known, x, kinds=kinds, mask=mask, wanted=fields or (), y=y, groups=groups, test=test
    )
    used = _choose_fields(examples, fields)
    rows = example_inputs.divide(examples, known._history)
    each = rows.per_example(examples)
    if examples.mask is not None:
        y = example_inputs.real_objects(TARGET, as_array(TARGET, y), examples.mask)
    target = targets.as_target(y, each, kinds)
    intake.warn(examples, [*used, target.field])

    partition = learned.fit(
        name,
        used,
        examples,
        each,
        target,
        known.seeds,
        gamma=float(gamma or 0),
        steps=steps,
        learning_rate=learning_rate,
        network=network,
    )
    if partition.score.min() <= target.chance(each.of(TEST)) + 0.01:
        warnings.warn(
            f"'{name}' is predicted no better than chance on the test rows ({target.metric} "
            f"{partition.score.min():.3f}), so its partition may not hold that concept.",
            stacklevel=2,
        )
    return extend(known, partition, examples, rows)


def _choose_fields(examples: Examples, names: Sequence[str] | None) -> list[Field]:
    if names is None:
        return list(examples.fields.values())
    if isinstance(names, str) or not names or not set(names) <= set(examples.fields):
        raise ValueError(f"fields= must list some of {list(examples.fields)}, not {names!r}.")
    return [examples.fields[name] for name in names]


def give(
    known: Knowledge,
    name: str,
    x: Mapping[str, ArrayLike],
    *,
    kinds: Mapping[str, str] | None = None,
    mask: ArrayLike | None = None,
) -> Knowledge:
    """Adds the field `name` of `x` as a partition, just as it is.

    Args:
        known: The partitions so far. It must not have been split yet.
        name: The field, and the partition's name.
        x: A table, or a mapping of named arrays, each [n, ...].
        kinds: "categorical" or "continuous" for any field whose kind is not to be guessed.
        mask: For sets of objects, which slots of [n, objects, ...] are real.

    Returns:
        `known` with the new partition.

    Example:
        >>> pij.give(pij.start(1), "shape", {"shape": shape, "image": x}).names
        ('shape',)
    """
    knowledge.check(known, "give", needs_partitions=False)
    knowledge.check_name(known, name)
    if ELSE in known.names:
        raise ValueError(f"Give '{name}' before pij.split: the present 'else' may hold it too.")
    examples = knowledge.take(known, x, kinds=kinds, mask=mask, wanted=[name])
    intake.warn(examples)
    if name not in examples.fields:
        raise ValueError(f"x has no field '{name}' to give. It has {list(examples.fields)}.")
    given = Given.of(examples.fields[name])
    return known.replace(
        _partitions=(*known._partitions, given), _fields=tuple(examples.fields.values())
    )
