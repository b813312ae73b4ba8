"""What a user's own model does when a concept changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
    positions: Sequence[int] | Mapping[str, Any] | None = None,
    rank: int | None = None,
    by: Any = None,
    groups: Any = None,
    test: Any = None,
    kinds: Mapping[str, str] | None = None,
    mask: Any = None,
    tokenizer: Any = None,
    next_tokens: Any = None,
    outputs: str = "auto",
    threshold: float | None = None,
    image: tuple[int, int, int] | None = None,
    transform: Callable[[Any], Any] | None = None,
    rows: int | None = None,
    batch: int | None = None,
    seed: int = 0,
) -> Effects:
    """Changes each concept in turn, holds the rest, and runs your model.

    With f the model, d its decision, and x' the input x with another value of one concept,

        flips = P(d(x') ≠ d(x))    and    nats = E JS(f(x), f(x')).

    Where `edit`, `pairs` or a column of x gives x', these are measured. Otherwise they are
    estimated from the labels, by a swap inside the model that checks itself. What pij reads from
    the model is first compared with the model's own call. The model is left as it was.

    Args:
        model: A fitted estimator with `predict`, a PyTorch module, a Transformers model or
            pipeline, a Flax NNX module or a bound Linen one, or a function of a batch.
        x: What it takes: an array, a frame, or a mapping of its arguments; texts, pairs of texts
            or chats; Pillow images or their paths; or a PyTorch `Dataset` or `DataLoader`.
        concepts: A table or a mapping, with a category or a number for each row. Some may be
            missing. Name everything that you know to go with a concept, or it changes too.
        layers: Names, as `named_modules()` gives them, or "all" for the model's main blocks.
            For a Transformers model with edits or pairs, also "heads", "branches" or "blocks", or
            a list of those. They are screened by gradients, and the leaders patched exactly.
        edit: `edit(x, name, values)` gives x with that concept set to `values`, or None if it
            cannot edit that one. It gets a copy of all the rows, once for each value. For paths
            and datasets it gets a batch. If it has an argument `rows`, that gets their numbers.
        pairs: Row numbers [m, 2]: an example, and its edit in one concept. Or a label for each
            row, or a column's name, where rows with one label are edits of one another.
        positions: The tokens to patch one by one, for edits and pairs. The default is the first
            32 and the last, and `[]` is all the tokens at once. Or a mapping of names to each row's
            span of characters, as (start, end) or None.
        rank: In each of `layers`, learn a subspace of so many directions that carries the concept.
        by: Subgroups to give the figures within: a table or a mapping, or the names of columns of
            `concepts` or `x`. A number with many values is cut at its quartiles.
        groups: For each row, what it shares with others, such as a person or a template; or the
            name of a column of `concepts` or `x`.
        test: A mask of rows, or the name of such a column. The effects are then those in these
            rows, and swaps and probes are fitted to the others.
        kinds: Concept -> "categorical" or "continuous", in place of the guess.
        mask: True at the real tokens of padded sequences, [rows, tokens]. An "attention_mask"
            in x serves too.
        tokenizer: For a Transformers model, if not the one saved with it.
        next_tokens: For a language model, the answers whose odds against each other are its
            output, as in [" is", " are"]; or a mapping of names to sets of answers; or a list with
            one of those for each row. An answer may be several tokens long.
        outputs: What the model gives, if it does not say: "logits", which is the default;
            "probabilities"; "decisions"; "numbers"; or "labels", for several yes-or-no outputs.
        threshold: The probability above which the second of two classes, or a label, is decided.
            The default is the model's own `predict`, or else a half.
        image: (height, width, channels), if the rows of x are flattened pictures.
        transform: From a Pillow image to the model's input, if the model has none of its own.
        rows: How many rows each swap or patch is run on. The default is 2,000, or 300 for texts,
            mappings and streamed rows. If it is given, four times as many are edited.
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
    from pij._interventions import gather
    from pij._models import adapt, options

    request = gather.Request(
        layers, edit, pairs, positions, by, groups, test, kinds, mask, rows, seed, rank
    )
    chosen = options.checked(outputs, next_tokens, batch, threshold, image, transform)
    check_aligned(x=x, concepts=concepts, by=by, pairs=pairs, groups=groups, test=test, mask=mask)
    return gather.gather(adapt.adapt(model, chosen, tokenizer), x, concepts, request)
