"""From x to the partitions' codes, and back."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pij._base.types import ELSE, Data, Tree
from pij._engine import runs
from pij._inputs.examples import BARE, check_rows
from pij._inputs.fields import as_array, check_finite
from pij._partitions import knowledge
from pij._partitions.knowledge import Given, Knowledge


def encode(known: Knowledge, x: Data, *, mask: ArrayLike | None = None) -> dict[str, np.ndarray]:
    """A sample of each partition's code, [seeds, n, width]. Categories are one-hot.

    The noise comes from the seed, the partition and the row's position, so the same call gives the
    same codes, before or after any later step. With `mask`, the shape is
    [seeds, n, objects, ..., width], with zeros in the empty slots.

    Returns:
        Partition -> its code.

    Example:
        >>> pij.encode(known, x)["shape"].shape
        (1, 3000, 4)
    """
    knowledge.check(known, "encode")
    examples = knowledge.take(known, x, mask=mask, wanted=None)
    codes = {}
    for name, code in knowledge.draw_codes(known._partitions, examples).items():
        space = known.partitions[name].space
        if space.categories:
            code = code[..., None] == np.arange(space.width)
        code = np.broadcast_to(code, (len(known.seeds), *code.shape[1:]))
        codes[name] = examples.pad(code.astype(np.result_type(code.dtype, np.float32)))
    return codes


def decode(known: Knowledge, codes: Mapping[str, ArrayLike], *, mix: bool = False) -> Tree:
    """Rebuilds x from codes like those of `encode`, which you may have edited.

    The code of a category is taken to mean its largest entry. With `mix` a named one goes to the
    decoder as it is, so that half red and half blue asks for a colour that it has never seen.

    Returns:
        An array [seeds, n, ...], or a mapping of such arrays if x is a mapping.

    Example:
        >>> rebuilt = pij.decode(known, pij.encode(known, x))
        >>> print(np.mean((rebuilt - x) ** 2) < 0.05 * x.var())
        True
    """
    knowledge.check(known, "decode")
    if ELSE not in known.names:
        raise ValueError(
            "pij.decode needs the decoder that comes with 'else'. Call pij.split first."
        )
    if not isinstance(codes, Mapping) or set(codes) != set(known.names):
        raise ValueError(f"codes must map exactly these names to arrays: {list(known.names)}.")
    checked = {name: _check_code(known, name, codes[name]) for name in known.names}
    rows = checked[ELSE].shape[1:-1]
    flat, given = {}, {}
    for name, code in checked.items():
        check_rows(f"The code '{name}'", code[0, ..., 0].size, "'else'", int(np.prod(rows)))
        partition = known.partitions[name]
        if isinstance(partition, Given):
            given[name] = partition.space.decode(code)
        code = code.reshape(len(code), -1, code.shape[-1])
        if partition.space.categories:
            mixed = mix and name != ELSE
            code = code.astype(np.float32) if mixed else code.argmax(axis=-1).astype(np.int32)
        flat[name] = code
    rest = known.partitions[ELSE]
    x = runs.take(rest.view, 0).restore(rest.rebuild(flat).reshape(len(known.seeds), *rows, -1))
    return x[BARE] if knowledge.is_bare(known) else given | x


def _check_code(known: Knowledge, name: str, values: ArrayLike) -> np.ndarray:
    code = as_array(name, values)
    seeds, width = len(known.seeds), known.partitions[name].space.width
    if code.dtype.kind == "U" or code.ndim < 3 or (len(code), code.shape[-1]) != (seeds, width):
        raise ValueError(
            f"The code '{name}' must be numbers of shape [{seeds} seeds, rows, {width}], "
            f"not {list(code.shape)}."
        )
    check_finite(name, code.swapaxes(0, 1))
    return code
