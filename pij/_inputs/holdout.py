"""Which rows train, which validate and which test, kept the same from step to step.

Rows are recognised by their content. So a later step on the same rows, on a shuffle of them or on
a subset never scores a row that an earlier step trained on.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pij._base import constants
from pij._base.sampling import blocks
from pij._engine.parallel import in_parallel
from pij._stats.splits import split_groups

TRAIN, VALIDATION, TEST = 0, 1, 2
MIN_ROWS = 10
_UNKNOWN = -1
_ORDER_SEED = 0x70696A  # Unlike any seed that a user's own shuffle is likely to have had.


@dataclasses.dataclass(frozen=True)
class Past:
    """The examples that an earlier step saw, as bytes so that they compare and hash.

    Attributes:
        fields: Names of the fields that identify an example.
        ids: A uint64 hash of each example.
        roles: An int8 role for each.
        groups: An int32 group for each.
        aside: "groups" or "test", each with the column of x that gave it, and so is no input.
    """

    fields: tuple[str, ...]
    ids: bytes = dataclasses.field(repr=False)
    roles: bytes = dataclasses.field(repr=False)
    groups: bytes = dataclasses.field(repr=False)
    aside: tuple[tuple[str, str], ...] = ()


def identify(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row of numeric arrays [n, ...]."""
    rng = np.random.RandomState(_ORDER_SEED)  # This stream is frozen, and checkpoints rely on it.
    ids = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        flat = array.reshape(len(array), -1)
        weights = rng.randint(0, 2**64, flat.shape[1], np.uint64) | np.uint64(1)

        def add(rows: slice, flat: np.ndarray = flat, weights: np.ndarray = weights) -> None:
            bits = flat[rows].astype(np.float32, order="C").view(np.uint32)
            bits ^= bits >> 16
            ids[rows] += np.einsum("ij,j->i", bits, weights)

        in_parallel(add, blocks(flat), threads_a_core=1)
    return ids


def recall(
    history: Sequence[Past],
    values: Mapping[str, np.ndarray],
    ids_of: Callable[[tuple[str, ...]], np.ndarray],
) -> tuple[np.ndarray, np.ndarray | None]:
    """The role that each example had before, and its group if one step saw them all."""
    roles = np.full(len(next(iter(values.values()))), _UNKNOWN, np.int8)
    groups = None
    for past in history:
        ids, old_ids = ids_of(past.fields), np.frombuffer(past.ids, np.uint64)
        old_roles = np.frombuffer(past.roles, np.int8)
        old_groups = np.frombuffer(past.groups, np.int32)
        if np.array_equal(ids, old_ids):
            roles, groups = old_roles.copy(), old_groups
            continue
        if all(values[name].ndim == 1 for name in past.fields):
            continue  # Rows of categories alone recur by chance, so equal does not mean the same.
        distinct, first, inverse = np.unique(old_ids, return_index=True, return_inverse=True)
        earliest = np.full(len(distinct), TEST, np.int8)
        np.minimum.at(earliest, inverse, old_roles)
        at = np.minimum(np.searchsorted(distinct, ids), len(distinct) - 1)
        found = distinct[at] == ids
        if len(distinct) < len(old_ids) / 2:
            # A few values, repeated: only one that was always in one role says anything.
            found &= (np.bincount(inverse, old_roles != earliest[inverse]) == 0)[at]
        roles = np.where(found & (roles == _UNKNOWN), earliest[at], roles)
        if found.all() and groups is None:
            groups = old_groups[first[at]]
    return roles, groups


def divide(
    groups: np.ndarray, test: np.ndarray | None, owner: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """A role for each row. It does not depend on the seeds or on the target.

    Args:
        groups: Index of each row's group, shape [n], with none skipped.
        test: The user's mask of test rows, shape [n], if any.
        owner: The row of each example, shape [examples]. A row of sets has several.
        earlier: What `recall` knows of each example.
    """
    sizes = np.bincount(groups)
    roles = np.full(len(sizes), _UNKNOWN, np.int8)
    seen = earlier != _UNKNOWN
    roles[groups[owner[seen]]] = earlier[seen]
    if np.any(roles[groups[owner[seen]]] != earlier[seen]):
        raise ValueError(
            "An earlier step divided these rows without keeping your groups or sets together. "
            "Pass the same groups= from the first step on."
        )
    if test is not None:
        _impose_test(roles, groups, test)
    _assign_rest(roles, sizes, test_share=constants.HELD_OUT_SHARE if test is None else 0.0)
    for role, name in enumerate(["training", "validation", "test"]):
        if not np.any(roles == role):
            cause = "earlier steps used them otherwise" if seen.any() else "there are too few"
            raise ValueError(
                f"No rows are left for {name}, because {cause}. Give more rows or groups."
            )
    return roles[groups]


def _impose_test(roles: np.ndarray, groups: np.ndarray, test: np.ndarray) -> None:
    held = np.zeros(len(roles), bool)
    held[groups[test]] = True
    if np.any(held[groups] != test):
        raise ValueError("test= divides a group. Put each group wholly in it or wholly out of it.")
    used = int(np.sum(test & np.isin(roles[groups], [TRAIN, VALIDATION])))
    if used:
        raise ValueError(
            f"An earlier step trained on {used:,} of the rows in test=. "
            "Pass the same test= from the first step on."
        )
    roles[~held & (roles == TEST)] = _UNKNOWN
    roles[held] = TEST


def _assign_rest(roles: np.ndarray, sizes: np.ndarray, test_share: float) -> None:
    """Fills the held-out roles up to their shares from the groups that have no role yet."""
    order = np.random.RandomState(_ORDER_SEED).permutation(len(roles))
    free = order[roles[order] == _UNKNOWN]
    rows = sizes[roles != TEST].sum()
    validation_rows = min(
        constants.HELD_OUT_SHARE * rows, max(constants.ENOUGH_VALIDATION_ROWS, 0.02 * rows)
    )
    for role, wanted in [(TEST, test_share * sizes.sum()), (VALIDATION, validation_rows)]:
        wanted -= sizes[roles == role].sum()
        if wanted > 0:
            taken = split_groups(free, sizes, wanted, least=1)
            roles[taken], free = role, free[len(taken) :]
    roles[free] = TRAIN
