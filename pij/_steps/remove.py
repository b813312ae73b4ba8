"""Taking a concept out of a user's own model."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pij._base.checks import check_steps
from pij._interventions.effects import Edit
from pij._removal.fix import Fix


def remove(
    model: Any,
    x: Any,
    concepts: Any,
    names: str | Iterable[str],
    *,
    y: Any = None,
    layer: str | Iterable[str] | None = None,
    edit: Edit | None = None,
    pairs: Any = None,
    fold: bool = False,
    steps: int | None = None,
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
) -> Fix:
    """Makes a copy of your model that does not rely on a concept, and tests that it does not.

    One layer's output h becomes h + h R W + b, where R and W have low rank. Half of the rows train
    that edit, a fifth choose its layer and size, and the rest test it with `pij.intervene`. The
    arguments that are not listed here are as they are there.

    Args:
        model: A PyTorch module, a Transformers model or pipeline, a Flax NNX module or a bound
            Linen one. It is left as it was.
        concepts: Those to remove, and any that go with them and must stay. Some labels may be
            missing.
        names: The concept to remove, or several.
        y: Each row's right class, by its name or its place; or its number; or the name of a column
            of `concepts`. Without it, the fixed model imitates the original with the concept's
            effect averaged out.
        layer: The layer to edit, or some to choose among. The default is four, from first to last.
        edit, pairs: Edits of the concept, which must leave the right answer as it is unless `y`
            gives both of a pair their own. They make the best fix, and can prove it.
        fold: Choose only among linear layers and convolutions, whose weights can include the edit.
        steps: Of training. The default is 300, or 160 for texts, large rows and large models.
        test: The rows to test on. The others train and choose the edit.

    Returns:
        A `Fix`, whose `model` is called as the original is.

    Example:
        This network adds up both inputs, though only the first bears on the answer.

        >>> from flax import nnx
        >>> rng = np.random.default_rng(0)
        >>> round_ = rng.random(3000) < 0.5
        >>> light = round_ ^ (rng.random(3000) < 0.2)
        >>> inputs = np.stack([round_, light], axis=1) + 0.1 * rng.normal(size=(3000, 2))
        >>> hidden, last = (nnx.Linear(2, size, rngs=nnx.Rngs(0)) for size in (2, 1))
        >>> hidden.kernel[...], last.kernel[...] = np.eye(2), np.array([[4.0], [6.0]])
        >>> last.bias[...] -= 5
        >>> model = nnx.Sequential(hidden, last)
        >>> fix = pij.remove(model, inputs, {"light": light}, "light", y=round_)
        >>> [round(fix.worst_group[when].value) for when in ("before", "after")]
        [0, 1]
    """
    # Late, so that `import pij` loads no table code.
    from pij._inputs.intake import check_aligned
    from pij._interventions.gather import Request
    from pij._models import adapt, options
    from pij._removal import gather

    if steps is not None:
        check_steps(steps)
    request = Request(None, edit, pairs, None, None, groups, test, kinds, mask, rows, seed)
    chosen = options.checked(outputs, next_tokens, batch, threshold, image, transform)
    check_aligned(x=x, concepts=concepts, y=y, pairs=pairs, groups=groups, test=test, mask=mask)

    def read(one: Any) -> Any:
        return adapt.adapt(one, chosen, tokenizer)

    settings = gather.Settings(names, y, layer, fold, steps)
    return gather.gather(read, model, x, concepts, settings, request)
