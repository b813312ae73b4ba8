"""The partitions' codes as training data for the networks that read them."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from pij._base.types import AnyArray, Tree
from pij._engine.feeding import Window
from pij._inputs.examples import Examples
from pij._inputs.view import View
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge, Partition

_ENOUGH_EXAMPLES = 40_000  # The default networks have too few weights to memorise so many.
_MAX_DRAWS = 8

Views = dict[str, list[View]]


def draw(
    partitions: Sequence[Partition], examples: Examples, enough: int = _ENOUGH_EXAMPLES
) -> dict[str, np.ndarray]:
    """Each code as [seeds, draws, n, ...], where an axis of one stands for all.

    Fewer examples than `enough` get several draws of each noisy code, so that a network cannot
    learn the noise by heart. Draw 0 is that of `encode`, and the only one that is scored.
    """
    first = knowledge.draw_codes(partitions, examples)
    draws = {name: [code] for name, code in first.items()}
    for index in range(1, min(enough // examples.size, _MAX_DRAWS)):
        codes = dict(first)
        for partition in partitions:
            if partition.noisy:
                name = partition.space.name
                codes[name] = partition.encode(examples, codes, index)
                draws[name].append(codes[name])
    return {name: np.stack(codes, axis=1) for name, codes in draws.items()}


def fit_views(known: Knowledge, codes: dict[str, np.ndarray], training: np.ndarray) -> Views:
    """Fits each seed's scaling of each continuous code from `draw` to the training examples."""
    spaces = [partition.space for partition in knowledge.named(known)]  # "Else" has unit scale.
    return {
        space.name: [View.fit([space], {space.name: d[0]}, training) for d in codes[space.name]]
        for space in spaces
        if not space.categories
    }


def standardise(codes: dict[str, np.ndarray], views: Views) -> dict[str, np.ndarray]:
    return codes | {
        name: np.stack(
            [view.standardise({name: d})[0] for view, d in zip(each, codes[name], strict=True)]
        )
        for name, each in views.items()
    }


def pick(
    code: AnyArray | Window, source: AnyArray | int, draw: Array | int, examples: Tree
) -> Tree:
    """Some examples of one seed's code, in NumPy or inside a compiled program."""
    if isinstance(code, Window):  # On x itself, which has neither seeds nor draws.
        return code[examples]
    return code[source % code.shape[0], draw % code.shape[1], examples]
