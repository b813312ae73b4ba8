"""The partitions' codes as training data for the networks that read them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pij.inputs.examples import Examples
from pij.inputs.fields import Field
from pij.inputs.view import View
from pij.progressive import knowledge
from pij.progressive.knowledge import ELSE, Knowledge, Partition

_ENOUGH_EXAMPLES = 40_000
_MAX_DRAWS = 8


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


def standardised(
    known: Knowledge, examples: Examples, training: np.ndarray, enough: int = _ENOUGH_EXAMPLES
) -> dict[str, np.ndarray]:
    """`draw`, with each continuous code standardised on the training examples."""
    return {
        name: _standardise(known.partitions[name].space, code, training)
        for name, code in draw(known._partitions, examples, enough).items()
    }


def _standardise(space: Field, code: np.ndarray, training: np.ndarray) -> np.ndarray:
    if space.name == ELSE or space.categories:  # A channel's output has unit scale already.
        return code

    def one(draws: np.ndarray) -> np.ndarray:
        view = View.fit([space], {space.name: draws[0]}, training)
        return view.standardise({space.name: draws})[0]

    return for_each_seed(one, code)


def for_each_seed(function: Callable[[np.ndarray], np.ndarray], code: np.ndarray) -> np.ndarray:
    return np.stack([function(draws) for draws in code])


def pick(code: Any, source: Any, draw: Any, examples: Any) -> Any:
    """Some examples of one seed's code, in NumPy or inside a compiled program."""
    return code[source % code.shape[0], draw % code.shape[1], examples]
