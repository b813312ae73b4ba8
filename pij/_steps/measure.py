"""The loop in one call, for concepts that are already arrays."""

from collections.abc import Iterable, Mapping, Sequence

import flax.linen as nn
from numpy.typing import ArrayLike

from pij._base.types import Data
from pij._inputs import containers, intake
from pij._inputs.multiple_choice import MultipleChoice
from pij._partitions import knowledge
from pij._readings.reading import Reading
from pij._solvers.settings import Settings
from pij._steps.read import read_concepts
from pij.channels import Channel


def measure(
    concepts: Mapping[str, ArrayLike],
    y: ArrayLike | MultipleChoice,
    *,
    rest: Data | None = None,
    seeds: int | Iterable[int] = 5,
    solver: str = "auto",
    gamma: float | Sequence[float] | None = None,
    tolerance: float | None = None,
    sharpen: bool = True,
    steps: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    channel: Channel | Mapping[str, Channel] | None = None,
    network: nn.Module | Mapping[str, nn.Module] | None = None,
    head: nn.Module | None = None,
    auxiliary: bool = False,
    raw_check: bool = True,
    kinds: Mapping[str, str] | None = None,
    groups: ArrayLike | None = None,
    test: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Reading:
    """Measures how much `y` relies on each concept, and the nats of it that `y` must know.

    It takes the other options of `interpret`. With the network solver it is `start`, `give` for
    each concept, `split` if there is a `rest`, and `interpret`, except that the split keeps any
    faint direction of `rest` that `y` needs. To control the split, make those calls yourself.

    If `concepts` or `rest` is a table, of pandas, Polars, Arrow or Hugging Face, the columns are
    understood as `pij interpret` understands a file's, and `y`, `groups` and `test` may name
    columns.

    Args:
        concepts: Name -> array [n, ...]. Each is a partition.
        y: Classes [n], numbers [n, ...], or a `MultipleChoice` among the rows.
        rest: An array [n, ...] such as embeddings, or a mapping of named arrays. What the concepts
            leave of it becomes the partition "else".
        seeds: A count, or a list of seeds. Counting has no randomness, so its seeds all agree.
        solver: "counting" trains no network and compiles nothing. It takes categories and single
            numbers, with no `rest`, sets or multiple choice, and for classes its default
            `tolerance` is 0.
            "network" takes anything. "auto" counts where it can, unless `steps`, `batch`,
            `learning_rate`, `channel`, `network` or `head` is given.

    Returns:
        A `Reading`, as `interpret` defines it.

    Example:
        >>> odd = shape % 2
        >>> xor = pij.measure({"odd": odd, "bright": bright}, odd ^ bright, seeds=1)
        >>> one = xor.reliance["odd"]
        >>> one.verdict, round(one.alone.value, 2), round(one.unique.value, 2)
        ('used', 0.0, 0.69)
        >>> xor.nats["odd"].round(2), xor.nats["bright"].round(2)
        (array([0.69]), array([0.69]))
    """
    settings = Settings(
        solver=solver,
        gamma=gamma,
        tolerance=tolerance,
        sharpen=sharpen,
        steps=steps,
        batch=batch,
        learning_rate=learning_rate,
        channel=channel,
        network=network,
        head=head,
        auxiliary=auxiliary,
        raw_check=raw_check,
    )
    known = knowledge.start(seeds)
    intake.check_aligned(concepts=concepts, rest=rest, y=y, groups=groups, test=test, mask=mask)
    if not (containers.is_table(concepts) or containers.is_table(rest)):
        return read_concepts(concepts, y, rest, known, settings, kinds, groups, test, mask)
    if mask is not None:
        raise ValueError("mask= is for arrays of sets. A table has one example in each row.")
    if isinstance(y, MultipleChoice):
        raise ValueError("MultipleChoice is for arrays. Give a mapping of the table's columns.")
    # Late, so that `import pij` loads no table code.
    from pij._inputs import frames
    from pij._steps.measure_table import measure_table

    return measure_table(frames.understand(concepts, y, rest, kinds, groups, test), known, settings)
