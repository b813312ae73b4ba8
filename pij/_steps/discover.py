"""What else the targets need, found, named and tested with no person in the loop."""

from collections.abc import Mapping, Sequence
from typing import Any

from pij._base.seeds import as_seeds
from pij._discovery.result import Discovery
from pij._inputs.intake import check_aligned


def discover(
    concepts: Any,
    y: Any,
    *,
    rest: Any,
    describe: Any = None,
    candidates: Any = None,
    phrases: Sequence[str] | None = None,
    matcher: str | None = None,
    encoder: Any = None,
    model: Any = None,
    layer: str | None = None,
    tokenizer: Any = None,
    mask: Any = None,
    kinds: Mapping[str, str] | None = None,
    groups: Any = None,
    test: Any = None,
    seed: int = 0,
) -> Discovery:
    """Finds small discrete concepts Z in `rest` that the targets need beyond the named ones.

    Z is a bottleneck of a few binary codes, each linear in `rest` or a cut of one feature. They are
    trained beside the named concepts to lower

        H(y | named concepts, Z)

    for all tasks at once. The search sees 60% of the rows. A concept is kept only if the other 40%
    show that it adds something, and those rows also test its description. If y is errors or losses,
    `slices` has the groups in which the model fails.

    Args:
        concepts: A table or a mapping of what you can already name. It may be empty.
        y: A target with a class or numbers for each row; or a mapping or a table of such tasks,
            whose order does not matter; or the name of a column. A row may lack a task's target.
        rest: Where to look: embeddings, texts, images or their paths, or a table or a mapping of
            those and plain columns. With `model`, whatever that takes.
        describe: Other data about the same rows to word the descriptions in, such as the texts
            behind some embeddings.
        candidates: A table or a mapping of labels that a concept may turn out to be. Some may be
            missing. They have no say in the search.
        phrases: For images, what a concept may turn out to show, such as "a photo at night".
        matcher: The name or folder of the image-text model for those. The default is SigLIP base.
        encoder: For texts and images: the name or folder of a Transformers model, a function from
            a batch of them to vectors, or "none" to use only words and regions. The default is
            all-MiniLM-L6-v2 or DINOv2 small, which is fetched from the Hugging Face Hub.
        model, layer: Look in this layer of your model, as `intervene` takes and names them.
        tokenizer, mask: For that model, as in `intervene`.
        kinds: A column's name, "target" or "rest" -> "categorical", "continuous", "text" or
            "image", in place of the guess.
        groups: A label for each row, or the name of a column. Rows that share a label all search
            or all confirm.
        test: A mask of the rows to confirm on, or the name of a column.
        seed: Of the division of the rows.

    Returns:
        A `Discovery`, whose `concepts` are empty if nothing more could be shown.

    Example:
        The target needs the brightness, which has no label.

        >>> odd, maybe = shape % 2, {"light": bright == 1}
        >>> found = pij.discover({"odd": odd}, odd ^ bright, rest=x, candidates=maybe)
        >>> found.descriptions
        {'found 1': '1 where light is “True”; else 0.'}
        >>> round(found.details["found 1"].nats["target"].value, 2)
        0.69
    """
    # Late, so that `import pij` loads no table code.
    from pij._discovery import arguments, embedding, gather
    from pij._discovery import phrases as matching

    as_seeds([seed])
    tools = embedding.Tools(encoder, model, layer, tokenizer)
    if (model is None) != (layer is None):
        raise ValueError("model= and layer= go together: the layer is where discover looks.")
    if model is None and not (mask is None and tokenizer is None):
        raise ValueError("mask= and tokenizer= are for a model. Pass model= and layer= too.")
    parts = {"concepts": concepts, "rest": rest, "describe": describe, "candidates": candidates}
    check_aligned(y=y, groups=groups, test=test, **parts)
    given = arguments.understand(tools, y, kinds or {}, groups, test, **parts)
    matches = {} if phrases is None else matching.matches(given, phrases, matcher)
    return gather.gather(given, rest, tools, mask, seed, matches)
