"""What a user's own model does when a concept changes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pij._interventions.effects import Edit, Effects


def intervene(
    model: Any,
    x: Any,
    concepts: Any,
    *,
    layers: str | Iterable[str] | None = None,
    edit: Edit | None = None,
    pairs: Any = None,
    positions: Sequence[int] | None = None,
    groups: Any = None,
    test: Any = None,
    kinds: Mapping[str, str] | None = None,
    mask: Any = None,
    tokenizer: Any = None,
    next_tokens: Iterable[str | int] | None = None,
    outputs: str = "auto",
    rows: int | None = None,
    batch: int | None = None,
    seed: int = 0,
) -> Effects:
    """Changes each concept in turn, holds the rest, and runs your model.

    With f the model and x' the input x with another value of one concept,

        flips = P(argmax f(x') ≠ argmax f(x))    and    nats = E JS(f(x), f(x')).

    Where `edit` or `pairs` gives x', these are measured. Otherwise they are estimated from the
    labels, by a swap inside the model that checks itself. The model is left as it was.

    Args:
        model: A PyTorch module, a Transformers model or pipeline, a Flax NNX module or a bound
            Linen one, a scikit-learn classifier, or a function from a batch to logits.
        x: What it takes: an array, a frame, a list of texts, or a mapping of its arguments.
        concepts: A table or a mapping, with a category or a number for each row. Some may be
            missing. Name everything that you know to go with a concept, or it changes too.
        layers: Names, as `named_modules()` gives them, or "all" for the model's main blocks.
        edit: `edit(x, name, values)` gives x with that concept set to `values`, or None if it
            cannot edit that one. It gets a copy of all the rows, once for each concept.
        pairs: Row numbers [m, 2]: an example, and its edit in one concept.
        positions: The tokens to patch one by one, for edits and pairs. The default is the first
            32 and the last, and `[]` is none.
        groups: For each row, what it shares with others, such as a person or a template; or the
            name of a column of `concepts` or `x`.
        test: A mask of rows, or the name of such a column. The effects are then those in these
            rows, and swaps and probes are fitted to the others.
        kinds: Concept -> "categorical" or "continuous", in place of the guess.
        mask: True at the real tokens of padded sequences, [rows, tokens]. An "attention_mask"
            in x serves too.
        tokenizer: For a Transformers model, if not the one saved with it.
        next_tokens: For a language model, the tokens whose odds against each other are its output.
        outputs: "probabilities" if the model gives those. "logits" turns off the check for them.
        rows: How many rows each swap or patch is run on. The default is 2,000, or 300 for texts
            and mappings.
        batch: How many rows go through the model at once. The default suits a CPU.
        seed: Of the rows that are drawn, and of their new values.

    Returns:
        An `Effects`. What the data cannot tell is NaN there, and a warning says why.

    Example:
        This model reads only the brightness, which goes with the shape.

        >>> rng = np.random.default_rng(1)
        >>> round_ = rng.random(2000) < 0.5
        >>> light = round_ ^ (rng.random(2000) < 0.1)
        >>> inputs = np.stack([round_, light], axis=1) + 0.1 * rng.normal(size=(2000, 2))
        >>> def model(batch):
        ...     return 20 * batch[:, 1] - 10
        >>> pij.intervene(model, inputs, {"round": round_, "light": light}).verdicts
        {'round': 'unused', 'light': 'used'}
    """
    # Late, so that `import pij` loads no table code.
    from pij._inputs.intake import check_aligned
    from pij._interventions import gather, labels
    from pij._models import adapt

    request = gather.Request(layers, edit, pairs, positions, mask, rows, seed)
    adapted = adapt.adapt(model, adapt.options(outputs, next_tokens, batch), tokenizer)
    check_aligned(x=x, concepts=concepts, groups=groups, test=test, mask=mask)
    return gather.gather(adapted, x, labels.read(concepts, kinds, groups, test, x), request)
