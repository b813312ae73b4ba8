"""The interface of a channel."""

import abc
import dataclasses
import numbers

import numpy as np
from jax import Array

from pij.information import Bounds


@dataclasses.dataclass(frozen=True)
class BaseChannel(abc.ABC):
    """Turns an encoder's output, `stats` [..., inputs], into a code [..., width]."""

    width: int

    def __post_init__(self) -> None:
        if not isinstance(self.width, numbers.Integral) or self.width < 1:
            raise ValueError(f"A channel's width must be 1 or more, not {self.width!r}.")

    @property
    def inputs(self) -> int:
        """How many numbers the encoder gives for each example."""
        return self.width

    @abc.abstractmethod
    def sample(self, key: Array, stats: Array, progress: Array | float = 1.0) -> Array:
        """A code that gradients pass through, `progress` of the way through training."""

    def emit(self, key: Array, stats: Array) -> Array:
        """The code once training is over: the one whose information is reported."""
        return self.sample(key, stats)

    @abc.abstractmethod
    def penalty(self, stats: Array, prior: Array) -> Array:
        """The rate that γ multiplies, shape [...], given a learned prior [width]."""

    @abc.abstractmethod
    def carried(self, stats: np.ndarray, codes: np.ndarray) -> Bounds:
        """I(input; code) over a data set, from its stats [n, inputs] and emitted codes."""
