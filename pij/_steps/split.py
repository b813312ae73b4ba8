"""Splitting off "else": what the named partitions leave of x (He and Toyoizumi, Sec. 4.2)."""

from collections.abc import Mapping

import flax.linen as nn
from numpy.typing import ArrayLike

from pij._base.types import Data
from pij._inputs import examples as example_inputs
from pij._inputs import intake
from pij._partitions import knowledge
from pij._partitions.knowledge import Knowledge
from pij._partitions.rest import Recipe, extend
from pij.channels import Channel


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
