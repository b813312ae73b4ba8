"""Questions about CLEVR's objects: any AND or XOR of their properties."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from pij.clevr import scenes
from pij.clevr.scenes import WIDTH, Scene

WORDS = {
    "position": ("left", "middle", "right"),
    "colour": tuple(scenes.COLOURS),
    "material": scenes.MATERIALS,
    "shape": tuple(scenes.ROUNDING),
    "size": tuple(scenes.RADII),
}
_PROPERTY_OF = {word: name for name, words in WORDS.items() for word in words}


def properties(scene: Scene) -> dict[str, np.ndarray]:
    """The "position", "colour", "material", "shape" and "size" of each object, as words.

    A position is the "left", "middle" or "right" third of the image.

    Returns:
        Property -> an array with a word for each object.

    Example:
        >>> sorted(pij.clevr.properties(pij.clevr.sample_scene(0)))
        ['colour', 'material', 'position', 'shape', 'size']
    """
    places = {"position": thirds(scenes.numbers(scene, "pixel_coords", (3,))[:, 0])}
    for name in list(WORDS)[1:]:
        places[name] = scenes.labels(scene, name.replace("colour", "color"), WORDS[name])
    return {name: np.array(WORDS[name])[place] for name, place in places.items()}


def thirds(x: np.ndarray) -> np.ndarray:
    """0, 1 or 2, from pixel columns. Those on a border lie in the middle."""
    return 1 - (x < WIDTH / 3) + (x > 2 * WIDTH / 3)


@dataclasses.dataclass(frozen=True)
class Question:
    """A description of an object, such as `Question("small yellow")`.

    Attributes:
        words: Values of `properties`, with spaces between them.
        xor: Whether an odd number of them must be true of the object, and not all.
    """

    words: str
    xor: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.words, str) or not self.words.split():
            raise ValueError(f"A question needs words, like 'green metal', not {self.words!r}.")
        for word in self.words.split():
            if word not in _PROPERTY_OF:
                raise ValueError(f"{word!r} is not one of {list(_PROPERTY_OF)}.")
        if len(set(self.words.split())) < len(self.words.split()):
            raise ValueError(f"{self.words!r} repeats a word.")

    def matches(self, objects: Mapping[str, Any]) -> np.ndarray:
        """Which objects it describes, given their `properties`."""
        words = self.words.split()
        true = np.sum([np.asarray(objects[_PROPERTY_OF[word]]) == word for word in words], axis=0)
        return true % 2 == 1 if self.xor else true == len(words)

    def about(self, *names: str) -> "Question | None":
        """The part of it that concerns these properties, if any does."""
        if unknown := [name for name in names if name not in WORDS]:
            raise ValueError(f"{unknown[0]!r} is not one of {list(WORDS)}.")
        words = [word for word in self.words.split() if _PROPERTY_OF[word] in names]
        return Question(" ".join(words), xor=self.xor) if words else None
