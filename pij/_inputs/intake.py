"""The door through which every step takes its `x`, so that a column means the same in each."""

import dataclasses
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from pij._base.doubt import Doubt
from pij._base.types import Data
from pij._inputs import containers
from pij._inputs.examples import TARGET, Examples, as_examples
from pij._inputs.fields import Field
from pij._inputs.multiple_choice import MultipleChoice


def check_aligned(**inputs: Any) -> None:
    """Refuses inputs, or the parts of mappings and questions, whose pandas indexes differ.

    To sort one by the other would be a guess. Predictions wrapped in a new series get the index
    0, 1, 2…, which a shuffled frame has too, and there it is the positions that are right.
    """
    first: dict[int, tuple[str, Any]] = {}
    for name, index in _indexes(inputs):
        other, theirs = first.setdefault(len(index), (name, index))
        if not index.equals(theirs):
            raise ValueError(
                f"'{other}' and '{name}' have different indexes, so their rows may not line up. "
                "Align them with .loc[other.index], or drop the indexes with "
                ".reset_index(drop=True) to go by position."
            )


def _indexes(inputs: Any) -> Iterator[tuple[str, Any]]:
    for name, value in dict(inputs).items():
        if containers.is_pandas(value):
            yield name, value.index
        elif containers.is_mapping(value):
            yield from _indexes(value)
        elif isinstance(value, MultipleChoice):
            yield from _indexes(vars(value))


def take(
    x: Data,
    expected: Sequence[Field],
    kinds: Mapping[str, str] | None = None,
    mask: ArrayLike | None = None,
    *,
    wanted: Collection[str] | None = (),
    **beside: Any,
) -> Examples:
    """The `x` of a step of the loop.

    Args:
        expected: The fields that earlier steps saw. A table's columns are read as those were.
        wanted: Columns that the user has named, which are never left out. With None, the step has
            no use for a column that is not expected.
        beside: The step's other inputs with a value for each row, which must line up with `x`.
    """
    check_aligned(x=x, mask=mask, **beside)
    if not containers.is_table(x):
        return as_examples(x, expected, kinds, mask)
    from pij._inputs import as_fields  # Late, so that `import pij` loads no table code.

    kinds = dict(kinds or {})
    found = as_fields.read(x, expected, kinds, wanted)
    if TARGET not in kinds and mask is None and not isinstance(beside.get("y"), MultipleChoice):
        found.doubts.extend(as_fields.target_doubts(beside.get("y")))
    kinds = {name: kind for name, kind in kinds.items() if name not in found.fields}
    examples = as_examples(found.arrays, list(found.fields.values()), kinds, mask)
    return dataclasses.replace(examples, doubts=tuple(found.doubts))


def for_decoder(
    named: Any, expected: Sequence[Field] | None, kinds: Mapping[str, str]
) -> tuple[dict[Any, Any], dict[str, Field], list[Doubt]]:
    """A table or a mapping as arrays, with the fields and doubts of a table.

    Floats stay numbers, because a decoder's cut serves for a few values as well as categories do,
    and attributions must keep their sum.

    Args:
        expected: The fields that the decoder was fitted to; None if it is being fitted.
    """
    if not containers.is_table(named):
        return dict(containers.columns_of(named)), {}, []
    from pij._inputs import as_fields

    wanted = () if expected is None else None
    return as_fields.read(named, expected or (), kinds, wanted, floats_stay=True)


def warn(examples: Examples, fields: Sequence[Field] = ()) -> None:
    """For a step whose result has no `warnings`: the doubts about its table and these fields."""
    messages = [doubt.message for doubt in examples.doubts] + [field.doubt for field in fields]
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=3)
