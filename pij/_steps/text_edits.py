"""Edits of texts: words that stand for one another, and sentences from templates."""

import functools
import itertools
import math
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pij._interventions.effects import Edit

if TYPE_CHECKING:
    import pandas as pd

MAX_TEXTS, MAX_PAIRS = 200_000, 5_000_000
_UNSPACED = "CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR"
_SENTENCE_START = re.compile(r"(?:^|[.!?]\s|\n)[\s\"'“‘(]*\Z")


def substitutions(words: Mapping[str, Mapping[Any, str | Sequence[str]]]) -> Edit:
    """An `edit` for `intervene`, which gives texts another value of a concept by replacing words.

    Every word of another value becomes the word at the same place in the new value's list. Only
    whole words are replaced, longest first, and each keeps its letter case. A word that is listed
    with a capital is a name, so "Will" is not "will". One that is listed twice goes by its first
    place. No grammar is mended, so list "a man" and "an actress" where the article changes.

    Args:
        words: Concept -> each of its values -> a word or phrase, or a list of them.

    Returns:
        A function for texts, pairs of texts, chats, and tables of texts.

    Example:
        >>> edit = pij.substitutions({"gender": {"m": ["he", "his"], "f": ["she", "her"]}})
        >>> edit(["He lost the key. HIS key!"], "gender", ["f"])
        ['She lost the key. HER key!']
    """
    if not isinstance(words, Mapping) or not all(isinstance(v, Mapping) for v in words.values()):
        raise ValueError(
            'Give the words of each concept, as in {"gender": {"m": "he", "f": "she"}}.'
        )
    replacers = {str(name): _Replacer(str(name), lists) for name, lists in words.items()}

    def edit(x: Any, name: str, values: Iterable[Any]) -> Any:
        from pij._models import frames  # Late, so that `import pij` loads no table code.

        if name not in replacers:
            return None
        replace = replacers[name]
        if not (columns := frames.columns(x)):
            return [replace(item, value) for item, value in zip(x, values, strict=True)]
        for label, cells in columns.items():
            each = [replace(cell, value) for cell, value in zip(cells, values, strict=True)]
            if cells.dtype.kind not in "fiubM":
                x = frames.with_columns(x, {label: type(cells)(each)})
        return x

    return edit


class _Replacer:
    def __init__(self, name: str, lists: Mapping[Any, str | Sequence[str]]) -> None:
        self._name = name
        self._lists = {k: [own] if isinstance(own, str) else [*own] for k, own in lists.items()}
        every = [word for own in self._lists.values() for word in own]
        if not every or not all(isinstance(word, str) and word.strip() for word in every):
            raise ValueError(f"The words of '{name}' must be texts, and none may be empty.")
        if len(self._lists) < 2 or len({*map(len, self._lists.values())}) > 1:
            raise ValueError(
                f"'{name}' needs two or more values with as many words each, since a word becomes "
                "the one at its place in another list."
            )
        self._places: dict[str, int] = {}
        for own in self._lists.values():
            for place, word in enumerate(own):
                self._places.setdefault(word, place)
        self._words = sorted(self._places, key=len, reverse=True)
        self._pattern = re.compile("|".join(f"({_pattern(word)})" for word in self._words))

    def __call__(self, item: Any, value: Any) -> Any:
        if isinstance(item, Mapping):
            return {k: part if k == "role" else self(part, value) for k, part in item.items()}
        if isinstance(item, list | tuple):
            return type(item)(self(part, value) for part in item)
        if not isinstance(item, str):
            return item
        spelt = (own for key, own in self._lists.items() if key == value or str(key) == str(value))
        if (new := next(spelt, None)) is None:
            raise ValueError(
                f"'{self._name}' has the value '{value}', and no words are given for it."
            )
        return self._pattern.sub(functools.partial(self._replacement, new), item)

    def _replacement(self, new: list[str], match: re.Match[str]) -> str:
        found, listed = match[0], self._words[(match.lastindex or 1) - 1]
        if listed in new:
            return found
        word, before = new[self._places[listed]], match.string[: match.start()]
        if found.isupper() and not listed.isupper() and len(found) > 1:
            return word.upper()
        starts = found[0].isupper() and (listed[0].islower() or _SENTENCE_START.search(before))
        return word[0].upper() + word[1:] if starts else word


@functools.cache
def _letter() -> str:
    """A pattern for any part of a word. `\\w` lacks the accents and vowel signs that combine."""
    marks = (chr(code) for code in range(0x10000) if unicodedata.category(chr(code))[0] == "M")
    return rf"[\w{''.join(marks)}]"


def _pattern(word: str) -> str:
    def spelt(text: str) -> str:
        return r"\s+".join(map(re.escape, text.split()))

    def has_border(letter: str) -> bool:
        return not unicodedata.name(letter, "").startswith(_UNSPACED)

    forms = {word, word.upper(), word[0].upper() + word[1:]}
    body = f"(?i:{spelt(word)})" if word == word.lower() else f"(?:{'|'.join(map(spelt, forms))})"
    start = f"(?<!{_letter()})" if has_border(word[0]) else ""
    return start + body + (f"(?!{_letter()})" if has_border(word[-1]) else "")


def templates(
    template: str | Sequence[str], /, **slots: Iterable[Any]
) -> tuple[list[str], "pd.DataFrame", np.ndarray]:
    """Every way to fill the slots of some templates, ready for `intervene`.

    Args:
        template: A text with slots in braces, or several with the same slots.
        slots: The values of each. A slot with two or more is a concept.

    Returns:
        The texts; a frame of their concepts; and the pairs of rows that differ in one slot.

    Example:
        >>> texts, concepts, pairs = pij.templates("{who} is ill.", who=["He", "She"])
        >>> texts, concepts["who"].tolist(), pairs.tolist()
        (['He is ill.', 'She is ill.'], ['He', 'She'], [[0, 1]])
    """
    import pandas as pd  # Late, so that `import pij` loads no table code.

    frames = [template] if isinstance(template, str) else [*template]
    values = {name: [own] if isinstance(own, str) else [*own] for name, own in slots.items()}
    for frame in frames:
        found = {name for _, name, _, _ in string.Formatter().parse(frame) if name is not None}
        if found != {*values}:
            raise ValueError(f"{frame!r} has the slots {sorted(found)}, and not {sorted(values)}.")
    for name, own in values.items():
        if not own or len({*map(str, own)}) < len(own):
            raise ValueError(f"The slot '{name}' needs values, and each only once.")
    shape = len(frames), *map(len, values.values())
    count = math.prod(shape)
    if not (paired := count * sum(size - 1 for size in shape[1:]) // 2):
        raise ValueError("Give a template, and two or more values for one of its slots.")
    if count > MAX_TEXTS or paired > MAX_PAIRS:
        raise ValueError(
            f"That is {count:,} texts in {paired:,} pairs; the limits are {MAX_TEXTS:,} and "
            f"{MAX_PAIRS:,}. Give fewer values."
        )
    filled = itertools.product(frames, *values.values())
    texts = [frame.format_map(dict(zip(values, own, strict=True))) for frame, *own in filled]
    rows, concepts, pairs = np.arange(count).reshape(shape), {}, []
    for axis, (name, own) in enumerate(values.items(), 1):
        if len(own) > 1:
            cells = pd.Series(own).iloc[np.indices(shape)[axis].ravel()].reset_index(drop=True)
            concepts[name] = cells if cells.dtype.kind in "fiu" else cells.astype("category")
            ends = np.stack(np.triu_indices(len(own), 1), axis=1)
            pairs.append(np.moveaxis(rows, axis, -1)[..., ends].reshape(-1, 2))
    return texts, pd.DataFrame(concepts), np.concatenate(pairs)
