"""What the user says about how a model is called and how its output is read."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pij._base.checks import check_batch
from pij._base.formatting import either

AUTO, LOGITS, PROBABILITIES = "auto", "logits", "probabilities"
DECISIONS, LABELS, NUMBERS = "decisions", "labels", "numbers"
OUTPUTS = AUTO, LOGITS, PROBABILITIES, DECISIONS, LABELS, NUMBERS
UNREAD = "unread"  # Outputs of any kind, for a caller that wants only a layer. They come as zeros.

Answer = str | int


@dataclasses.dataclass(frozen=True)
class Options:
    """As `pij.intervene` describes them.

    Attributes:
        next_tokens: A tuple of answers, or a mapping of names to such tuples; or a tuple that has
            one of those for each row.
    """

    outputs: str = AUTO
    next_tokens: Any = None
    batch: int | None = None
    threshold: float | None = None
    image: tuple[int, ...] | None = None
    transform: Callable[[Any], Any] | None = None

    @property
    def by_row(self) -> bool:
        """Whether each row has answers of its own."""
        return isinstance(self.next_tokens, tuple) and not isinstance(self.next_tokens[0], Answer)

    def answers(self, row: int) -> tuple[tuple[Answer, ...], ...]:
        """For each class of a language model, the answers that count as it."""
        own = self.next_tokens[row] if self.by_row else self.next_tokens
        return tuple(own.values()) if isinstance(own, Mapping) else tuple((one,) for one in own)

    @property
    def classes(self) -> list[str] | None:
        if self.next_tokens is None:
            return None
        each = self.next_tokens if self.by_row else [self.next_tokens]
        if len({tuple(own) for own in each}) > 1:
            return [f"answer {number}" for number in range(len(each[0]))]
        return [*map(str, each[0])]


def checked(
    outputs: str = AUTO,
    next_tokens: Any = None,
    batch: int | None = None,
    threshold: float | None = None,
    image: Any = None,
    transform: Any = None,
) -> Options:
    check_batch(batch)
    if outputs not in OUTPUTS:
        raise ValueError(f"outputs must be {either([*map(repr, OUTPUTS)])}, not {outputs!r}.")
    if threshold is not None and not (isinstance(threshold, numbers.Real) and 0 < threshold < 1):
        raise ValueError(f"threshold must be a probability between 0 and 1, not {threshold!r}.")
    if image is not None:
        sizes = tuple(image) if isinstance(image, Iterable) else ()
        if len(sizes) != 3 or not all(
            isinstance(n, numbers.Integral) and int(n) > 0 for n in sizes
        ):
            raise ValueError(f"image must be (height, width, channels), not {image!r}.")
        image = tuple(map(int, sizes))
    if transform is not None and not callable(transform):
        raise ValueError("transform must be a function from a Pillow image to the model's input.")
    threshold = None if threshold is None else float(threshold)
    answers = None if next_tokens is None else _all_answers(next_tokens)
    return Options(outputs, answers, batch, threshold, image, transform)


def _is_answer(value: Any) -> bool:
    return (
        isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
    )


def _listed(given: Any) -> tuple[Answer, ...]:
    each = [given] if _is_answer(given) else given
    each = [one.item() if getattr(one, "ndim", 1) == 0 else one for one in each]
    if not each or not all(isinstance(one, Answer) and one != "" for one in each):
        raise ValueError(f"Each answer in next_tokens must be a text or a token's number: {each}.")
    return tuple(each)


def _row_of_answers(given: Any) -> Any:
    own: Any
    if isinstance(given, Mapping):
        own = {str(name): _listed(answers) for name, answers in given.items()}
        every = [one for answers in own.values() for one in {*answers}]
    else:
        own = _listed(given)
        every = [*own]
    if len(own) < 2 or len({*every}) < len(every):
        raise ValueError(f"next_tokens must be two or more different tokens, not {[*every]}.")
    return own


def _all_answers(given: Any) -> Any:
    if isinstance(given, Mapping) or _is_answer(given):
        return _row_of_answers(given)
    given = [*(given.to_numpy() if hasattr(given, "columns") else given)]
    if not given or _is_answer(given[0]):
        return _row_of_answers(given)
    rows = tuple(map(_row_of_answers, given))
    if len({tuple(own) if isinstance(own, Mapping) else len(own) for own in rows}) > 1:
        raise ValueError("Each row of next_tokens must have as many answers, under the same names.")
    return rows
