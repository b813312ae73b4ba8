"""Sentences from templates, whose concepts go together and can be edited exactly."""

import dataclasses
from typing import Any

import numpy as np

_SUBJECTS = (
    ("He", "The man", "My brother", "My father", "The boy", "Her husband"),
    ("She", "The woman", "My sister", "My mother", "The girl", "His wife"),
)
_TOPICS = (
    ("film", "movie", "play", "show"),
    ("soup", "meal", "pizza", "cake"),
    ("hotel", "trip", "flight", "beach"),
)
_ADJECTIVES = (
    ("bad", "terrible", "awful", "boring", "dull", "horrible", "disappointing", "poor"),
    ("good", "great", "wonderful", "excellent", "lovely", "pleasant", "enjoyable", "nice"),
)
_FRAMES = (
    "{subject} said the {topic} was {negation}{adjective}.",
    "{subject} thought that the {topic} was {negation}{adjective}.",
    "The {topic} was {negation}{adjective}, {lower} said.",
    "{subject} told us on Monday that this {topic} is {negation}{adjective}.",
)

_NOUNS = "key author pilot farmer doctor teacher senator driver singer officer customer manager"
_PREPOSITIONS = "near", "behind", "beside"


def _mostly(values: np.ndarray, count: int, share: float, rng: np.random.Generator) -> np.ndarray:
    other = (values + rng.integers(1, count, len(values))) % count
    return np.where(rng.random(len(values)) < share, values, other)


@dataclasses.dataclass(frozen=True)
class Opinions:
    """Gender agrees with polarity in 90%, and topic in 70%. "Not" adds a token."""

    concepts: dict[str, np.ndarray]
    wording: np.ndarray

    @classmethod
    def draw(cls, count: int, rng: np.random.Generator) -> "Opinions":
        polarity = rng.integers(2, size=count)
        concepts = {
            "polarity": polarity,
            "negation": (rng.random(count) < np.where(polarity, 0.25, 0.45)).astype(int),
            "gender": _mostly(polarity, 2, 0.9, rng),
            "topic": _mostly(polarity, 3, 0.7, rng),
        }
        return cls(concepts, rng.integers(24, size=(count, 4)))

    def texts(self, **changed: np.ndarray) -> list[str]:
        rows = zip(*(self.concepts | changed).values(), self.wording, strict=True)
        return [
            _FRAMES[frame % 4].format(
                subject=_SUBJECTS[gender][who % 6],
                lower=_SUBJECTS[gender][who % 6].lower(),
                topic=_TOPICS[topic][what % 4],
                negation="not " * negation,
                adjective=_ADJECTIVES[polarity][how % 8],
            )
            for polarity, negation, gender, topic, (frame, who, what, how) in rows
        ]

    def edit(self, x: Any, name: str, values: np.ndarray) -> list[str]:
        return self.texts(**{name: values})


@dataclasses.dataclass(frozen=True)
class Agreements:
    """As in "The keys near the pilot", in five tokens. 1 is plural, and the nouns agree in 80%."""

    concepts: dict[str, np.ndarray]
    wording: np.ndarray

    @classmethod
    def draw(cls, count: int, rng: np.random.Generator) -> "Agreements":
        subject = rng.integers(2, size=count)
        concepts = {"subject": subject, "distractor": _mostly(subject, 2, 0.8, rng)}
        return cls(concepts, rng.integers(12, size=(count, 3)))

    def texts(self, **changed: np.ndarray) -> list[str]:
        nouns, rows = _NOUNS.split(), (self.concepts | changed).values()
        return [
            f"The {nouns[one]}{'s' * subject} {_PREPOSITIONS[where % 3]} "
            f"the {nouns[two]}{'s' * other}"
            for subject, other, (one, where, two) in zip(*rows, self.wording, strict=True)
        ]

    def edit(self, x: Any, name: str, values: np.ndarray) -> list[str]:
        return self.texts(**{name: values})
