"""Taking a field of x as a partition."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from pij._base.types import ELSE
from pij._inputs import intake
from pij._partitions import knowledge
from pij._partitions.given import Given
from pij._partitions.knowledge import Knowledge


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
