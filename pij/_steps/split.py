"""Splitting off "else", and naming what a task drew from it (He and Toyoizumi, Sec. 3 and 4.2)."""

import dataclasses
import warnings
from collections.abc import Mapping

import flax.linen as nn
import numpy as np
from numpy.typing import ArrayLike

from pij._base import constants
from pij._base.seeds import place_of
from pij._base.types import ELSE, Data
from pij._engine import runs
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._inputs.examples import Examples, Rows
from pij._inputs.holdout import TRAIN
from pij._partitions import code_samples, knowledge, probes
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Promoted, Recipe, extend, split_again, with_rest
from pij._readings.reading import Reading, predictor_of
from pij.channels import Channel

_GONE = 0.05  # Nats: half of the leak that He and Toyoizumi accept.
_MORE_SPLITS, _PRICE_RISE = 2, 4.0


def split(
    known: Knowledge,
    x: Data,
    *,
    gamma: float | None = None,
    adversary: float | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | None = None,
    hidden: int | None = None,
    network: nn.Module | None = None,
    decoder: nn.Module | None = None,
    conditional: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Knowledge:
    """Adds the partition "else": the least that the others need beside them to rebuild `x`.

    An auto-encoder gets the named codes for free, and minimises (He and Toyoizumi, Eq. 5)

        share of x's variance lost + γ × (nats in "else" + adversary × nats of named codes in it).

    Fields of `x` that are partitions themselves are left out. An earlier "else" is replaced.

    Args:
        known: At least one named partition.
        x: An array [n, ...], a mapping of named arrays, or a table.
        gamma: Weight of the rate against the share of x's variance that is lost. Lower keeps more
            of x and leaks more. The default is set from the spectrum of x.
        adversary: The extra price of a leaked nat, in units of `gamma`. The default is 6, and 0
            gives the paper's loss.
        steps: Training steps.
        learning_rate: Its peak. The default, 0.005, is too high for deep networks of your own.
        channel: The code. The default is Gaussian, with up to 32 units.
        hidden: Units in each hidden layer of the auto-encoder. The default is 256 for an `x` of
            over 64 numbers, and otherwise 128. Fewer train faster.
        network: A Flax module from a batch of standardised x to features.
        decoder: A Flax module from features [batch, 256] to standardised x.
        conditional: False hides the named codes from the auto-encoder, so that "else" holds them
            too. That is the control for the split itself (Sec. 8.7).
        kinds: "categorical", "continuous" or "pixels" for any field, in place of a guess.
        groups: A label for each row, or the name of a column of `x`. Rows that share a label are
            all trained on or all held out.
        test: A mask of the test rows, or the name of a column of `x`.
        mask: For sets of objects, which slots of [n, objects, ...] are real.

    Returns:
        `known` with "else", and with the decoder that `decode` uses.

    Example:
        >>> pij.split(named, x, steps=700).names
        ('shape', 'else')
    """
    knowledge.check(known, "split")
    choices = gamma, steps, channel, network, decoder, learning_rate, adversary, bool(conditional)
    recipe = Recipe(*choices, hidden)
    examples = knowledge.take(known, x, kinds=kinds, mask=mask, groups=groups, test=test)
    intake.warn(examples, [f for f in examples.fields.values() if f not in known._fields])
    rows = example_inputs.divide(examples, known._history)
    return extend(known, None, examples, rows, recipe)


def promote(
    known: Knowledge,
    reading: Reading,
    name: str,
    x: Data,
    *,
    seed: int | None = None,
    gamma: float | None = None,
    adversary: float | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | None = None,
    network: nn.Module | None = None,
    decoder: nn.Module | None = None,
    groups: ArrayLike | str | None = None,
    test: ArrayLike | str | None = None,
    mask: ArrayLike | None = None,
) -> Knowledge:
    """Makes what `reading` drew from "else" a partition of its own, and splits again.

    A probe then looks for the promoted concepts in the new "else". While it finds over 0.05 nats of
    one, the split is repeated with four times the `adversary`, at most twice. If that fails, it
    warns.

    The options are those of `split`, and default to what the last split was given. A reading with
    more seeds than its one-seed `known` gives knowledge with the reading's seeds.

    Args:
        known: The partitions that `reading` read.
        reading: From `interpret`.
        name: Of the new partition.
        x: An array [n, ...], a mapping of named arrays, or a table.
        seed: One of the reading's seeds, to go on with that one alone.

    Returns:
        `known` with the new partition, whose code is `reading.codes["else"]`, and a new "else".

    Example:
        >>> pij.promote(known, reading, "bright", x, steps=100).names
        ('shape', 'bright', 'else')
    """
    knowledge.check(known, "promote")
    if ELSE not in known.names:
        raise ValueError(
            "pij.promote names part of 'else', and there is none. "
            "Call pij.split, then pij.interpret."
        )
    if not isinstance(reading, Reading):
        raise ValueError(f"pij.promote takes a Reading from pij.interpret, not {type(reading)}.")
    knowledge.check_name(known, name)
    if knowledge.fingerprint(reading.known) != knowledge.fingerprint(known):
        raise ValueError(
            "This reading came from other partitions. Call pij.interpret on this Knowledge, and "
            "promote that reading."
        )
    given = Recipe(gamma, steps, channel, network, decoder, learning_rate, adversary)
    changes = {k: v for k, v in vars(given).items() if v is not None and k != "conditional"}
    recipe = dataclasses.replace(known.partitions[ELSE].recipe, **changes)
    # The concept was trained on the reading's rows, so their roles bind later steps too.
    history = reading._record.history
    examples = knowledge.take(known, x, mask=mask, groups=groups, test=test, history=history)
    rows = example_inputs.divide(examples, history)
    places = [*range(len(reading.seeds))] if seed is None else [place_of(seed, reading.seeds)]
    empty = [reading.seeds[place] for place in places if reading.nats[ELSE][place] < 1e-3]
    if empty:
        warnings.warn(
            f"The task drew nothing from 'else' in seeds {empty}, so '{name}' is empty there.",
            stacklevel=2,
        )

    known = knowledge.for_seeds(known, reading.seeds)
    source = reading._record.rest or known.partitions[ELSE]
    promoted = runs.take(Promoted(name, source, predictor_of(reading).concept(ELSE)), places)
    known = knowledge.select(known, places)
    known = extend(known.replace(_history=history), promoted, examples, rows, recipe)
    return _confirmed(known, examples, rows) if recipe.conditional else known


def _confirmed(known: Knowledge, examples: Examples, rows: Rows) -> Knowledge:
    """Splits again, at a higher price for a leak, while "else" holds a promoted concept."""
    rest = known.partitions[ELSE]
    price = constants.ADVERSARY_WEIGHT if rest.recipe.adversary is None else rest.recipe.adversary
    left = _left_in_else(known, examples, rows)
    for _ in range(_MORE_SPLITS if price else 0):
        if (left <= _GONE).all():
            break
        price *= _PRICE_RISE
        again = split_again(
            known, examples, rows, dataclasses.replace(rest.recipe, adversary=price)
        )
        now = _left_in_else(with_rest(known, again, known.seeds), examples, rows)
        better = (left > _GONE) & (now < left)
        rest = runs.where(better, again, rest)
        left = np.where(better, now, left)
    if (left > _GONE).any():
        warnings.warn(
            f"'else' still holds up to {left.max():.2f} nats of a promoted concept, in seeds "
            f"{np.compress(left > _GONE, known.seeds).tolist()}, so a later task can draw it from "
            "there. Try more steps= or a higher gamma=.",
            stacklevel=3,
        )
    return with_rest(known, rest, known.seeds)


def _left_in_else(known: Knowledge, examples: Examples, rows: Rows) -> np.ndarray:
    """For each seed, the most nats of any promoted concept that a probe clearly finds in "else"."""
    rows, codes = rows.per_example(examples), code_samples.draw(known._partitions, examples)
    codes = code_samples.standardise(codes, code_samples.fit_views(known, codes, rows.of(TRAIN)))
    promoted = [name for name, each in known.partitions.items() if isinstance(each, Promoted)]
    found = probes.dependence(known, codes, rows, probes.quick_schedule(known), promoted).leak
    return np.max([leak.mean * leak.exceeds(0) for leak in found.values()], axis=0)
